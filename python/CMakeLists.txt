# Builds the Python package in build/python, which scripts/env puts on Python's
# path. `cmake --install build --component Python` copies it.

option(RADDLE_PYTHON_STATIC
       "Link MLIR into the Python package, for machines that lack it" OFF)

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobindDir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 2.12 CONFIG QUIET HINTS ${nanobindDir})
endif()
if(NOT nanobind_FOUND)
  message(STATUS "Leaving out the Python package, which needs Python's headers "
                 "and nanobind; scripts/setup installs them")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/raddle)

# Apart from the bindings, since nanobind's flags rule out the precompiled header.
add_library(RaddlePythonFrontend OBJECT native/Frontend.cpp)
target_link_libraries(RaddlePythonFrontend PUBLIC RaddleCompiler RaddleTools)
raddle_use_mlir(RaddlePythonFrontend)

# From Python 3.12 and CMake 3.26 on, one binary serves all later versions.
nanobind_add_module(raddle-python STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS
  NOMINSIZE native/Call.cpp native/Module.cpp)
target_link_libraries(raddle-python PRIVATE RaddlePythonFrontend)
# Another LLVM in the process, such as Triton's, must not see this one.
target_link_options(raddle-python PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/Exports.map)
set_target_properties(raddle-python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(raddle-python raddle_sim)

if(RADDLE_PYTHON_STATIC)
  # The archives go by path, because their targets bring in libLLVM.so.
  set(archives)
  foreach(library IN LISTS MLIR_EXPORTED_TARGETS LLVM_AVAILABLE_LIBS)
    if(EXISTS ${LLVM_LIBRARY_DIR}/lib${library}.a)
      list(APPEND archives ${LLVM_LIBRARY_DIR}/lib${library}.a)
    endif()
  endforeach()
  find_library(RADDLE_ZLIB z REQUIRED)
  find_library(RADDLE_ZSTD NAMES zstd libzstd.so.1 REQUIRED)
  set_target_properties(raddle-python PROPERTIES RADDLE_MLIR_PLUGIN ON)
  add_library(RaddleStaticMLIR INTERFACE)
  target_link_libraries(RaddleStaticMLIR INTERFACE
    -Wl,--start-group ${archives} -Wl,--end-group ${RADDLE_ZLIB} ${RADDLE_ZSTD})
  target_link_libraries(raddle-python PRIVATE RaddleStaticMLIR)
  target_link_options(raddle-python PRIVATE
    LINKER:--as-needed LINKER:--gc-sections)
endif()

file(MAKE_DIRECTORY ${package})
file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/raddle CONFIGURE_DEPENDS
     raddle/*.py raddle/*.pyi raddle/py.typed)
foreach(source IN LISTS sources ITEMS torch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/raddle/${source}
       ${package}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../lib/libraddle_sim.so ${package}/libraddle_sim.so SYMBOLIC)

# This is how torch.compile finds the back end.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/raddle-${PROJECT_VERSION}.dist-info)
file(CONFIGURE OUTPUT ${metadata}/METADATA CONTENT [[
Metadata-Version: 2.1
Name: raddle
Version: @PROJECT_VERSION@
]] @ONLY)
file(CONFIGURE OUTPUT ${metadata}/entry_points.txt CONTENT [[
[torch_dynamo_backends]
raddle = raddle.torch:backend
]])

install(TARGETS raddle-python raddle_sim
  LIBRARY DESTINATION raddle COMPONENT Python EXCLUDE_FROM_ALL)
install(DIRECTORY raddle ${metadata} DESTINATION . COMPONENT Python
  EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
