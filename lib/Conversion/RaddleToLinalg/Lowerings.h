// Each `lower` computes an op's results from its operands and the sizes of its
// first result. It may know more or fewer sizes statically than the op says.

#ifndef RADDLE_LIB_CONVERSION_RADDLETOLINALG_LOWERINGS_H
#define RADDLE_LIB_CONVERSION_RADDLETOLINALG_LOWERINGS_H

#include "LinalgBuilder.h"

#include "raddle/Conversion/RaddleToLinalg/Passes.h"

namespace raddle::to_linalg {

// Pointwise.cpp
mlir::Value lowerPointwise(LinalgBuilder &b, mlir::Operation *op, Sizes sizes);

// Products.cpp
mlir::Value lower(LinalgBuilder &b, BmmOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, MatmulOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, Fp8RowwiseMmOp op, Sizes sizes);
/// Decodes narrow floats once, where a product's inner loop would have to.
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

// Attention.cpp
mlir::Value lower(LinalgBuilder &b, SdpaOp op, Sizes sizes, CheckBuilder check);
mlir::Value lower(LinalgBuilder &b, AdditiveMaskOp op, Sizes sizes);

// BlockSparse.cpp
mlir::Value lower(LinalgBuilder &b, AddmmBsrOp op, Sizes sizes,
                  CheckBuilder check);

// Convolution.cpp
mlir::Value lower(LinalgBuilder &b, ConvOp op, Sizes sizes);

// Indexing.cpp
mlir::Value lower(LinalgBuilder &b, GatherOp op, Sizes sizes,
                  CheckBuilder check);
mlir::Value lower(LinalgBuilder &b, ScatterOp op, Sizes sizes,
                  CheckBuilder check);
mlir::Value lower(LinalgBuilder &b, CheckOp op, Sizes sizes,
                  CheckBuilder check);

// Reductions.cpp
mlir::Value lower(LinalgBuilder &b, ReduceOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, ScanOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, SoftmaxOp op, Sizes sizes);
Values lower(LinalgBuilder &b, QuantizeFp8RowwiseOp op, Sizes sizes);
mlir::Value buildSoftmax(LinalgBuilder &b, mlir::Value input, int64_t dim,
                         bool zeroMaskedRows, mlir::Type element);

// Views.cpp
mlir::Value lower(LinalgBuilder &b, ReshapeOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, TransposeOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, BroadcastOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, SliceOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, PadOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, WindowOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, ConcatOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, IotaOp op, Sizes sizes);
mlir::Value buildPermuted(LinalgBuilder &b, mlir::Value tensor,
                          llvm::ArrayRef<int64_t> order);
mlir::Value buildBox(LinalgBuilder &b, mlir::Value tensor, Sizes offsets,
                     Sizes sizes, Sizes steps);
mlir::Value buildPadded(LinalgBuilder &b, mlir::Value tensor,
                        llvm::ArrayRef<int64_t> low, Sizes sizes,
                        mlir::TypedAttr fill);

} // namespace raddle::to_linalg

#endif // RADDLE_LIB_CONVERSION_RADDLETOLINALG_LOWERINGS_H
