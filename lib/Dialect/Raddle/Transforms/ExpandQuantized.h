// The parts of `expandComposite` that are for blocks of quantised numbers.

#pragma once

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/IR/PatternMatch.h"

namespace raddle {

void expandQuantizedMm(mlir::RewriterBase &rewriter, QuantizedMmOp op);
/// Widens the left operand, and leaves the right one to a `quantized_mm`.
void expandMxMm(mlir::RewriterBase &rewriter, MxMmOp op);
/// Replaces a GEMM with block scales by one in f32, for back ends without them.
void expandBlockScales(mlir::RewriterBase &rewriter, mlir::Operation *op);
/// Replaces a quantiser with `block_rows` by views around the one that this
/// returns, which has a row for each block.
QuantizeFp8RowwiseOp quantizeBlocksAsRows(mlir::RewriterBase &rewriter,
                                          QuantizeFp8RowwiseOp op);

} // namespace raddle
