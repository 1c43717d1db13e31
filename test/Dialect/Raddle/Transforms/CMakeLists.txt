raddle_tool(raddle-test-greedy-patterns GreedyPatterns.cpp LINK RaddleInitAll)
