raddle_tool(raddle-lsp-server raddle-lsp-server.cpp LINK RaddleEverything)
