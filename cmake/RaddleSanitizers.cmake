# Builds under Clang's sanitizers. scripts/sanitize runs the tests on such a build.

set(RADDLE_SANITIZE "" CACHE STRING
    "'address' for ASan, UBSan and the fuzzers, or 'thread' for TSan")
if(NOT RADDLE_SANITIZE)
  return()
elseif(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "RADDLE_SANITIZE needs Clang")
elseif(RADDLE_SANITIZE STREQUAL "address")
  set(runtime asan)
  # Debian's MLIR has no type information for UBSan to compare with.
  set(flags -fsanitize=address,undefined -fno-sanitize=vptr,function)
elseif(RADDLE_SANITIZE STREQUAL "thread")
  set(runtime tsan)
  set(flags -fsanitize=thread)
else()
  message(FATAL_ERROR
    "RADDLE_SANITIZE must be address or thread, not '${RADDLE_SANITIZE}'")
endif()

# The runtime is a shared library, so that Python can preload it.
execute_process(OUTPUT_VARIABLE library OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND ${CMAKE_CXX_COMPILER}
    -print-file-name=libclang_rt.${runtime}-${CMAKE_SYSTEM_PROCESSOR}.so)
if(NOT EXISTS ${library})
  message(FATAL_ERROR "Clang has no ${library}; 'scripts/setup sanitize' installs it")
endif()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/sanitizer-runtime CONTENT ${library})
cmake_path(GET library PARENT_PATH folder)
set(CMAKE_CXX_FLAGS_RELEASE "")
add_compile_options(${flags} -fno-sanitize-recover=all -gline-tables-only
                    -fno-omit-frame-pointer)
# Users of the installed libraries need these too.
set(RADDLE_SANITIZER_LINK_OPTIONS ${flags} -shared-libsan LINKER:-rpath,${folder})
add_link_options(${RADDLE_SANITIZER_LINK_OPTIONS})
