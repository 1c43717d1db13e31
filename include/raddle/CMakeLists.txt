add_subdirectory(Dialect/Raddle/IR)
