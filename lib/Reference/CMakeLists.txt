raddle_library(RaddleReference
  HostLowering.cpp
  HostProgram.cpp
  Reference.cpp
  LINK RaddleArtifact RaddleToLinalg)
