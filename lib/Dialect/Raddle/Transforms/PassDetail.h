// What the graph passes share.

#pragma once

#include "raddle/Dialect/Raddle/IR/Builders.h"
#include "raddle/Dialect/Raddle/IR/HostAttributes.h"
#include "raddle/Dialect/Raddle/Transforms/Passes.h"
#include "raddle/Support/PassReports.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace raddle {

/// Whether `op` already belongs to a launch, whose ops are final.
inline bool isInKernel(mlir::Operation *op) {
  return op->getParentOfType<KernelOp>() != nullptr;
}

/// Sets `raddle.flops`, which `--raddle-count-flops` then keeps.
void recordFlops(mlir::FunctionOpInterface function);

/// Expands the composites but the additive masks, which kernels compute as they
/// are, and which the fingerprints in tuning files name.
void populateExpandForKernelsPatterns(mlir::RewritePatternSet &patterns);

/// Applies patterns in one walk. The greedy driver would also fold, move and
/// erase ops that the pass has no business with. Counts the replaced ops.
inline uint64_t rewriteOnce(mlir::Operation *root,
                            void (&populate)(mlir::RewritePatternSet &)) {
  struct Counter : mlir::RewriterBase::Listener {
    using Listener::notifyOperationReplaced;
    void notifyOperationReplaced(mlir::Operation *, mlir::ValueRange) override {
      ++replaced;
    }
    uint64_t replaced = 0;
  } counter;
  mlir::RewritePatternSet patterns(root->getContext());
  populate(patterns);
  mlir::walkAndApplyPatterns(root, std::move(patterns), &counter);
  return counter.replaced;
}

/// A builder that inserts before `op`, with its location.
inline mlir::ImplicitLocOpBuilder builderAt(mlir::RewriterBase &rewriter,
                                            mlir::Operation *op) {
  return {op->getLoc(), op, rewriter.getListener()};
}

/// An i64 tensor of `sizes`, each of whose elements is the size `count`.
inline mlir::Value buildCount(mlir::ImplicitLocOpBuilder &b,
                              mlir::OpFoldResult count,
                              llvm::ArrayRef<mlir::OpFoldResult> sizes) {
  return buildSplat(b, buildNumber(b, count, b.getI64Type()), sizes);
}

/// A `ConstantBuilder` for the sizes of `tensor`.
struct ConstantsLike {
  mlir::Value operator()(mlir::Type type, int64_t number) const {
    return buildSplat(b, b.getIntegerAttr(type, number), buildSizes(b, tensor));
  }

  mlir::ImplicitLocOpBuilder &b;
  mlir::Value tensor;
};

/// Rounds `tensor` and gives it the type of the `result` that it replaces.
inline mlir::Value buildResultCast(mlir::ImplicitLocOpBuilder &b,
                                   mlir::Value tensor, mlir::Value result) {
  tensor = buildFloatCast(b, tensor, tensorType(result).getElementType());
  return buildShapeCast(b, tensor, result.getType());
}

/// An exponential in f32, as exact as a result that is rounded to `element`
/// needs it.
inline mlir::Value buildExp(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                            mlir::Type element) {
  using mlir::arith::FastMathFlags;
  return mlir::math::ExpOp::create(
      b, tensor, element.isF32() ? FastMathFlags::none : FastMathFlags::afn);
}

} // namespace raddle
