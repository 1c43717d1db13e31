// Functions that hold more than graphs. Failures throw `Error` or `Diagnosed`.

#pragma once

#include "raddle/Compiler/Compiler.h"
#include "raddle/Runtime/Embedded.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace raddle {

/// Makes the branches of the module around `function` structured, and the
/// scalars that `function` takes and returns tensors of rank 0.
void prepareMixed(mlir::func::FuncOp function);

struct MixedRun {
  runtime::DeviceKind device;
  runtime::Placement placement;
  /// Called after each call of a compiled part.
  llvm::function_ref<void(const runtime::Context &)> afterCall;
};

/// Runs the host's code of `function` on the CPU, and the rest as kernels.
std::vector<HostTensor> runMixed(mlir::func::FuncOp function,
                                 const CompileOptions &options,
                                 llvm::ArrayRef<HostTensor> arguments,
                                 const MixedRun &run);

} // namespace raddle
