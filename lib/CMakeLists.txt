add_subdirectory(Analysis)
add_subdirectory(Dialect/Raddle/IR)
add_subdirectory(Target)

raddle_library(RaddleInitAll InitAll.cpp LINK
  RaddleDialect
)
