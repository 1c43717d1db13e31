add_subdirectory(Analysis)
add_subdirectory(Artifact)
add_subdirectory(CAPI)
add_subdirectory(Compiler)
add_subdirectory(Conversion/LinalgToRaddle)
add_subdirectory(Conversion/RaddleToLinalg)
add_subdirectory(Conversion/RaddleToPlan)
add_subdirectory(Conversion/RaddleToTile)
add_subdirectory(Conversion/TileToNVVM)
add_subdirectory(Dialect/Plan)
add_subdirectory(Dialect/Raddle/IR)
add_subdirectory(Dialect/Raddle/Transforms)
add_subdirectory(Dialect/Tile)
add_subdirectory(Outline)
add_subdirectory(Reference)
add_subdirectory(Runtime)
add_subdirectory(Simulator)
add_subdirectory(Target)
add_subdirectory(Tools)

raddle_library(RaddleInitAll InitAll.cpp LINK
  RaddlePipeline
  RaddleToLinalg
)
