find_package(ZLIB REQUIRED)
raddle_tool(raddle-run raddle-run.cpp Mixed.cpp Npz.cpp Safetensors.cpp Subject.cpp
  Survey.cpp TensorFiles.cpp Tuner.cpp
  LINK RaddleCompiler RaddleReference RaddleTools ZLIB::ZLIB)
add_dependencies(raddle-run raddle_sim)
