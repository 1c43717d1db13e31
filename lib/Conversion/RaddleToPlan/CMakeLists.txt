raddle_library(RaddleToPlan KernelTable.cpp RaddleToPlan.cpp LINK RaddleToTile)
