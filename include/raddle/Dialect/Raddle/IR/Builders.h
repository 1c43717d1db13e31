// Helpers for passes that build graphs. A size is an attribute when it is
// static and an `index` value otherwise.

#pragma once

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/IR/Builders.h"

namespace raddle {

using MixedSizes = llvm::SmallVector<mlir::OpFoldResult>;

MixedSizes buildSizes(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor);

mlir::OpFoldResult buildProduct(mlir::ImplicitLocOpBuilder &b,
                                llvm::ArrayRef<mlir::OpFoldResult> sizes);

/// The type with these sizes; appends those that are values to `dynamicSizes`.
mlir::RankedTensorType
typeOfSizes(llvm::ArrayRef<mlir::OpFoldResult> sizes, mlir::Type element,
            llvm::SmallVectorImpl<mlir::Value> &dynamicSizes);

mlir::Value buildReshape(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                         llvm::ArrayRef<mlir::OpFoldResult> sizes);

mlir::Value buildBroadcast(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                           llvm::ArrayRef<mlir::OpFoldResult> sizes);

/// Repeats the result of a reduction along the `dims` that it took from
/// `sizes`.
mlir::Value buildBroadcastAlong(mlir::ImplicitLocOpBuilder &b,
                                mlir::Value tensor,
                                llvm::ArrayRef<int64_t> dims,
                                llvm::ArrayRef<mlir::OpFoldResult> sizes);

/// `size / divisor`, rounded up. A divisor of 0 counts as 1.
mlir::OpFoldResult buildCeilDiv(mlir::ImplicitLocOpBuilder &b,
                                mlir::OpFoldResult size,
                                mlir::OpFoldResult divisor);

/// A size as a number of the integer or float type `element`.
mlir::OpFoldResult buildNumber(mlir::ImplicitLocOpBuilder &b,
                               mlir::OpFoldResult size, mlir::Type element);

/// A tensor of one number: an attribute or a scalar value.
mlir::Value buildSplat(mlir::ImplicitLocOpBuilder &b, mlir::OpFoldResult number,
                       llvm::ArrayRef<mlir::OpFoldResult> sizes);

/// A tensor of one number, with the sizes and the type of `tensor`.
mlir::Value buildLike(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                      double number);

/// `tensor` after `low[d]` elements of `fill` along each dimension, and filled
/// up to `sizes`.
mlir::Value buildPad(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                     llvm::ArrayRef<int64_t> low,
                     llvm::ArrayRef<mlir::OpFoldResult> sizes,
                     mlir::TypedAttr fill);

/// `tensor` with `low[d]` zeros before and `high[d]` after it along each
/// dimension.
mlir::Value buildZeroPad(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                         llvm::ArrayRef<int64_t> low,
                         llvm::ArrayRef<int64_t> high);

mlir::Value buildSlice(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                       llvm::ArrayRef<int64_t> offsets,
                       llvm::ArrayRef<mlir::OpFoldResult> sizes);

/// Each element's index along `dim`, as i64.
mlir::Value buildIota(mlir::ImplicitLocOpBuilder &b, int64_t dim,
                      llvm::ArrayRef<mlir::OpFoldResult> sizes);

/// `tensor` with its dimensions from `first` on backwards. Those are static.
mlir::Value buildReversed(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                          int64_t first);

/// The element that changes no result of `kind`.
mlir::TypedAttr identityOf(ReduceKind kind, mlir::Type type);

/// The sum, product, maximum or minimum of two scalars or tensors.
mlir::Value buildCombined(mlir::ImplicitLocOpBuilder &b, ReduceKind kind,
                          mlir::Value lhs, mlir::Value rhs);

/// Gives an integer constant of a type, in the shape of the operands at hand.
using ConstantBuilder = llvm::function_ref<mlir::Value(mlir::Type, int64_t)>;

/// The elements of `raddle.random`, for scalars, tensors or tiles of one type.
mlir::Value buildRandomBits(mlir::ImplicitLocOpBuilder &b, mlir::Value seed,
                            mlir::Value counter, ConstantBuilder constant);

/// Signed integers of the same width that compare as `raddle.sort` compares
/// `numbers`, which are scalars, a tensor or a tile.
mlir::Value buildOrdinal(mlir::ImplicitLocOpBuilder &b, mlir::Value numbers,
                         ConstantBuilder constant);

/// As f32, the e2m1 numbers in the low halves of the bytes of a tensor or a
/// tile.
mlir::Value buildE2M1(mlir::ImplicitLocOpBuilder &b, mlir::Value bytes,
                      ConstantBuilder constant);
/// As bf16, what exponents of i8 or unsigned scales of e4m3 stand for.
mlir::Value buildMxScale(mlir::ImplicitLocOpBuilder &b, mlir::Value scales,
                         ConstantBuilder constant);

/// Converts a float tensor's elements, rounding once.
mlir::Value buildFloatCast(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                           mlir::Type element);

/// The same for floats. Integers are extended with their sign, or truncated.
mlir::Value buildCast(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                      mlir::Type element);

/// `tensor` under a type that differs at most in which sizes are static.
mlir::Value buildShapeCast(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                           mlir::Type type);

} // namespace raddle
