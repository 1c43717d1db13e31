raddle_library(RaddleDialect
  Builders.cpp
  Canonicalize.cpp
  RaddleDialect.cpp
  RaddleOps.cpp
  Verifiers.cpp)
