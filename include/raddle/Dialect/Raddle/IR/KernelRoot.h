// What an op uses to describe its kernel, for `KernelRootOpInterface`.

#pragma once

#include "raddle/Support/Expr.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace raddle {

/// Where a tensor lies in a kernel's iteration space.
struct TensorPlacement {
  /// The tensor's element at the point that the space's variables name.
  Exprs index;
  /// Whether the tensor has one element for each row, and so no columns.
  bool perRow = false;
};

/// The iteration space of a kernel, [batch, row, col], as its root gives it.
struct RootSpace {
  /// Each dimension's extent is the product of the sizes given for it.
  RootSpace(ExprContext &context, llvm::ArrayRef<Expr> batches,
            llvm::ArrayRef<Expr> rows, llvm::ArrayRef<Expr> cols)
      : batch("batch", context.product(batches)),
        row("row", context.product(rows)), col("col", context.product(cols)) {}

  Dimension batch, row, col;
  /// If the rows come in groups whose ends are data: the number of a row's
  /// group, and how many rows an end counts for.
  std::optional<Dimension> group;
  int64_t rowsPerEnd = 1;
  /// One for each result of the root.
  llvm::SmallVector<TensorPlacement, 1> results;
};

/// A matrix that a GEMM or attention streams through shared memory: the element
/// of `tensor` for each value of the variables of two dimensions.
struct StreamedOperand {
  mlir::Value tensor;
  Exprs index;
  Dimension rows, cols;
  /// The K axis: 0 for the rows, 1 for the columns.
  int64_t axisOfK = 0;

  const Dimension &along(int64_t axis) const { return axis == 0 ? rows : cols; }
  mlir::Type element() const {
    return llvm::cast<mlir::ShapedType>(tensor.getType()).getElementType();
  }
};

struct StreamedOperands {
  /// For a GEMM: lhs [row, K], then each rhs [K, col]. For attention: query
  /// [row, K], key [K, keys] and value [keys, col].
  llvm::SmallVector<StreamedOperand, 3> all;
  Dimension dimK;
  /// The dimensions whose variables each step of the main loop takes from data.
  llvm::SmallVector<Dimension, 2> lookedUp;
};

/// Where `tensor` is read when it is broadcast and the result is read at
/// `index`.
Exprs broadcastIndex(mlir::Value tensor, llvm::ArrayRef<Expr> index);

} // namespace raddle
