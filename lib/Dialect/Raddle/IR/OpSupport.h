// What the files of the ops share. An op's verifier checks the numbered
// constraints of RaddleOps.td, as far as static sizes decide them.

#pragma once

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

namespace raddle::ops {

using mlir::LogicalResult;
using mlir::Operation;
using mlir::Value;
using Shape = llvm::ArrayRef<int64_t>;

inline Shape shapeOf(Value tensor) { return tensorType(tensor).getShape(); }
inline bool isStatic(int64_t size) { return mlir::ShapedType::isStatic(size); }
inline bool differ(int64_t a, int64_t b) {
  return isStatic(a) && isStatic(b) && a != b;
}
std::string show(int64_t size);
std::string show(Shape shape);

template <typename Sizes, typename Size>
llvm::SmallVector<Size, 4> withLast(const Sizes &shape, Size last) {
  llvm::SmallVector<Size, 4> result(shape.begin(), shape.end());
  result.back() = last;
  return result;
}

/// `index` with its last entries replaced by `last`.
inline Exprs endingIn(Exprs index, llvm::ArrayRef<Expr> last) {
  llvm::copy(last, index.end() - last.size());
  return index;
}

// For `verify`. Each gives an error in which `name` stands for the tensor.
LogicalResult expectShape(Operation *op, llvm::StringRef name, Value tensor,
                          Shape expected);
LogicalResult expectRank(Operation *op, llvm::StringRef name, Value tensor,
                         size_t rank, bool orMore = false);
LogicalResult expectBroadcast(Operation *op, llvm::StringRef name, Value tensor,
                              Shape to);
LogicalResult expectDim(Operation *op, int64_t dim, Value tensor);
LogicalResult expectSizes(Operation *op, mlir::ValueRange sizes);
LogicalResult expectProductTypes(Operation *op, Value operand, bool tf32);
LogicalResult expectContraction(Operation *op, int64_t lhs, int64_t rhs);
/// For a product with `BlockScales`.
LogicalResult expectBlockScales(Operation *op);
/// Checks an optional attribute with one number for each of `count` axes.
LogicalResult expectEntries(Operation *op, llvm::StringRef name,
                            mlir::DenseI64ArrayAttr entries, size_t count,
                            int64_t least);

/// How many windows fit in `size`, each reaching `reach` past its start.
Expr countWindows(ShapeRules &rules, Expr size, int64_t reach, int64_t step);
/// For a result with the last size of `columns` and the other sizes of `rows`.
SizeSource sourceInProduct(Value rows, Value columns, int64_t dim);

/// The space of one result of `shape`, whose columns run along `dim`.
RootSpace rowwiseSpace(Exprs shape, int64_t dim);
/// The space of a batch of matrices, where the rows of each `group` of
/// neighbouring matrices count as those of one.
RootSpace batchedSpace(Exprs shape, int64_t group);
/// Starts the operands of a GEMM whose `lhs` has the rows of its result.
StreamedOperands describeLhs(SizeQuery &sizes, const RootSpace &space,
                             Value lhs);

} // namespace raddle::ops
