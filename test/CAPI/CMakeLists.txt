raddle_tool(raddle-test-c-api runtime.c NO_MLIR LINK raddle_runtime)
set_target_properties(raddle-test-c-api PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
raddle_tool(raddle-test-c-compiler compiler.c NO_MLIR LINK raddle_c_compiler)
