raddle_library(RaddleTileToNVVM
  Casts.cpp
  Collectives.cpp
  Elementwise.cpp
  GlobalMemory.cpp
  Lowering.cpp
  Math.cpp
  ScalarBuilder.cpp
  SharedMemory.cpp
  TileToNVVM.cpp
  LINK RaddleChips RaddleTileDialect)
