add_subdirectory(Analysis)
add_subdirectory(Artifact)
add_subdirectory(CAPI)
add_subdirectory(Conversion/RaddleToLinalg)
add_subdirectory(Dialect/Raddle/IR)
add_subdirectory(Dialect/Raddle/Transforms)
add_subdirectory(Reference)
add_subdirectory(Runtime)
add_subdirectory(Simulator)
add_subdirectory(Target)
add_subdirectory(Tools)

raddle_library(RaddleInitAll InitAll.cpp LINK
  RaddleDialect
  RaddleTransforms
  RaddleToLinalg
)
