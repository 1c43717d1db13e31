raddle_library(RaddleToLinalg
  Attention.cpp
  BlockSparse.cpp
  Convolution.cpp
  FloatCodec.cpp
  Indexing.cpp
  LinalgBuilder.cpp
  OpSizes.cpp
  Pointwise.cpp
  Products.cpp
  RaddleToLinalg.cpp
  Reductions.cpp
  Scalars.cpp
  Views.cpp
  LINK RaddleAnalysis RaddleTransforms)
