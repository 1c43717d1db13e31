// Lets a host's own code call Raddle's kernels.

#pragma once

#include "raddle/Compiler/Compiler.h"

#include "mlir/Pass/Pass.h"

namespace raddle {

/// Compiles Raddle's parts of `module`, which may be at any stage, and stores
/// the artifact in a global of the module. Each compiled function gets a body
/// that calls the runtime through raddle-c/Embedded.h, so only upstream's
/// dialects and the host's remain.
mlir::LogicalResult embedProgram(mlir::ModuleOp module,
                                 const CompileOptions &options);

/// The same as a pass.
std::unique_ptr<mlir::Pass> createEmbedProgram(const CompileOptions &options);

/// Registers that as `--raddle-embed-program`.
void registerEmbedProgram();

} // namespace raddle
