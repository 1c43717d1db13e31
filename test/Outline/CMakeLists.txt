raddle_tool(raddle-test-compile-parts CompileParts.cpp LINK RaddleCompiler RaddleInitAll)
