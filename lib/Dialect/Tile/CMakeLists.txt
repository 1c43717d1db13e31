raddle_library(RaddleTileDialect Hopper.cpp Layouts.cpp TileDialect.cpp TileOps.cpp)
