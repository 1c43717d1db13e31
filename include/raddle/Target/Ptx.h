// From NVVM to PTX, and from PTX to cubins. Failures are diagnostics.

#pragma once

#include "raddle/Target/Chip.h"

#include "mlir/IR/Operation.h"

namespace raddle {

/// Adds what `preparePtxTranslation` would add to a context.
void registerPtxTranslation(mlir::DialectRegistry &registry);

/// Call this before `translateToPtx`, and before starting threads.
void preparePtxTranslation(mlir::MLIRContext *context);

/// The PTX of a module-like op that holds LLVM and NVVM ops.
mlir::FailureOr<std::string> translateToPtx(mlir::Operation *module,
                                            const Chip &chip);

/// The path of ptxas: `RADDLE_PTXAS` if that is set, where an empty value means
/// none; else the one that pip installed beside Raddle's wheel, or that in
/// `CUDA_HOME` or on the `PATH`.
std::optional<std::string> findPtxas();

constexpr llvm::StringLiteral kPtxasAdvice =
    "to get ptxas, install the wheel with its extra [ptxas], or set CUDA_HOME "
    "to a CUDA 13 toolkit";

/// Gives up after `RADDLE_PTXAS_TIMEOUT` seconds.
mlir::FailureOr<std::string> assemble(llvm::StringRef ptxas,
                                      llvm::StringRef ptx, const Chip &chip,
                                      mlir::Location loc,
                                      std::string *verboseLog = nullptr);

} // namespace raddle
