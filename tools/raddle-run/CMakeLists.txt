raddle_tool(raddle-run raddle-run.cpp Subject.cpp
  LINK $<TARGET_NAME_IF_EXISTS:RaddleCompiler> RaddleReference RaddleTools)
if(TARGET raddle_sim)
  add_dependencies(raddle-run raddle_sim)
endif()
if(NOT TARGET RaddleCompiler)
  set_property(SOURCE Subject.cpp PROPERTY COMPILE_DEFINITIONS NO_COMPILER)
endif()
