#pragma once

#include "LinalgBuilder.h"

namespace raddle::to_linalg {

/// Computes an op's results from its operands and the sizes of its first
/// result. It may know more or fewer sizes statically than the op says. Every
/// op on tensors specialises this in a file of this folder, or the library does
/// not link.
template <typename Op>
std::conditional_t<Op::template hasTrait<mlir::OpTrait::OneResult>(),
                   mlir::Value, Values>
lower(LinalgBuilder &b, Op op, Sizes sizes);

// Pointwise.cpp
mlir::Value lowerPointwise(LinalgBuilder &b, mlir::Operation *op, Sizes sizes);

// Products.cpp
/// Decodes narrow floats once, where a GEMM's inner loop would have to.
mlir::Value buildOperand(LinalgBuilder &b, mlir::Value tensor);
mlir::Value buildTransposed(LinalgBuilder &b, mlir::Value matrices);
/// The third of the scalars `elements` plus the product of the first two.
mlir::Value buildMultiplyAdd(LinalgBuilder &b, mlir::ValueRange elements);
/// Adds `lhs[..., k] * rhs[..., k, n]` to `sums[..., n]`; the batch dimensions
/// of `rhs` are the first of `lhs`. Only the reference needs no `source`.
mlir::Value buildProducts(LinalgBuilder &b, mlir::Value lhs, mlir::Value rhs,
                          mlir::Value sums, mlir::Operation *source = nullptr);
/// Notes on the op of `sums` which tensor cores `source` may use.
mlir::Value withHints(mlir::Value sums, mlir::Operation *source);

// Reductions.cpp
mlir::Value buildSoftmax(LinalgBuilder &b, mlir::Value input, int64_t dim,
                         bool zeroMaskedRows, mlir::Type element);
/// Along the last dimension, which the result keeps with size 1.
mlir::Value buildLogSumExp(LinalgBuilder &b, mlir::Value input);

// Views.cpp
mlir::Value buildPermuted(LinalgBuilder &b, mlir::Value tensor,
                          llvm::ArrayRef<int64_t> order);
mlir::Value buildBox(LinalgBuilder &b, mlir::Value tensor, Sizes offsets,
                     Sizes sizes, Sizes steps);
mlir::Value buildPadded(LinalgBuilder &b, mlir::Value tensor,
                        llvm::ArrayRef<int64_t> low, Sizes sizes,
                        mlir::TypedAttr fill);

} // namespace raddle::to_linalg
