raddle_library(RaddleFromLinalg LinalgToRaddle.cpp Structured.cpp
  LINK RaddleAnalysis)
