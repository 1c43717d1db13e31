raddle_tool(raddle-replay raddle-replay.cpp NO_MLIR LINK RaddleRuntime)
