raddle_library(RaddleReference
  Check.cpp
  HostLowering.cpp
  HostProgram.cpp
  Noise.cpp
  Reference.cpp
  LINK RaddleRuntime RaddleToLinalg)
