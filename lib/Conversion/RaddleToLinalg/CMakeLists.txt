raddle_library(RaddleToLinalg
  LinalgBuilder.cpp
  OpSizes.cpp
  Products.cpp
  RaddleToLinalg.cpp
  Reductions.cpp
  Scalars.cpp
  Views.cpp
  LINK RaddleAnalysis)
