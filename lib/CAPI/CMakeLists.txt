add_library(raddle_runtime SHARED Runtime.cpp)
target_include_directories(raddle_runtime PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(raddle_runtime PRIVATE RaddleRuntime)
target_link_options(raddle_runtime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
