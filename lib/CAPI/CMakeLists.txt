add_library(raddle_runtime SHARED Contexts.cpp Embedded.cpp Runtime.cpp)
raddle_use_headers(raddle_runtime PUBLIC)
target_link_libraries(raddle_runtime PRIVATE RaddleRuntime)
target_link_options(raddle_runtime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
add_dependencies(raddle_runtime raddle_sim)
raddle_export(raddle_runtime CRuntime)
