raddle_library(RaddlePlanDialect PackWorkspace.cpp PlanOps.cpp)
