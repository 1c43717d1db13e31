raddle_library(RaddleArtifact NO_MLIR
  ElementType.cpp
  File.cpp
  Format.cpp
  Plan.cpp
  Verify.cpp
  )
