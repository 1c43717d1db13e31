#include "Lowerings.h"
#include "OpSizes.h"

#include "raddle/Artifact/Placeholders.h"
#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/PatternMatch.h"
#include "llvm/ADT/TypeSwitch.h"

namespace raddle {
#define GEN_PASS_DEF_CONVERTRADDLETOLINALG
#include "raddle/Conversion/RaddleToLinalg/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;
using namespace raddle::to_linalg;

static Value lowerPointwise(LinalgBuilder &b, Operation *op, Sizes sizes) {
  // The condition of a select may be a scalar.
  Values operands(op->getOperands());
  auto tensors = llvm::make_filter_range(operands, [](Value operand) {
    return isa<RankedTensorType>(operand.getType());
  });
  SmallVector<Access> inputs;
  for (Value tensor : tensors)
    inputs.push_back(b.leading(tensor));
  return b.map(sizes, tensorType(op->getResult(0)).getElementType(), inputs,
               [&](ValueRange elements) {
                 llvm::copy(elements, tensors.begin());
                 return scalars::buildElementwise(b, op, operands);
               });
}

static Values lowerOp(LinalgBuilder &b, Operation *op, Sizes sizes,
                      CheckBuilder check) {
  return TypeSwitch<Operation *, Values>(op)
      .Case<BmmOp, MatmulOp, Fp8RowwiseMmOp, AdditiveMaskOp, ReduceOp,
            SoftmaxOp, QuantizeFp8RowwiseOp, ReshapeOp, TransposeOp,
            BroadcastOp, SliceOp, PadOp, IotaOp, WindowOp, ConcatOp, ConvOp,
            ScanOp>([&](auto typed) { return Values{lower(b, typed, sizes)}; })
      .Case<SdpaOp, AddmmBsrOp, GatherOp, ScatterOp>(
          [&](auto typed) { return Values{lower(b, typed, sizes, check)}; })
      .Default([&](auto) { return Values{lowerPointwise(b, op, sizes)}; });
}

/// Builds the checks of `op`, and then the values that replace its results.
static FailureOr<Values> buildConverted(LinalgBuilder &b, Operation *op,
                                        CheckBuilder check) {
  if (auto cast = dyn_cast<arith::TruncFOp>(op);
      cast &&
      cast.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
          arith::RoundingMode::to_nearest_even)
    return cast.emitOpError("can only round to nearest even, but asks for ")
           << stringifyRoundingMode(*cast.getRoundingmode());

  OpSizes sizes(b, op);
  if (failed(sizes.buildChecks(check)))
    return failure();
  if (isa<AssumeOp, tensor::CastOp, tensor::SplatOp>(op))
    return Values();
  Values results = lowerOp(b, op, sizes.buildResultSizes(), check);
  for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
    result = buildShapeCast(b, result, old.getType());
  return results;
}

static LogicalResult convertOp(Operation *op, CheckBuilder check) {
  LinalgBuilder b(op->getLoc(), op);
  FailureOr<Values> results = buildConverted(b, op, check);
  if (succeeded(results) && !isa<tensor::TensorDialect>(op->getDialect()))
    IRRewriter(op).replaceOp(op, *results);
  return results;
}

static bool isGraphOp(Operation *op) {
  return isPointwise(op) || (isa_and_present<RaddleDialect>(op->getDialect()) &&
                             !isa<YieldOp>(op));
}

static void inlineKernel(RewriterBase &rewriter, KernelOp kernel) {
  Operation *yield = &kernel.getBody()->back();
  rewriter.inlineBlockBefore(kernel.getBody(), kernel);
  rewriter.replaceOp(kernel, yield->getOperands());
  rewriter.eraseOp(yield);
}

static void separateSincos(RewriterBase &rewriter, math::SincosOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op, rewriter.getListener());
  rewriter.replaceOp(op, {math::SinOp::create(b, op.getOperand()),
                          math::CosOp::create(b, op.getOperand())});
}

LogicalResult raddle::convertToLinalg(Operation *root, CheckBuilder check) {
  root->getContext()
      ->loadDialect<arith::ArithDialect, linalg::LinalgDialect,
                    math::MathDialect, scf::SCFDialect,
                    tensor::TensorDialect>();
  IRRewriter rewriter(root->getContext());
  root->walk([&](KernelOp kernel) { inlineKernel(rewriter, kernel); });
  root->walk([&](math::SincosOp op) { separateSincos(rewriter, op); });

  // Casts and splats stay, but their sizes are checked like the rest.
  SmallVector<Operation *> graph;
  root->walk([&](Operation *op) {
    op->removeDiscardableAttr(RaddleDialect::kScheduleAttr);
    if (isGraphOp(op) || isa<tensor::CastOp, tensor::SplatOp>(op))
      graph.push_back(op);
  });
  for (Operation *op : graph)
    if (failed(convertOp(op, check)))
      return failure();
  scalars::expandCasts(root, isFp8);

  // Folding sizes as they are built leaves unused constants behind. The users
  // of an op go first.
  root->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa<arith::ConstantOp, tensor::DimOp>(op) && op->use_empty())
      op->erase();
  });
  return success();
}

/// The message of `cf.assert` is fixed, so it can show only the constants.
static void buildAssert(ImplicitLocOpBuilder &b, Value condition,
                        StringRef message, ValueRange values) {
  auto shown = llvm::map_to_vector(values, [](Value value) {
    std::optional<int64_t> constant = getConstantIntValue(value);
    return constant ? std::to_string(*constant) : "?";
  });
  cf::AssertOp::create(b, condition, formatCheck(message.str(), shown));
}

namespace {

struct ConvertGraphOp : RewritePattern {
  explicit ConvertGraphOp(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (auto sincos = dyn_cast<math::SincosOp>(op)) {
      separateSincos(rewriter, sincos);
      return success();
    }
    if (!isGraphOp(op))
      return failure();
    if (auto kernel = dyn_cast<KernelOp>(op)) {
      inlineKernel(rewriter, kernel);
      return success();
    }
    // Built aside, so that a failure leaves nothing and the driver hears only
    // of the final ops.
    OwningOpRef<ModuleOp> draft = ModuleOp::create(op->getLoc());
    LinalgBuilder b(op->getLoc(), draft->getBodyRegion());
    FailureOr<Values> results = buildConverted(b, op, buildAssert);
    if (failed(results))
      return failure();
    scalars::expandCasts(*draft, isFp8);
    for (Operation &built : llvm::make_early_inc_range(*draft->getBody())) {
      built.remove();
      rewriter.insert(&built);
    }
    rewriter.replaceOp(op, *results);
    return success();
  }
};

} // namespace

void raddle::populateRaddleToLinalgPatterns(RewritePatternSet &patterns) {
  patterns.add<ConvertGraphOp>(patterns.getContext());
}

namespace {

struct ConvertRaddleToLinalg
    : raddle::impl::ConvertRaddleToLinalgBase<ConvertRaddleToLinalg> {
  void runOnOperation() override {
    if (failed(convertToLinalg(getOperation(), buildAssert)))
      signalPassFailure();
  }
};

} // namespace
