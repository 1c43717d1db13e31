raddle_library(RaddleFromLinalg GuardedBroadcast.cpp LinalgToRaddle.cpp Structured.cpp
  LINK RaddleAnalysis)
