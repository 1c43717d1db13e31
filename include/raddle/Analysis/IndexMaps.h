// Views as maps between indices, which are one `Expr` for each dimension.

#ifndef RADDLE_ANALYSIS_INDEXMAPS_H
#define RADDLE_ANALYSIS_INDEXMAPS_H

#include "raddle/Analysis/Sizes.h"

namespace raddle {

/// The row-major position of `index`.
Expr linearize(ExprContext &context, llvm::ArrayRef<Expr> index,
               llvm::ArrayRef<Expr> sizes);
Exprs delinearize(Expr position, llvm::ArrayRef<Expr> sizes);

/// Whether each element of `op`'s result is an element of its first operand.
bool isView(mlir::Operation *op);
/// `tensor` without the views around it.
mlir::Value stripViews(mlir::Value tensor);

/// Where `tensor` is read when it is broadcast and the result read at `index`.
Exprs broadcastIndex(mlir::Value tensor, llvm::ArrayRef<Expr> index);

/// Where `op` reads `operand` for its result's element at `index`. `op` is a
/// view, a pad, an additive mask or pointwise.
Exprs operandIndex(SizeAnalysis &sizes, mlir::Operation *op,
                   mlir::Value operand, llvm::ArrayRef<Expr> index);

/// The inverse of `operandIndex`, for a view that keeps each element once.
std::optional<Exprs> resultIndex(SizeAnalysis &sizes, mlir::Operation *view,
                                 llvm::ArrayRef<Expr> index);

/// An element of a tensor in memory.
struct Access {
  mlir::Value tensor;
  Expr offset;
};

/// What `kernel` loads to compute `tensor` at `index`, short of its products
/// and reductions.
llvm::SmallVector<Access> findLoads(SizeAnalysis &sizes,
                                    mlir::Operation *kernel, mlir::Value tensor,
                                    llvm::ArrayRef<Expr> index);

/// Identifies one element of a value, as the key of a map.
using ElementKey = std::pair<const void *, llvm::SmallVector<unsigned>>;
ElementKey keyOf(mlir::Value tensor, llvm::ArrayRef<Expr> index);

} // namespace raddle

#endif // RADDLE_ANALYSIS_INDEXMAPS_H
