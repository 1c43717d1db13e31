# The native files of the wheel: the target raddle-wheel builds them from the
# objects of the ordinary build, and the component Wheel installs them.
#
# One library holds MLIR, LLVM and the compiler, and the programs and the Python
# module are shells around it. The tools that know all of upstream's dialects and
# passes have a second one, which Python never loads.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
set(component COMPONENT Wheel EXCLUDE_FROM_ALL)

# The archives go by path, because their targets bring in libLLVM.so.
set(archives)
foreach(library IN LISTS MLIR_EXPORTED_TARGETS LLVM_AVAILABLE_LIBS)
  if(EXISTS ${LLVM_LIBRARY_DIR}/lib${library}.a)
    list(APPEND archives ${LLVM_LIBRARY_DIR}/lib${library}.a)
  endif()
endforeach()
# LLVM may be built with or without these.
find_library(RADDLE_ZLIB NAMES z libz.so.1)
find_library(RADDLE_ZSTD NAMES zstd libzstd.so.1)
set(compression ${RADDLE_ZLIB} ${RADDLE_ZSTD})
list(FILTER compression EXCLUDE REGEX -NOTFOUND$)
# As an interface, these come after Raddle's libraries on the command line.
add_library(RaddleStaticMLIR INTERFACE)
target_link_libraries(RaddleStaticMLIR INTERFACE
  -Wl,--start-group ${archives} -Wl,--end-group ${compression} ${CMAKE_DL_LIBS})

# raddle_wheel_library(NAME TOOL...)
function(raddle_wheel_library name)
  # CMake wants a source, and this one is empty.
  add_library(${name} SHARED ${PROJECT_BINARY_DIR}/Precompiled.cpp)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports}
    LINKER:--no-undefined LINKER:--as-needed LINKER:--gc-sections)
  # Like a plugin, the library links no shared MLIR.
  set_target_properties(${name} PROPERTIES
    LINK_DEPENDS ${exports} RADDLE_MLIR_PLUGIN ON)
  foreach(tool IN LISTS ARGN)
    string(MAKE_C_IDENTIFIER ${tool}-main main)
    add_library(${main} STATIC $<TARGET_OBJECTS:${tool}>)
    set_target_properties(${main} PROPERTIES LINKER_LANGUAGE CXX)
    add_custom_command(TARGET ${main} POST_BUILD VERBATIM COMMAND
      ${CMAKE_OBJCOPY} --redefine-sym main=${main} $<TARGET_FILE:${main}>)
    get_target_property(libraries ${tool} LINK_LIBRARIES)
    target_link_libraries(${name} PRIVATE
      $<LINK_LIBRARY:WHOLE_ARCHIVE,${main}> ${libraries})

    add_executable(wheel-${tool} Tool.c)
    target_compile_definitions(wheel-${tool} PRIVATE TOOL_MAIN=${main})
    target_link_libraries(wheel-${tool} PRIVATE ${name})
    set_target_properties(wheel-${tool} PROPERTIES
      OUTPUT_NAME ${tool} EXPORT_NAME ${tool} INSTALL_RPATH $ORIGIN/../lib)
    list(APPEND offered wheel-${tool})
  endforeach()
  set(offered ${offered} PARENT_SCOPE)
  install(TARGETS ${name} LIBRARY DESTINATION lib ${component})
endfunction()

raddle_wheel_library(raddle_compiler raddle-compile raddle-run)
target_link_libraries(raddle_compiler PRIVATE RaddlePythonFrontend RaddleStaticMLIR)
raddle_wheel_library(raddle_opt raddle-lsp-server raddle-opt raddle-reduce)
target_link_libraries(raddle_opt PRIVATE RaddleStaticMLIR)

raddle_python_module(wheel-python $<TARGET_OBJECTS:raddle-python>)
target_link_libraries(wheel-python PRIVATE raddle_compiler RaddleRuntime)
set_target_properties(wheel-python PROPERTIES INSTALL_RPATH $ORIGIN/lib)

list(APPEND offered raddle-replay raddle_runtime raddle_sim)
get_directory_property(targets BUILDSYSTEM_TARGETS)
set_target_properties(${targets} PROPERTIES EXCLUDE_FROM_ALL ON)
add_custom_target(raddle-wheel DEPENDS ${offered} wheel-python)

install(TARGETS wheel-python LIBRARY DESTINATION . ${component})
install(TARGETS ${offered} EXPORT WheelTargets
  RUNTIME DESTINATION bin ${component} LIBRARY DESTINATION lib ${component})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/raddle-c
  DESTINATION include ${component} PATTERN Compiler.h EXCLUDE)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share DESTINATION . ${component})
install(FILES ${RADDLE_PACKAGE_FILES} DESTINATION lib/cmake/Raddle ${component})
install(EXPORT WheelTargets FILE RaddleTargets.cmake NAMESPACE Raddle::
  DESTINATION lib/cmake/Raddle ${component})

include(Notices.cmake)
