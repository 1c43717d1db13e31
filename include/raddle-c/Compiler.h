/* Raddle's dialect, passes and compiler, in the style of MLIR's C API. Link
 * libraddle_c_compiler, which also has that API's own functions.
 *
 * A function that fails reports the cause to the diagnostic handlers of the
 * MLIR context. Text and bytes reach a callback in one or more pieces. */

#ifndef RADDLE_C_COMPILER_H
#define RADDLE_C_COMPILER_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Raddle, raddle);

/* Adds Raddle's dialects and interface models, and the upstream dialects that
 * Raddle reads and writes. */
MLIR_CAPI_EXPORTED void raddleRegisterDialects(MlirDialectRegistry registry);

/* Lets `mlirParsePassPipeline` find Raddle's passes and its pipeline
 * `raddle-lower-to-nvvm`. It may be called several times. */
MLIR_CAPI_EXPORTED void raddleRegisterPasses(void);

/* Counts the FLOPs of a function. `total` becomes -1 if the count depends on a
 * dynamic size, or leaves out an op. `formula` gets the count as text. Either
 * may be null. */
MLIR_CAPI_EXPORTED MlirLogicalResult
raddleCountFlops(MlirOperation function, int64_t *total,
                 MlirStringCallback formula, void *userData);

/* Compiles a module at any stage, and leaves it unchanged. `artifact` gets the
 * bytes of an .rdl file. `options` are those of `raddle-lower-to-nvvm`, such as
 * "target=sm_80". */
MLIR_CAPI_EXPORTED MlirLogicalResult raddleCompile(MlirModule module,
                                                   MlirStringRef options,
                                                   MlirStringCallback artifact,
                                                   void *userData);

#ifdef __cplusplus
}
#endif

#endif /* RADDLE_C_COMPILER_H */
