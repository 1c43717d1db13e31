raddle_library(RaddlePipeline Limits.cpp Pipeline.cpp UpstreamPasses.cpp
  LINK RaddleFromLinalg RaddleOutline RaddleScheduling RaddleTileToNVVM RaddleToPlan)
raddle_library(RaddleCompiler Compiler.cpp Embed.cpp ExportPlan.cpp SourcePaths.cpp
  LINK RaddleArtifact RaddlePipeline RaddlePtx)
