raddle_library(RaddleEverything Everything.cpp NO_EXPORT
  LINK RaddleCompiler RaddleTools)
target_include_directories(RaddleEverything INTERFACE .)
raddle_tool(raddle-opt raddle-opt.cpp LINK RaddleEverything)
