// Helpers for passes that build graphs. A size is an attribute when it is
// static and an `index` value otherwise.

#ifndef RADDLE_DIALECT_RADDLE_IR_BUILDERS_H
#define RADDLE_DIALECT_RADDLE_IR_BUILDERS_H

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

/// A tensor of one number: an attribute or a scalar value.
mlir::Value buildSplat(mlir::ImplicitLocOpBuilder &b, mlir::OpFoldResult number,
                       llvm::ArrayRef<mlir::OpFoldResult> sizes);

/// Converts a float tensor's elements, rounding once.
mlir::Value buildFloatCast(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                           mlir::Type element);

/// `tensor` under a type that differs at most in which sizes are static.
mlir::Value buildShapeCast(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                           mlir::Type type);

} // namespace raddle

#endif // RADDLE_DIALECT_RADDLE_IR_BUILDERS_H
