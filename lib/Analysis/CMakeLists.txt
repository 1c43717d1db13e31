raddle_library(RaddleAnalysis
  Contiguity.cpp
  Expr.cpp
  ExprBuilder.cpp
  Flops.cpp
  IndexMaps.cpp
  Indexing.cpp
  KernelSpace.cpp
  LinalgProducts.cpp
  Sizes.cpp
  LINK RaddleDialect)
