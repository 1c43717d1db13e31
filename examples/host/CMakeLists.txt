# A native program whose loop, written in MLIR, calls Raddle's kernels. After
# raddle-opt, only MLIR's and LLVM's own tools touch the code.

cmake_minimum_required(VERSION 3.25)
project(Host LANGUAGES C)

find_package(Raddle 0.1 REQUIRED CONFIG COMPONENTS CRuntime raddle-opt)
set(TARGET_CHIP sm_80 CACHE STRING "The chip that the kernels are for")
foreach(tool mlir-opt mlir-translate llc)
  find_program(${tool} ${tool} HINTS /usr/lib/llvm-22/bin REQUIRED)
endforeach()

add_custom_command(OUTPUT iterate.o VERBATIM
  DEPENDS iterate.mlir Raddle::raddle-opt
  COMMAND Raddle::raddle-opt ${CMAKE_CURRENT_SOURCE_DIR}/iterate.mlir
    --raddle-embed-program=target=${TARGET_CHIP} -o embedded.mlir
  COMMAND ${mlir-opt} embedded.mlir -o lowered.mlir
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops function-boundary-type-conversion=identity-layout-map"
    --buffer-deallocation-pipeline --convert-bufferization-to-memref
    --convert-scf-to-cf --expand-strided-metadata --convert-to-llvm
    --reconcile-unrealized-casts
  COMMAND ${mlir-translate} lowered.mlir --mlir-to-llvmir -o iterate.ll
  COMMAND ${llc} iterate.ll -filetype=obj -relocation-model=pic -o iterate.o)

add_executable(host main.c iterate.o)
target_link_libraries(host PRIVATE Raddle::CRuntime m)
