raddle_library(RaddleDialect
  Builders.cpp
  RaddleDialect.cpp
  RaddleOps.cpp
  Verifiers.cpp)
