add_library(raddle_test_driver MODULE RecordingDriver.cpp)
raddle_tool(raddle-test-warm-call WarmCall.cpp NO_MLIR LINK raddle_runtime)
