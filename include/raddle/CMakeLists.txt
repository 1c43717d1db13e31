add_subdirectory(Analysis)
add_subdirectory(Conversion/RaddleToLinalg)
add_subdirectory(Dialect/Raddle/IR)
add_subdirectory(Dialect/Raddle/Transforms)
