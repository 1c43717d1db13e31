add_library(raddle_c_compiler SHARED Compiler.cpp)
set_target_properties(raddle_c_compiler PROPERTIES DEFINE_SYMBOL "")
raddle_use_headers(raddle_c_compiler PUBLIC)
raddle_use_mlir(raddle_c_compiler)
target_link_libraries(raddle_c_compiler PRIVATE RaddleCompiler RaddleInitAll)
# libMLIR lacks MLIR's C API, and a language such as Julia cannot link archives.
# They go by path, because their targets bring in a second MLIR.
foreach(part IR Interfaces Transforms RegisterEverything)
  target_link_libraries(raddle_c_compiler PRIVATE
    $<LINK_LIBRARY:WHOLE_ARCHIVE,${LLVM_LIBRARY_DIR}/libMLIRCAPI${part}.a>)
endforeach()
target_link_options(raddle_c_compiler PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
raddle_export(raddle_c_compiler CCompiler)
set_property(GLOBAL APPEND PROPERTY RADDLE_MLIR_COMPONENTS CCompiler)
