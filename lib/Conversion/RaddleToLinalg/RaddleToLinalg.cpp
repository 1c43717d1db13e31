#include "Lowerings.h"
#include "OpSizes.h"

#include "raddle/Artifact/Placeholders.h"
#include "raddle/Conversion/RaddleToLinalg/FloatCodec.h"
#include "raddle/Dialect/Raddle/IR/HostAttributes.h"
#include "raddle/Dialect/Raddle/Transforms/Passes.h"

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

template <typename... Ops>
static Values lowerAmong(LinalgBuilder &b, Operation *op, Sizes sizes) {
  return TypeSwitch<Operation *, Values>(op)
      .Case<Ops...>([&](auto typed) -> Values {
        if constexpr (llvm::is_one_of<decltype(typed), AssumeOp, KernelOp,
                                      MxMmOp, QuantizedMmOp, YieldOp>())
          llvm_unreachable("these compute nothing, or were taken apart");
        else
          return Values{lower(b, typed, sizes)};
      })
      .Default([&](auto) { return Values{lowerPointwise(b, op, sizes)}; });
}

static bool isGraphOp(Operation *op) {
  return isPointwise(op) || (isa_and_present<RaddleDialect>(op->getDialect()) &&
                             !isa<YieldOp>(op));
}

static void replaceOp(Operation *op, Style style, CheckBuilder check);

/// Takes `op` apart as the compiler does, which can thus put it together again.
static void replaceComposite(Operation *op, Style style, CheckBuilder check) {
  struct Collector : RewriterBase::Listener {
    void notifyOperationInserted(Operation *part,
                                 OpBuilder::InsertPoint) override {
      parts.push_back(part);
    }
    void notifyOperationErased(Operation *part) override {
      llvm::erase(parts, part);
    }
    SmallVector<Operation *> parts;
  } collector;
  IRRewriter rewriter(op, &collector);
  auto sdpa = dyn_cast<SdpaOp>(op);
  if (sdpa && sdpa.getEnds())
    unpackSdpa(rewriter, sdpa);
  else if (sdpa)
    decomposeSdpa(rewriter, sdpa);
  else
    expandComposite(rewriter, op);
  for (Operation *part : llvm::make_filter_range(collector.parts, isGraphOp))
    replaceOp(part, style, check);
}

/// For an op whose sizes have been checked.
static void replaceOp(Operation *op, Style style, CheckBuilder check) {
  Inheritance inheritance(op);
  LinalgBuilder b(op, style, check);
  auto quantize = dyn_cast<QuantizeFp8RowwiseOp>(op);
  bool hasBlocks = isa<MxMmOp, QuantizedMmOp>(op) || BlockScales::of(op) ||
                   (quantize && quantize.getBlockRows());
  if (hasBlocks ||
      (b.isReference() ? isa<SdpaOp>(op) && endsOf(op)
                       : isa<SdpaOp, SoftmaxOp, QuantizeFp8RowwiseOp>(op)))
    return replaceComposite(op, style, check);
  Values results;
  if (!isa<AssumeOp>(op))
    results = lowerAmong<
#define GET_OP_LIST
#include "raddle/Dialect/Raddle/IR/RaddleOps.cpp.inc"
        >(b, op, OpSizes(b, op).buildResultSizes());
  for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
    result = buildShapeCast(b, result, old.getType());
  IRRewriter(op).replaceOp(op, results);
}

static LogicalResult convertOp(Operation *op, Style style, CheckBuilder check) {
  if (auto cast = dyn_cast<arith::TruncFOp>(op);
      cast &&
      cast.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
          arith::RoundingMode::to_nearest_even)
    return cast.emitOpError("can only round to nearest even, but asks for ")
           << stringifyRoundingMode(*cast.getRoundingmode());
  ImplicitLocOpBuilder b(op->getLoc(), op);
  if (failed(OpSizes(b, op).buildChecks(check)))
    return failure();
  if (isGraphOp(op))
    replaceOp(op, style, check);
  return success();
}

/// Gives the scalar fp8 casts under `root` the meaning that they have in a
/// graph. Those of the `foreign` linalg ops keep upstream's.
static void lowerCasts(Operation *root, Style style,
                       const DenseSet<Operation *> &foreign = {}) {
  root->walk([&](Operation *op) {
    if (foreign.contains(op->getParentOfType<linalg::LinalgOp>()))
      return;
    if (style == Style::NativeFp8)
      scalars::saturateCast(op);
    else
      scalars::expandCast(op, isFp8);
  });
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

static LogicalResult convertAll(Operation *root, Style style,
                                CheckBuilder check) {
  root->getContext()
      ->loadDialect<arith::ArithDialect, linalg::LinalgDialect,
                    math::MathDialect, scf::SCFDialect,
                    tensor::TensorDialect>();
  IRRewriter rewriter(root->getContext());
  root->walk([&](KernelOp kernel) { inlineKernel(rewriter, kernel); });
  root->walk([&](math::SincosOp op) { separateSincos(rewriter, op); });

  // Casts and splats stay, but their sizes are checked like the rest.
  SmallVector<Operation *> graph;
  DenseSet<Operation *> foreign;
  root->walk([&](Operation *op) {
    if (isa<linalg::LinalgOp>(op))
      foreign.insert(op);
    op->removeDiscardableAttr(RaddleDialect::kScheduleAttr);
    if (isGraphOp(op) || isa<tensor::CastOp, tensor::SplatOp>(op))
      graph.push_back(op);
  });
  for (Operation *op : graph)
    if (failed(convertOp(op, style, check)))
      return failure();
  lowerCasts(root, style, foreign);

  // Folding sizes as they are built leaves unused constants behind. The users
  // of an op go first.
  root->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa<arith::ConstantOp, tensor::DimOp>(op) && op->use_empty())
      op->erase();
  });
  return success();
}

LogicalResult raddle::convertToReference(Operation *root, CheckBuilder check) {
  return convertAll(root, Style::Reference, check);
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
    ImplicitLocOpBuilder b(op->getLoc(), draft->getBodyRegion());
    Operation *copy = b.clone(*op);
    Operation *user = UnrealizedConversionCastOp::create(b, b.getNoneType(),
                                                         copy->getResults());
    if (failed(convertOp(copy, Style::Portable, buildAssert)))
      return failure();
    lowerCasts(*draft, Style::Portable);
    Values results(user->getOperands());
    user->erase();
    for (Operation &built : llvm::make_early_inc_range(*draft->getBody())) {
      built.remove();
      rewriter.insert(&built);
    }
    rewriter.replaceOp(op, results);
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
  using Base::Base;

  void runOnOperation() override {
    Style style = expandFp8 ? Style::Portable : Style::NativeFp8;
    if (failed(convertAll(getOperation(), style, buildAssert)))
      signalPassFailure();
  }
};

} // namespace
