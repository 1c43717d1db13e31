#ifndef RADDLE_LIB_CONVERSION_LINALGTORADDLE_STRUCTURED_H
#define RADDLE_LIB_CONVERSION_LINALGTORADDLE_STRUCTURED_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace raddle {

/// Replaces `op` by graph ops, or fails and changes nothing.
mlir::LogicalResult convertStructured(mlir::linalg::LinalgOp op,
                                      mlir::PatternRewriter &rewriter);

} // namespace raddle

#endif // RADDLE_LIB_CONVERSION_LINALGTORADDLE_STRUCTURED_H
