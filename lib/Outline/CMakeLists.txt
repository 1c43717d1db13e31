raddle_library(RaddleOutline IsolateGraphs.cpp Outline.cpp Ownership.cpp
  LINK RaddleAnalysis)
