raddle_library(RaddleChips Chip.cpp)
raddle_library(RaddlePtx Ptx.cpp Ptxas.cpp LINK RaddleChips)
