raddle_library(RaddleAnalysis
  Constants.cpp
  Contiguity.cpp
  Expr.cpp
  ExprBuilder.cpp
  Flops.cpp
  IndexMaps.cpp
  Indexing.cpp
  KernelSpace.cpp
  LinalgProducts.cpp
  SizeArithmetic.cpp
  SizeConditions.cpp
  Sizes.cpp
  LINK RaddleDialect)
