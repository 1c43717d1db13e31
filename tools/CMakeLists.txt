add_subdirectory(raddle-compile)
add_subdirectory(raddle-opt)
add_subdirectory(raddle-replay)
add_subdirectory(raddle-run)
