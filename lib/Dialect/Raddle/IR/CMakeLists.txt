raddle_library(RaddleDialect
  Builders.cpp
  Bytecode.cpp
  Canonicalize.cpp
  RaddleDialect.cpp
  RaddleOps.cpp
  Verifiers.cpp)
