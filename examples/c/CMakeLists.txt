# A C program that runs an artifact. It needs no MLIR and no C++ compiler.

cmake_minimum_required(VERSION 3.25)
project(RunArtifact LANGUAGES C)

find_package(Raddle 0.1 REQUIRED CONFIG COMPONENTS CRuntime raddle-compile)

add_executable(run-artifact main.c)
target_link_libraries(run-artifact PRIVATE Raddle::CRuntime)

set(graph ${PROJECT_SOURCE_DIR}/product.mlir)
add_custom_command(OUTPUT product.rdl DEPENDS ${graph}
  COMMAND Raddle::raddle-compile ${graph} --target=sm_80 -o product.rdl)
add_custom_target(check COMMAND run-artifact product.rdl DEPENDS product.rdl)
