// The passes on graphs. They run on any op, and change neither the ops of other
// dialects nor those inside a `raddle.kernel`.

#ifndef RADDLE_DIALECT_RADDLE_TRANSFORMS_PASSES_H
#define RADDLE_DIALECT_RADDLE_TRANSFORMS_PASSES_H

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

struct Chip;

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "raddle/Dialect/Raddle/Transforms/Passes.h.inc"

/// Replaces `op` by its decomposition.
void decomposeSdpa(mlir::RewriterBase &rewriter, SdpaOp op);

// The patterns build ops of `arith`, `math` and `tensor`, which must be loaded.
void populateDecomposeSdpaPatterns(mlir::RewritePatternSet &patterns);
void populateExpandCompositesPatterns(mlir::RewritePatternSet &patterns);
void populateFlattenFp8BatchPatterns(mlir::RewritePatternSet &patterns);
/// Unlike the pass, this gives no remarks and analyses sizes for each match.
void populateSplitReductionsPatterns(
    mlir::RewritePatternSet &patterns, const Chip &chip,
    int64_t threshold = SplitReductionsOptions().threshold);

} // namespace raddle

#endif // RADDLE_DIALECT_RADDLE_TRANSFORMS_PASSES_H
