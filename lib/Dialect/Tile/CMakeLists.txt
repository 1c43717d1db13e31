raddle_library(RaddleTileDialect Layouts.cpp TileDialect.cpp TileOps.cpp)
