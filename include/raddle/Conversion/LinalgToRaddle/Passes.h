#ifndef RADDLE_CONVERSION_LINALGTORADDLE_PASSES_H
#define RADDLE_CONVERSION_LINALGTORADDLE_PASSES_H

#include "mlir/IR/PatternMatch.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "raddle/Conversion/LinalgToRaddle/Passes.h.inc"

/// The patterns build ops of `raddle`, `arith` and `tensor`, which must be
/// loaded. They leave unused destinations for the driver to erase.
void populateLinalgToRaddlePatterns(mlir::RewritePatternSet &patterns);

} // namespace raddle

#endif // RADDLE_CONVERSION_LINALGTORADDLE_PASSES_H
