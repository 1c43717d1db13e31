#pragma once

#include "HostProgram.h"

#include "raddle/Reference/Reference.h"

#include "mlir/ExecutionEngine/ExecutionEngine.h"

namespace raddle::reference {

/// A function of a graph, compiled for this machine.
class HostFunction {
public:
  static mlir::FailureOr<HostFunction>
  compile(mlir::func::FuncOp function, Workload workload, Exactness exactness,
          llvm::ArrayRef<HostSymbol> symbols = {});

  /// For arguments that suit the function. Several threads may call at once. A
  /// noisy function fails without a diagnostic, and its noise follows `seed`.
  mlir::FailureOr<std::vector<HostTensor>>
  call(llvm::ArrayRef<HostTensor> arguments, uint64_t seed = 0) const;

private:
  mutable mlir::func::FuncOp function;
  HostProgram program;
  std::unique_ptr<mlir::ExecutionEngine> engine;
  void (*entry)(void **) = nullptr;
};

} // namespace raddle::reference
