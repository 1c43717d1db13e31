add_library(RaddlePlugin MODULE RaddlePlugin.cpp)
set_target_properties(RaddlePlugin PROPERTIES
  PREFIX "" DEFINE_SYMBOL "" RADDLE_MLIR_PLUGIN ON)
target_compile_definitions(RaddlePlugin PRIVATE
  RADDLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(RaddlePlugin PRIVATE RaddleCompiler RaddleInitAll)
raddle_use_mlir(RaddlePlugin)
raddle_export(RaddlePlugin Plugin)
