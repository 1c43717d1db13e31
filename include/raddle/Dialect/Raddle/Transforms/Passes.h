// The passes on graphs. They run on any op, and change neither the ops of other
// dialects nor those inside a `raddle.kernel`.

#pragma once

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

struct Chip;

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "raddle/Dialect/Raddle/Transforms/Passes.h.inc"

/// How a decomposition hides keys. A sum with -inf keeps a hidden key's NaN, as
/// PyTorch's does, and a select drops it, as the kernels do.
enum class Hiding : uint8_t { BySum, BySelect };

/// Replaces `op` by its decomposition.
void decomposeSdpa(mlir::RewriterBase &rewriter, SdpaOp op,
                   Hiding hiding = Hiding::BySum);

/// Replaces attention on packed queries by attention in which every sequence
/// has all queries, and returns that op.
SdpaOp unpackSdpa(mlir::RewriterBase &rewriter, SdpaOp op);

/// Replaces a softmax, a quantisation, an additive mask or random bits by
/// reductions, views and pointwise ops.
void expandComposite(mlir::RewriterBase &rewriter, mlir::Operation *op);

/// Undoes what front ends do to a graph: drops the views and the masks that
/// change nothing, puts composite ops together, and lays out weights.
void recoverGraph(mlir::FunctionOpInterface function);

/// Gives an error for each argument or result that a kernel cannot take.
mlir::LogicalResult checkGraphSignature(mlir::FunctionOpInterface function);

// The patterns build ops of `arith`, `math` and `tensor`, which must be loaded.
void populateDecomposeSdpaPatterns(mlir::RewritePatternSet &patterns);
void populateExpandCompositesPatterns(mlir::RewritePatternSet &patterns);
void populateFlattenFp8BatchPatterns(mlir::RewritePatternSet &patterns);
/// Unlike the pass, this gives no remarks and analyses sizes for each match.
void populateSplitReductionsPatterns(
    mlir::RewritePatternSet &patterns, const Chip &chip,
    int64_t threshold = SplitReductionsOptions().threshold);

} // namespace raddle
