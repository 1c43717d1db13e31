# The build tree has the layout of the package, so both use the same files.
set(destination share/raddle/lit)
set(folder ${PROJECT_BINARY_DIR}/${destination})
set(RADDLE_LIT_CONFIG ${folder}/raddle.cfg.py
    CACHE INTERNAL "The lit configuration to load")
configure_file(raddle.cfg.py.in ${RADDLE_LIT_CONFIG} @ONLY)
configure_file(raddle_lit.py ${folder}/raddle_lit.py COPYONLY)
if(RADDLE_INSTALL)
  install(FILES ${RADDLE_LIT_CONFIG} raddle_lit.py DESTINATION ${destination})
endif()
