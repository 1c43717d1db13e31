raddle_library(RaddleTileDialect HopperOps.cpp Layouts.cpp TileDialect.cpp TileOps.cpp)
