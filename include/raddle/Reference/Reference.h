#pragma once

#include "raddle/Runtime/Compare.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace raddle {

/// For little work, compiling the reference takes longer than running it.
enum class Workload : uint8_t { Large, Small };

/// Runs `function` on the host, through linalg and MLIR's JIT, and leaves its
/// module unchanged. Failures are reported as diagnostics.
mlir::FailureOr<std::vector<HostTensor>>
runReference(mlir::func::FuncOp function, llvm::ArrayRef<HostTensor> arguments,
             Workload workload = Workload::Large);

/// A C function that generated code may call.
using HostSymbol = std::pair<llvm::StringRef, void *>;

/// Likewise, for a function that `embedProgram` has left, which calls
/// `symbols`.
mlir::FailureOr<std::vector<HostTensor>>
runOnHost(mlir::func::FuncOp function, llvm::ArrayRef<HostTensor> arguments,
          llvm::ArrayRef<HostSymbol> symbols);

/// Judges each of the `results` that kernels gave for `arguments`. Each element
/// may be as far from the reference's as the roundings before it can move it,
/// unless a `tolerance` asks for the rule of `compare`.
mlir::FailureOr<std::vector<Comparison>>
checkResults(mlir::func::FuncOp function, llvm::ArrayRef<HostTensor> arguments,
             llvm::ArrayRef<HostTensor> results,
             std::optional<double> tolerance = std::nullopt);

} // namespace raddle
