// What `--raddle-fuse` does before and after it forms kernels.

#ifndef RADDLE_LIB_DIALECT_RADDLE_TRANSFORMS_FUSESTEPS_H
#define RADDLE_LIB_DIALECT_RADDLE_TRANSFORMS_FUSESTEPS_H

#include "raddle/Dialect/Raddle/IR/Builders.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/DenseSet.h"

namespace raddle {

/// Sets `raddle.flops`, which `--raddle-count-flops` then keeps.
void recordFlops(mlir::FunctionOpInterface function);

/// Rewrites each convolution as a product of views. Gives the tensors that
/// those products want in memory, with their last dimension contiguous.
llvm::DenseSet<mlir::Value>
expandConvolutions(mlir::FunctionOpInterface function);

/// Whether such a product takes the input and the weight of `op` with their
/// channels first, as they lie.
bool multipliesPatches(ConvOp op);

/// Whether `op` multiplies matrices of integers or of f64.
bool isWideProduct(mlir::Operation *op);
/// Rewrites those as products of halves where that is exact, and else as sums.
/// It erases nothing.
void expandWideProducts(mlir::FunctionOpInterface function);

/// Whether `op` is a product of floats with a depth of 1, and no schedule.
bool isOuterProduct(mlir::Operation *op);
/// Rewrites those as pointwise products, which fuse with more. It erases
/// nothing.
void expandOuterProducts(mlir::FunctionOpInterface function);

/// Cuts a few long rows into chunks that are scanned side by side.
void expandLongScans(mlir::FunctionOpInterface function);

/// Leaves only scatters that are `unique` and do not accumulate.
void expandScatters(mlir::FunctionOpInterface function);

/// Makes a scatter into a view, which is then put back, one into what is
/// viewed. It needs expanded scatters.
void scatterThroughViews(mlir::FunctionOpInterface function);

/// The `index` of `op` along `dim` as i64, counted from the start.
mlir::Value buildWrapped(mlir::ImplicitLocOpBuilder &b, ScatterOp op,
                         mlir::Value index, int64_t dim);

/// The argument that `result` is written into, or null.
mlir::Value inPlaceArgument(mlir::FunctionOpInterface function,
                            unsigned result);

/// Makes it safe for each scatter to overwrite its destination, and sends the
/// in-place results to their arguments. Adds copies where it has to.
void placeInMemory(mlir::FunctionOpInterface function);

} // namespace raddle

#endif // RADDLE_LIB_DIALECT_RADDLE_TRANSFORMS_FUSESTEPS_H
