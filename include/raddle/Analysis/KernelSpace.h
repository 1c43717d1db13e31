#pragma once

#include "raddle/Analysis/Sizes.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

namespace raddle {

/// The size to plan for: its bound if that is smaller than `typical`, else
/// that.
int64_t estimate(Expr size, int64_t typical = 1024);

/// The most elements of a reduction's row that one block holds in registers.
constexpr int64_t kHeldByBlock = 1 << 14;

/// The iteration space of a kernel, [batch, row, col], and where in it the
/// values lie that depend on the kernel's roots.
///
/// Such a value exists only in the threads that computed
/// it, so an op can join the kernel only if it maps those elements one to one.
/// This is the one rule that both fusion and the schedules follow.
class KernelSpace : public RootSpace {
public:
  KernelSpace(SizeAnalysis &sizes, mlir::Operation *root);

  /// Adds `op`, a further root or a user of placed values, if it fits.
  bool place(mlir::Operation *op);
  /// Null for a value that does not depend on the roots.
  const TensorPlacement *find(mlir::Value value) const;
  /// The element of `reduce`'s input at the point that the variables name.
  Exprs inputIndex(ReduceOp reduce) const;
  llvm::ArrayRef<mlir::Operation *> roots() const { return rootOps; }

  Family family;

private:
  bool placeReduce(ReduceOp reduce);
  bool placeLogSumExp(SdpaOp op);
  bool placeSibling(mlir::Operation *product);
  std::optional<TensorPlacement> followView(mlir::Operation *view) const;
  std::optional<TensorPlacement> followPointwise(mlir::Operation *op) const;

  SizeAnalysis &sizes;
  llvm::SmallVector<mlir::Operation *> rootOps;
  llvm::DenseMap<mlir::Value, TensorPlacement> placements;
};

/// Whether `op` gives the log-sum-exp of the attention `first`.
bool isLogSumExpOf(SdpaOp op, SdpaOp first);

} // namespace raddle
