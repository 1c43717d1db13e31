raddle_library(RaddleRuntime NO_MLIR
  Compare.cpp
  Context.cpp
  Device.cpp
  Driver.cpp
  EncodedMap.cpp
  Event.cpp
  Executable.cpp
  GraphMemory.cpp
  HostCall.cpp
  HostTensor.cpp
  Npy.cpp
  StatusWord.cpp
  Stopwatch.cpp
  StoredArray.cpp
  LINK RaddleArtifact Threads::Threads ${CMAKE_DL_LIBS}
  )
