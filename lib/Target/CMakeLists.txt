raddle_library(RaddleChips Chip.cpp)
