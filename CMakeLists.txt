cmake_minimum_required(VERSION 3.25)

# Clang parses MLIR's headers twice as fast as GCC, so take it where it exists.
if(NOT PROJECT_NAME AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(RADDLE_CLANG clang-22)
  find_program(RADDLE_CLANGXX clang++-22)
  if(RADDLE_CLANG AND RADDLE_CLANGXX)
    set(CMAKE_C_COMPILER ${RADDLE_CLANG})
    set(CMAKE_CXX_COMPILER ${RADDLE_CLANGXX})
  endif()
endif()

project(Raddle VERSION 0.1.0 LANGUAGES C CXX)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(RaddleToolchain)
include(RaddleUse)
include(AddRaddle)

add_subdirectory(include/raddle)
add_subdirectory(lib)
add_subdirectory(tools)
if(RADDLE_INSTALL)
  include(RaddlePackage)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(docs)
  add_subdirectory(test)
endif()
