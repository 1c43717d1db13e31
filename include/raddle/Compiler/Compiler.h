#ifndef RADDLE_COMPILER_COMPILER_H
#define RADDLE_COMPILER_COMPILER_H

#include "raddle/Artifact/Artifact.h"

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace raddle {

enum class AttentionMode : uint8_t { Fused, Decomposed };

struct CompileOptions {
  /// Empty for the default target.
  std::string target;
  AttentionMode attention = AttentionMode::Fused;
  /// A folder that receives the IR after each stage; empty for none.
  std::string dumpDir;
  /// Whether to run ptxas, if there is one. The simulator needs only PTX.
  bool assemble = true;
};

/// Lowers `module`, in place, to a plan and NVVM kernels.
mlir::LogicalResult lowerToNVVM(mlir::ModuleOp module,
                                const CompileOptions &options);

/// The kernels of a lowered module, as one PTX module.
mlir::FailureOr<std::string> emitPtx(mlir::ModuleOp lowered);

/// The kernels of a lowered module, as one cubin. Needs ptxas.
mlir::FailureOr<std::string> emitCubin(mlir::ModuleOp lowered);

/// Compiles the public functions of `module` and leaves it unchanged. The
/// program's weights may point into the module's context. Without ptxas the
/// kernels have no cubin. Failures are reported as diagnostics.
mlir::FailureOr<artifact::Program> compile(mlir::ModuleOp module,
                                           const CompileOptions &options);

} // namespace raddle

#endif // RADDLE_COMPILER_COMPILER_H
