# Helpers that declare Raddle's targets.

add_custom_target(RaddleGeneratedHeaders)

# raddle_tablegen(FILE.td OUTPUT "FLAGS" [OUTPUT "FLAGS"]...)
function(raddle_tablegen source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  set(includes ${PROJECT_SOURCE_DIR}/include ${MLIR_INCLUDE_DIRS})
  list(TRANSFORM includes PREPEND -I)
  while(ARGN)
    list(POP_FRONT ARGN output flags)
    separate_arguments(flags)
    mlir_tablegen(${output} ${flags} ${includes})
  endwhile()
  file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR}
       ${CMAKE_CURRENT_SOURCE_DIR}/${source})
  string(MAKE_C_IDENTIFIER ${path} target)
  add_custom_target(${target} DEPENDS ${TABLEGEN_OUTPUT})
  add_dependencies(RaddleGeneratedHeaders ${target})
endfunction()

add_library(RaddleMLIR INTERFACE)
target_include_directories(RaddleMLIR SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
target_include_directories(RaddleMLIR INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(RaddleMLIR INTERFACE MLIR LLVM)

# Parsing MLIR's headers takes ten times as long as compiling a typical file.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(RaddlePrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(RaddlePrecompiled PRIVATE RaddleMLIR)
target_precompile_headers(RaddlePrecompiled PRIVATE
  ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)

function(raddle_use_mlir target)
  target_link_libraries(${target} PUBLIC RaddleMLIR)
  target_precompile_headers(${target} REUSE_FROM RaddlePrecompiled)
  add_dependencies(${target} RaddleGeneratedHeaders)
endfunction()

# raddle_library(NAME SOURCE... [NO_MLIR] [LINK LIBRARY...])
function(raddle_library name)
  cmake_parse_arguments(ARG "NO_MLIR" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  if(NOT ARG_NO_MLIR)
    raddle_use_mlir(${name})
  endif()
endfunction()

# raddle_tool(NAME SOURCE... [NO_MLIR] [LINK LIBRARY...])
function(raddle_tool name)
  cmake_parse_arguments(ARG "NO_MLIR" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  if(NOT ARG_NO_MLIR)
    # The precompiled header is built with -fPIC, and Clang refuses it under the
    # -fPIE that CMake gives executables.
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${name} PRIVATE -fPIC)
    raddle_use_mlir(${name})
  endif()
endfunction()
