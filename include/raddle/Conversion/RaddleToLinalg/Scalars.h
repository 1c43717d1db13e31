// Scalar arithmetic that gives the same bits on every back end.

#ifndef RADDLE_CONVERSION_RADDLETOLINALG_SCALARS_H
#define RADDLE_CONVERSION_RADDLETOLINALG_SCALARS_H

#include "mlir/IR/Builders.h"

namespace raddle::scalars {

mlir::Value buildInt(mlir::ImplicitLocOpBuilder &b, int64_t value,
                     mlir::Type type);
mlir::Value buildF64(mlir::ImplicitLocOpBuilder &b, double value);

/// A float as f64, or an integer as i64. An i1 counts as 0 or 1.
mlir::Value widen(mlir::ImplicitLocOpBuilder &b, mlir::Value number);

/// Rounds an f64 to a float type, or wraps an i64 to an integer type.
mlir::Value narrow(mlir::ImplicitLocOpBuilder &b, mlir::Value wide,
                   mlir::Type type);

/// Whether `op` computes with floats of under 32 bits, and not just moves them.
bool computesOnNarrowFloats(mlir::Operation *op);

/// Whether `op` is an integer division or remainder.
bool isDivision(mlir::Operation *op);

/// Whether the division `op` would trap on the scalars `operands`.
mlir::Value buildTraps(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op,
                       mlir::ValueRange operands);

/// What the elementwise `op` gives for the scalars `operands`. Functions and
/// narrow floats are computed in f64 and rounded, and no division traps.
mlir::Value buildElementwise(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op,
                             mlir::ValueRange operands);

/// Replaces the scalar casts under `root` from and to the float types that
/// `selects`, which are narrower than f32, by integer ops.
void expandCasts(mlir::Operation *root,
                 llvm::function_ref<bool(mlir::Type)> selects);

} // namespace raddle::scalars

#endif // RADDLE_CONVERSION_RADDLETOLINALG_SCALARS_H
