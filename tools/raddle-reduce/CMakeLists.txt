raddle_tool(raddle-reduce raddle-reduce.cpp Shrink.cpp LINK RaddleEverything)
