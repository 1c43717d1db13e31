raddle_library(RaddlePipeline Pipeline.cpp
  LINK RaddleFromLinalg RaddleOutline RaddleTileToNVVM RaddleToPlan)
raddle_library(RaddleCompiler Compiler.cpp ExportPlan.cpp
  LINK RaddleArtifact RaddlePipeline RaddlePtx)
