// Views as maps between indices, which are one `Expr` for each dimension.

#pragma once

#include "raddle/Analysis/Sizes.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

namespace raddle {

/// Whether each element of `op`'s result is an element of its first operand.
bool isView(mlir::Operation *op);
/// Whether each element of `op`'s result needs at most one element of each
/// operand, which `operandIndex` names.
bool mapsElements(mlir::Operation *op);
/// `tensor` without the views around it.
mlir::Value stripViews(mlir::Value tensor);

/// A new variable for each dimension of `tensor`.
Exprs anyIndexOf(SizeAnalysis &sizes, mlir::Value tensor);

/// Moves an element of `tensor` to the tensor under its views.
void skipViews(SizeAnalysis &sizes, mlir::Value &tensor, Exprs &index);

/// Where `op` reads `operand` for its result's element at `index`. `op` is a
/// view, a pad, an additive mask or pointwise.
Exprs operandIndex(SizeAnalysis &sizes, mlir::Operation *op,
                   mlir::Value operand, llvm::ArrayRef<Expr> index);
/// The same, for a concat or a gather as well. For a scatter it maps the
/// `index` of an update.
Exprs operandIndex(SizeAnalysis &sizes, mlir::OpOperand &operand,
                   llvm::ArrayRef<Expr> index);

/// The condition `0 <= index < limit`.
struct Bound {
  Expr index, limit;
};

/// When the coordinates `at` lie within `input`, an operand of a pad or a
/// concat.
llvm::SmallVector<Bound> boundsWithin(SizeAnalysis &sizes,
                                      mlir::OpOperand &input,
                                      llvm::ArrayRef<Expr> at);

/// The inverse of `operandIndex`, for a view that keeps each element once.
std::optional<Exprs> resultIndex(SizeAnalysis &sizes, mlir::Operation *view,
                                 llvm::ArrayRef<Expr> index);

/// The scatter that a kernel yields as `tensor`, or null.
ScatterOp scatterInto(mlir::Value tensor);
/// The tensor whose memory `tensor` has: a kernel that scatters overwrites its
/// destination.
mlir::Value storageOf(mlir::Value tensor);
/// The same, while the kernels stay as they are.
mlir::Value storageOf(SizeAnalysis &sizes, mlir::Value tensor);
/// The operand of the function's return that has the memory of `storage`, or
/// null.
mlir::OpOperand *returnOf(SizeAnalysis &sizes, mlir::Value storage);

/// An element of a tensor in memory, which is its own storage.
struct Access {
  mlir::Value tensor;
  Expr offset;
};
Access accessOf(SizeAnalysis &sizes, mlir::Value tensor,
                llvm::ArrayRef<Expr> index);

/// Whether `op` pads with bytes of zero, as a copy that is masked off does.
bool isZeroPad(mlir::Operation *op);

/// An element that is in memory within `bounds`, and zero outside them.
struct Copy {
  Access access;
  llvm::SmallVector<Bound> bounds;
  /// The gathers on the way, each with its entry. They add their own bounds.
  llvm::SmallVector<std::pair<GatherOp, Exprs>, 0> gathers;
};
/// Nothing if `kernel` has to compute `tensor`.
std::optional<Copy> findCopy(SizeAnalysis &sizes, mlir::Operation *kernel,
                             mlir::Value tensor, llvm::ArrayRef<Expr> index);

/// What `kernel` loads to compute `tensor` at `index`, short of its products
/// and reductions.
llvm::SmallVector<Access> findLoads(SizeAnalysis &sizes,
                                    mlir::Operation *kernel, mlir::Value tensor,
                                    llvm::ArrayRef<Expr> index);

/// Identifies one element of a value, as the key of a map.
using ElementKey = std::pair<const void *, llvm::SmallVector<unsigned>>;
ElementKey keyOf(mlir::Value tensor, llvm::ArrayRef<Expr> index);

/// The element of `tensor` at `index`.
struct TensorElement {
  mlir::Value tensor;
  Exprs index;

  ElementKey id() const { return keyOf(tensor, index); }
};

} // namespace raddle
