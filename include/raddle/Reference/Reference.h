#ifndef RADDLE_REFERENCE_REFERENCE_H
#define RADDLE_REFERENCE_REFERENCE_H

#include "raddle/Runtime/HostTensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace raddle {

/// Runs `function` on the host, through linalg and MLIR's JIT, and leaves its
/// module unchanged. Failures are reported as diagnostics.
mlir::FailureOr<std::vector<HostTensor>>
runReference(mlir::func::FuncOp function, llvm::ArrayRef<HostTensor> arguments);

} // namespace raddle

#endif // RADDLE_REFERENCE_REFERENCE_H
