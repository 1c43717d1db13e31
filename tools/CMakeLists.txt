add_subdirectory(raddle-opt)
