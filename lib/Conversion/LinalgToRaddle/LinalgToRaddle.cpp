#include "GuardedBroadcast.h"
#include "Structured.h"

#include "raddle/Conversion/LinalgToRaddle/Passes.h"
#include "raddle/Dialect/Raddle/IR/Builders.h"
#include "raddle/Dialect/Raddle/IR/GraphTypes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace raddle {
#define GEN_PASS_DEF_CONVERTLINALGTORADDLE
#include "raddle/Conversion/LinalgToRaddle/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

static bool isOnGraphTensors(Operation *op) {
  return op->getNumResults() == 1 &&
         isGraphTensor(op->getOperand(0).getType()) &&
         isGraphTensor(op->getResult(0).getType());
}

static LogicalResult convertSoftmax(linalg::SoftmaxOp op,
                                    PatternRewriter &rewriter) {
  if (!isOnGraphTensors(op))
    return failure();
  Type element = tensorType(op.getInput()).getElementType();
  if (!element.isFloat() || isFp8(element) ||
      element != tensorType(op->getResult(0)).getElementType())
    return failure();
  rewriter.replaceOpWithNewOp<SoftmaxOp>(op, op->getResult(0).getType(),
                                         op.getInput(), op.getDimension());
  return success();
}

/// Replaces the view `op` by what `build` gives.
static LogicalResult
replaceView(Operation *op, PatternRewriter &rewriter,
            function_ref<Value(ImplicitLocOpBuilder &)> build) {
  if (!isOnGraphTensors(op))
    return failure();
  ImplicitLocOpBuilder b(op->getLoc(), op, rewriter.getListener());
  rewriter.replaceOp(op,
                     buildShapeCast(b, build(b), op->getResult(0).getType()));
  return success();
}

static LogicalResult convertExpand(tensor::ExpandShapeOp op,
                                   PatternRewriter &rewriter) {
  return replaceView(op, rewriter, [&](ImplicitLocOpBuilder &b) {
    return buildReshape(b, op.getSrc(), op.getMixedOutputShape());
  });
}

static LogicalResult convertCollapse(tensor::CollapseShapeOp op,
                                     PatternRewriter &rewriter) {
  return replaceView(op, rewriter, [&](ImplicitLocOpBuilder &b) {
    MixedSizes from = buildSizes(b, op.getSrc());
    MixedSizes to;
    for (const ReassociationIndices &group : op.getReassociationIndices())
      to.push_back(
          buildProduct(b, ArrayRef(from).slice(group.front(), group.size())));
    return buildReshape(b, op.getSrc(), to);
  });
}

static LogicalResult convertSlice(tensor::ExtractSliceOp op,
                                  PatternRewriter &rewriter) {
  ArrayRef<int64_t> steps = op.getStaticStrides();
  // A dynamic step is negative here too.
  if (llvm::any_of(steps, [](int64_t step) { return step < 1; }))
    return failure();
  return replaceView(op, rewriter, [&](ImplicitLocOpBuilder &b) -> Value {
    bool isDense = llvm::all_of(steps, [](int64_t step) { return step == 1; });
    Value slice = SliceOp::create(
        b, op.getType().clone(op.getStaticSizes()), op.getSource(),
        op.getOffsets(), op.getSizes(), op.getStaticOffsetsAttr(),
        isDense ? nullptr : op.getStaticStridesAttr());
    if (slice.getType() == op.getType())
      return slice;
    return ReshapeOp::create(b, op.getType(), slice, op.getSizes());
  });
}

namespace {

struct ConvertStructured : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    return convertStructured(op, rewriter);
  }
};

} // namespace

void raddle::populateLinalgToRaddlePatterns(RewritePatternSet &patterns) {
  patterns.add<ConvertStructured>(patterns.getContext());
  patterns.add(convertSoftmax);
  patterns.add(convertExpand);
  patterns.add(convertCollapse);
  patterns.add(convertSlice);
  patterns.add(removeGuardedBroadcast);
}

namespace {

struct ConvertLinalgToRaddle
    : raddle::impl::ConvertLinalgToRaddleBase<ConvertLinalgToRaddle> {
  void runOnOperation() override {
    Operation *root = getOperation();
    DenseSet<Operation *> unusedBefore;
    root->walk([&](Operation *op) {
      if (op->use_empty() && isScaffolding(op))
        unusedBefore.insert(op);
    });
    RewritePatternSet patterns(&getContext());
    populateLinalgToRaddlePatterns(patterns);
    walkAndApplyPatterns(root, std::move(patterns));
    root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
      if (isScaffolding(op) && isOpTriviallyDead(op) &&
          !unusedBefore.contains(op))
        op->erase();
    });
  }

  /// Whether `op` is of the kind that makes destinations, sizes and constants.
  static bool isScaffolding(Operation *op) {
    return isa<linalg::FillOp>(op) ||
           isa_and_present<arith::ArithDialect, tensor::TensorDialect>(
               op->getDialect());
  }
};

} // namespace
