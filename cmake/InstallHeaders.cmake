# Installs the headers that the manual names, and whatever they include. It runs
# at installation, when the generated headers exist.

list(GET RADDLE_INCLUDE_DIRS 0 sources)
file(GLOB pending RELATIVE ${sources} ${sources}/raddle-c/*.h
  ${sources}/raddle/Artifact/*.h ${sources}/raddle/Runtime/*.h)
list(APPEND pending
  raddle/Analysis/FlopCountInterface.td
  raddle/Analysis/Flops.h
  raddle/Analysis/Sizes.h
  raddle/Compiler/Compiler.h
  raddle/Compiler/Embed.h
  raddle/Compiler/Pipeline.h
  raddle/Conversion/LinalgToRaddle/Passes.h
  raddle/Conversion/RaddleToLinalg/Passes.h
  raddle/Dialect/Plan/PlanOps.h
  raddle/Dialect/Plan/PlanOps.td
  raddle/Dialect/Raddle/IR/Builders.h
  raddle/Dialect/Raddle/IR/RaddleOps.h
  raddle/Dialect/Raddle/IR/RaddleOps.td
  raddle/Dialect/Raddle/Transforms/Passes.h
  raddle/InitAll.h
  raddle/Interfaces/Interfaces.h
  raddle/Outline/Passes.h
  raddle/Reference/Reference.h
  raddle/Target/Chip.h)

set(installed)
while(pending)
  list(POP_FRONT pending header)
  list(APPEND installed ${header})
  unset(path)
  find_file(path ${header} PATHS ${RADDLE_INCLUDE_DIRS}
    NO_DEFAULT_PATH NO_CACHE REQUIRED)
  cmake_path(GET header PARENT_PATH folder)
  file(INSTALL ${path} DESTINATION ${CMAKE_INSTALL_PREFIX}/include/${folder})

  file(STRINGS ${path} included REGEX "^#?include \"raddle")
  list(TRANSFORM included REPLACE ".*\"(.*)\".*" "\\1")
  list(APPEND pending ${included})
  list(REMOVE_ITEM pending ${installed})
endwhile()
