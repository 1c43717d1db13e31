find_program(Python3_EXECUTABLE python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin)
find_program(RADDLE_LIT lit HINTS ${PROJECT_SOURCE_DIR}/.venv/bin ${LLVM_TOOLS_BINARY_DIR})
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_custom_target(check-raddle
  COMMAND ${RADDLE_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS raddle-opt
  USES_TERMINAL)
