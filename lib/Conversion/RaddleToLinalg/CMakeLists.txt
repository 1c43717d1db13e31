raddle_library(RaddleToLinalg
  Convolution.cpp
  Indexing.cpp
  LinalgBuilder.cpp
  OpSizes.cpp
  Products.cpp
  RaddleToLinalg.cpp
  Reductions.cpp
  Scalars.cpp
  Views.cpp
  LINK RaddleAnalysis)
