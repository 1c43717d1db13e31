raddle_tool(raddle-replay raddle-replay.cpp NO_MLIR LINK RaddleRuntime)
add_dependencies(raddle-replay raddle_sim)
