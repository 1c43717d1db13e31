# The functions that Raddle's own build shares with the installed package.

# Gives an interface target the headers and libraries of the MLIR that was found.
# The paths are not exported, so the package takes the MLIR of its user.
function(raddle_attach_mlir target)
  set(libraries MLIR LLVM)
  if(DEFINED RADDLE_MLIR_LIBRARIES)
    set(libraries ${RADDLE_MLIR_LIBRARIES})
  endif()
  target_include_directories(${target} SYSTEM INTERFACE
    "$<BUILD_INTERFACE:${LLVM_INCLUDE_DIRS};${MLIR_INCLUDE_DIRS}>")
  # A plugin must use the MLIR of the program that loads it.
  set(linksMlir "$<NOT:$<BOOL:$<TARGET_PROPERTY:RADDLE_MLIR_PLUGIN>>>")
  target_link_libraries(${target} INTERFACE
    "$<BUILD_INTERFACE:$<${linksMlir}:${libraries}>>")
endfunction()

# Lets a target that links Raddle::Runtime find the simulator from the build
# tree. Linking the simulator instead would hide a real driver's symbols.
function(raddle_use_simulator target)
  add_dependencies(${target} Raddle::Simulator)
  set_property(TARGET ${target} APPEND PROPERTY
    BUILD_RPATH $<TARGET_FILE_DIR:Raddle::Simulator>)
endfunction()
