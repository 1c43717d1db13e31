raddle_library(RaddleToPlan KernelTable.cpp RaddleToPlan.cpp Signedness.cpp LINK RaddleToTile)
