raddle_library(RaddleAnalysis
  Expr.cpp
  Sizes.cpp
  LINK RaddleDialect)
