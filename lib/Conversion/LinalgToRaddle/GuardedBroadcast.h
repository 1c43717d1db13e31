#ifndef RADDLE_LIB_CONVERSION_LINALGTORADDLE_GUARDEDBROADCAST_H
#define RADDLE_LIB_CONVERSION_LINALGTORADDLE_GUARDEDBROADCAST_H

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/PatternMatch.h"

namespace raddle {

/// TOSA's lowering broadcasts each dynamic size that turns out to be 1, under
/// an `scf.if`. This removes one whose target size is the tensor's own.
mlir::LogicalResult removeGuardedBroadcast(mlir::scf::IfOp op,
                                           mlir::PatternRewriter &rewriter);

} // namespace raddle

#endif // RADDLE_LIB_CONVERSION_LINALGTORADDLE_GUARDEDBROADCAST_H
