// Each `lower` computes an op's results from its operands and the sizes of its
// first result. It may know more or fewer sizes statically than the op says.

#ifndef RADDLE_LIB_CONVERSION_RADDLETOLINALG_LOWERINGS_H
#define RADDLE_LIB_CONVERSION_RADDLETOLINALG_LOWERINGS_H

#include "LinalgBuilder.h"

#include "raddle/Conversion/RaddleToLinalg/Passes.h"

namespace raddle::to_linalg {

// Products.cpp
mlir::Value lower(LinalgBuilder &b, SdpaOp op, Sizes sizes, CheckBuilder check);
mlir::Value lower(LinalgBuilder &b, BmmOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, MatmulOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, Fp8RowwiseMmOp op, Sizes sizes);
mlir::Value lower(LinalgBuilder &b, AddmmBsrOp op, Sizes sizes,
                  CheckBuilder check);
mlir::Value lower(LinalgBuilder &b, AdditiveMaskOp op, Sizes sizes);

// Convolution.cpp
mlir::Value lower(LinalgBuilder &b, ConvOp op, Sizes sizes);

// Indexing.cpp
mlir::Value lower(LinalgBuilder &b, GatherOp op, Sizes sizes,
                  CheckBuilder check);
mlir::Value lower(LinalgBuilder &b, ScatterOp op, Sizes sizes,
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

} // namespace raddle::to_linalg

#endif // RADDLE_LIB_CONVERSION_RADDLETOLINALG_LOWERINGS_H
