raddle_library(RaddleTransforms
  CountFlops.cpp
  DecomposeSdpa.cpp
  ExpandComposites.cpp
  FlattenFp8Batch.cpp
  Fuse.cpp
  FusionGroups.cpp
  GraphEditor.cpp
  RecognizeSdpa.cpp
  SimplifySdpa.cpp
  SplitPlan.cpp
  SplitReductions.cpp
  LINK RaddleAnalysis RaddleChips RaddleDialect)
