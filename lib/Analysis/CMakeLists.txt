raddle_library(RaddleAnalysis
  Expr.cpp
  Flops.cpp
  Sizes.cpp
  LINK RaddleDialect)
