raddle_library(RaddleTileToNVVM
  Casts.cpp
  Clusters.cpp
  Collectives.cpp
  Elementwise.cpp
  Exponentials.cpp
  GlobalMemory.cpp
  Lowering.cpp
  Math.cpp
  Real.cpp
  Roles.cpp
  ScalarBuilder.cpp
  SharedMemory.cpp
  TileToNVVM.cpp
  Tma.cpp
  Trigonometry.cpp
  Warpgroups.cpp
  LINK RaddleChips RaddleTileDialect)
