raddle_library(RaddleTransforms
  CountFlops.cpp
  DecomposeSdpa.cpp
  ExpandComposites.cpp
  ExpandConvolutions.cpp
  ExpandScans.cpp
  ExpandScatters.cpp
  FlattenFp8Batch.cpp
  Fuse.cpp
  FusionGroups.cpp
  GraphEditor.cpp
  InPlace.cpp
  RecognizeSdpa.cpp
  ScatterThroughViews.cpp
  SimplifySdpa.cpp
  SplitPlan.cpp
  SplitReductions.cpp
  LINK RaddleAnalysis RaddleChips RaddleDialect)
