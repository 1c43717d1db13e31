// The steps of `--raddle-fuse`, which Passes.td describes. Each takes a
// function of one block, and may leave dead ops behind.

#pragma once

#include "raddle/Dialect/Raddle/IR/Builders.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace raddle {

struct Chip;

/// One warp holds such a row in its registers, so a kernel may reduce it often.
constexpr int64_t kShortRow = 512;

void expandSorts(mlir::FunctionOpInterface function);
void splitGates(mlir::FunctionOpInterface function);
void expandOuterProducts(mlir::FunctionOpInterface function);
void splitWideConcats(mlir::FunctionOpInterface function);
void expandLongScans(mlir::FunctionOpInterface function);
void expandScatters(mlir::FunctionOpInterface function);
void scatterThroughViews(mlir::FunctionOpInterface function);
void expandConvolutions(mlir::FunctionOpInterface function);
void expandWideProducts(mlir::FunctionOpInterface function);
mlir::LogicalResult formKernels(mlir::FunctionOpInterface function,
                                const Chip &chip);
void placeInMemory(mlir::FunctionOpInterface function);

void eraseDeadOps(mlir::FunctionOpInterface function);
/// Takes the steps out of transposed convolutions, for `expandConvolutions`.
void splitPhases(mlir::FunctionOpInterface function);

/// Whether the GEMM for `op` takes the input and the weight with their channels
/// first, as they lie.
bool multipliesPatches(ConvOp op);
/// Whether `op` multiplies matrices of integers or of f64 that no kernel takes.
bool isWideProduct(mlir::Operation *op);
/// Whether `op` is a GEMM of floats with K = 1, and no schedule.
bool isOuterProduct(mlir::Operation *op);

/// The `index` of `op` along `dim` as i64, counted from the start.
mlir::Value buildWrapped(mlir::ImplicitLocOpBuilder &b, ScatterOp op,
                         mlir::Value index, int64_t dim);

/// The argument that `result` is written into, or null.
mlir::Value inPlaceArgument(mlir::FunctionOpInterface function,
                            unsigned result);

} // namespace raddle
