# Helpers that declare Raddle's targets.

# Offers a target as Raddle::NAME, to a parent project and in the package.
function(raddle_export target name)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    add_executable(Raddle::${name} ALIAS ${target})
  else()
    add_library(Raddle::${name} ALIAS ${target})
    target_link_options(${target} INTERFACE ${RADDLE_SANITIZER_LINK_OPTIONS})
  endif()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  if(RADDLE_INSTALL)
    # Always lib, never lib64: the runtime looks for the simulator there.
    install(TARGETS ${target} EXPORT RaddleTargets
      RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
  endif()
endfunction()

function(raddle_use_headers target scope)
  target_include_directories(${target} ${scope}
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
endfunction()

set(RADDLE_INCLUDE_DIRS ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include
    CACHE INTERNAL "Raddle's headers and .td files")

add_library(RaddleMLIR INTERFACE)
raddle_attach_mlir(RaddleMLIR)
target_include_directories(RaddleMLIR SYSTEM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
raddle_use_headers(RaddleMLIR INTERFACE)
raddle_export(RaddleMLIR Internal::MLIR)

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

# The static libraries that docs/guide/embedding.md offers. The package has the
# others as Raddle::Internal::NAME, because these link them.
set(RADDLE_DOCUMENTED_LIBRARIES Analysis Artifact Compiler Dialect FromLinalg
  InitAll Interfaces Outline Pipeline Reference Runtime ToLinalg Transforms)

# raddle_library(RaddleNAME [SOURCE...] [NO_MLIR] [NO_EXPORT] [LINK LIBRARY...])
# Without sources it takes all of its folder, so that a new file needs no line.
function(raddle_library name)
  cmake_parse_arguments(ARG "NO_MLIR;NO_EXPORT" "" "LINK" ${ARGN})
  if(NOT ARG_UNPARSED_ARGUMENTS)
    file(GLOB_RECURSE ARG_UNPARSED_ARGUMENTS CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  raddle_use_headers(${name} PUBLIC)
  target_compile_features(${name} INTERFACE cxx_std_20)
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  string(REGEX REPLACE "^Raddle" "" exported ${name})
  if(exported IN_LIST RADDLE_DOCUMENTED_LIBRARIES)
    raddle_export(${name} ${exported})
  elseif(NOT ARG_NO_EXPORT)
    raddle_export(${name} Internal::${exported})
  endif()
  if(NOT ARG_NO_MLIR)
    raddle_use_mlir(${name})
    set_property(GLOBAL APPEND PROPERTY RADDLE_MLIR_COMPONENTS ${exported})
  endif()
endfunction()

# raddle_tool(NAME SOURCE... [NO_MLIR] [LINK LIBRARY...])
# The package has all but those named raddle-test-*.
function(raddle_tool name)
  cmake_parse_arguments(ARG "NO_MLIR" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  if(NOT name MATCHES "^raddle-test-")
    raddle_export(${name} ${name})
  endif()
  if(NOT ARG_NO_MLIR)
    # The precompiled header is built with -fPIC, and Clang refuses it under the
    # -fPIE that CMake gives executables.
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${name} PRIVATE -fPIC)
    raddle_use_mlir(${name})
  endif()
endfunction()
