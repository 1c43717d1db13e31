# A compiler with a dialect of its own, built against an installed Raddle.

cmake_minimum_required(VERSION 3.25)
project(Tiny LANGUAGES C CXX)

find_package(Raddle 0.1 REQUIRED CONFIG)

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

set(LLVM_TARGET_DEFINITIONS TinyOps.td)
set(includes ${RADDLE_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
mlir_tablegen(TinyDialect.h.inc -gen-dialect-decls EXTRA_INCLUDES ${includes})
mlir_tablegen(TinyDialect.cpp.inc -gen-dialect-defs EXTRA_INCLUDES ${includes})
mlir_tablegen(TinyOps.h.inc -gen-op-decls EXTRA_INCLUDES ${includes})
mlir_tablegen(TinyOps.cpp.inc -gen-op-defs EXTRA_INCLUDES ${includes})
add_public_tablegen_target(TinyGenerated)

add_library(Tiny STATIC Lowering.cpp TinyOps.cpp)
add_dependencies(Tiny TinyGenerated)
target_include_directories(Tiny SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(Tiny PUBLIC Raddle::Transforms)

# Graph passes alone: this tool has none of Raddle's back end.
add_executable(tiny-opt tiny-opt.cpp)
target_link_libraries(tiny-opt PRIVATE Tiny)

add_executable(tiny-run Interpreter.cpp tiny-run.cpp)
target_link_libraries(tiny-run PRIVATE Tiny Raddle::Compiler Raddle::Runtime)
raddle_use_simulator(tiny-run)

find_program(TINY_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
configure_file(test/lit.site.cfg.py.in test/lit.site.cfg.py @ONLY)
add_custom_target(check COMMAND ${TINY_LIT} -sv test
                  DEPENDS tiny-opt tiny-run USES_TERMINAL)
