#include "ExpandQuantized.h"
#include "PassDetail.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace raddle {
#define GEN_PASS_DEF_EXPANDCOMPOSITES
#include "raddle/Dialect/Raddle/Transforms/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

namespace {

/// Builds f32 arithmetic on the rows of an op's input, along one dimension.
struct RowBuilder {
  RowBuilder(RewriterBase &rewriter, Operation *op, int64_t dim)
      : b(builderAt(rewriter, op)), op(op), dim(dim),
        input(buildFloatCast(b, op->getOperand(0), b.getF32Type())),
        sizes(buildSizes(b, op->getOperand(0))), rowSizes(sizes) {
    rowSizes.erase(rowSizes.begin() + dim);
  }

  Value reduce(ReduceKind kind, Value tensor) {
    auto reduce = ReduceOp::create(b, kind, tensor, dim);
    int64_t size = tensorType(tensor).getDimSize(dim);
    reduce.setAllowEmpty(reduce.givesExtreme() &&
                         (size == 0 || ShapedType::isDynamic(size)));
    if (Attribute schedule = op->getAttr(RaddleDialect::kScheduleAttr))
      reduce->setAttr(RaddleDialect::kScheduleAttr, schedule);
    return reduce;
  }

  Value spread(Value perRow) {
    return buildBroadcastAlong(b, perRow, dim, sizes);
  }
  Value perRow(float number) {
    return buildSplat(b, b.getF32FloatAttr(number), rowSizes);
  }
  Value perElement(float number) {
    return buildSplat(b, b.getF32FloatAttr(number), sizes);
  }

  ImplicitLocOpBuilder b;
  Operation *op;
  int64_t dim;
  Value input;
  MixedSizes sizes, rowSizes;
};

struct ExpandCompositesPass
    : raddle::impl::ExpandCompositesBase<ExpandCompositesPass> {
  ExpandCompositesPass() = default;
  ExpandCompositesPass(const ExpandCompositesPass &other) : Base(other) {}

  void runOnOperation() override {
    expanded += rewriteOnce(getOperation(), populateExpandCompositesPatterns);
  }

  PassStatistic expanded{this, "num-expanded",
                         "Composite ops that were expanded"};
};

} // namespace

static void expandSoftmax(RewriterBase &rewriter, SoftmaxOp op) {
  RowBuilder rows(rewriter, op, op.getDimAttr().getInt());
  ImplicitLocOpBuilder &b = rows.b;
  // With a finite maximum, a row of -inf has exponentials and a sum of 0. Any
  // other row sums to at least 1, so the two clamps leave it alone.
  auto clamp = [&](Value value, float least) -> Value {
    if (!op.getZeroMaskedRows())
      return value;
    return arith::MaximumFOp::create(b, value, rows.perRow(least));
  };
  Value top = clamp(rows.reduce(ReduceKind::Max, rows.input),
                    std::numeric_limits<float>::lowest());
  Value exps =
      buildExp(b, arith::SubFOp::create(b, rows.input, rows.spread(top)),
               op.getType().getElementType());
  Value sum = clamp(rows.reduce(ReduceKind::Sum, exps), 0.5F);
  Value inverse = arith::DivFOp::create(b, rows.perRow(1), sum);
  Value result = arith::MulFOp::create(b, exps, rows.spread(inverse));
  rewriter.replaceOp(op, buildResultCast(b, result, op));
}

static void expandQuantize(RewriterBase &rewriter, QuantizeFp8RowwiseOp op) {
  if (op.getBlockRows())
    op = quantizeBlocksAsRows(rewriter, op);
  constexpr float kLeastRange = 1e-12F;
  auto fp8 = cast<FloatType>(op.getQuantized().getType().getElementType());
  float top = APFloat::getLargest(fp8.getFloatSemantics()).convertToFloat();

  RowBuilder rows(rewriter, op, op.getInput().getType().getRank() - 1);
  ImplicitLocOpBuilder &b = rows.b;
  // maxnumf turns a NaN into 0.
  Value magnitudes = math::AbsFOp::create(b, rows.input);
  magnitudes = arith::MaxNumFOp::create(b, magnitudes, rows.perElement(0));
  Value range = rows.reduce(ReduceKind::Max, magnitudes);
  if (op.getBound())
    range = arith::MinimumFOp::create(
        b, range,
        buildBroadcast(b, buildReshape(b, op.getBound(), {}), rows.rowSizes));
  range = arith::MaximumFOp::create(b, range, rows.perRow(kLeastRange));
  Value scale = arith::DivFOp::create(b, range, rows.perRow(top));

  Value scaled = arith::DivFOp::create(b, rows.input, rows.spread(scale));
  scaled = arith::MinimumFOp::create(b, scaled, rows.perElement(top));
  scaled = arith::MaximumFOp::create(b, scaled, rows.perElement(-top));
  rewriter.replaceOp(op, {buildResultCast(b, scaled, op.getQuantized()),
                          buildResultCast(b, scale, op.getScale())});
}

/// The mask and the triangle are each computed at their own sizes.
static void expandMask(RewriterBase &rewriter, AdditiveMaskOp op) {
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  MixedSizes sizes = getMixedValues(op.getType().getShape(), op.getSizes(), b);
  auto hideUnless = [&](Value flags, Value bias) -> Value {
    return arith::SelectOp::create(b, flags, bias,
                                   buildLike(b, bias, -INFINITY));
  };
  auto zeros = [&](ArrayRef<OpFoldResult> shape) {
    return buildSplat(b, b.getF32FloatAttr(0), shape);
  };
  Value bias = op.getMask();
  if (bias && tensorType(bias).getElementType().isInteger(1))
    bias = hideUnless(bias, zeros(buildSizes(b, bias)));
  else if (bias)
    bias = buildFloatCast(b, bias, b.getF32Type());
  if (op.getCausal()) {
    ArrayRef<OpFoldResult> square = ArrayRef(sizes).take_back(2);
    Value query = buildIota(b, 0, square);
    Value isVisible = arith::CmpIOp::create(b, arith::CmpIPredicate::sle,
                                            buildIota(b, 1, square), query);
    if (bias) {
      bias = buildBroadcast(b, bias, sizes);
      isVisible = buildBroadcast(b, isVisible, sizes);
    }
    bias = hideUnless(isVisible, bias ? bias : zeros(square));
  }
  bias = buildBroadcast(b, bias ? bias : zeros({}), sizes);
  rewriter.replaceOp(op, buildResultCast(b, bias, op));
}

static void expandRandom(RewriterBase &rewriter, RandomOp op) {
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  Value seed = op.getSeed();
  Value bits = buildRandomBits(
      b, seed, buildShapeCast(b, op.getCounter(), seed.getType()),
      ConstantsLike{b, seed});
  rewriter.replaceOp(op, buildShapeCast(b, bits, op.getType()));
}

void raddle::expandComposite(RewriterBase &rewriter, Operation *op) {
  Inheritance inheritance(op);
  if (auto softmax = dyn_cast<SoftmaxOp>(op))
    return expandSoftmax(rewriter, softmax);
  if (auto mask = dyn_cast<AdditiveMaskOp>(op))
    return expandMask(rewriter, mask);
  if (auto random = dyn_cast<RandomOp>(op))
    return expandRandom(rewriter, random);
  if (auto product = dyn_cast<QuantizedMmOp>(op))
    return expandQuantizedMm(rewriter, product);
  if (auto product = dyn_cast<MxMmOp>(op))
    return expandMxMm(rewriter, product);
  if (BlockScales::of(op))
    return expandBlockScales(rewriter, op);
  expandQuantize(rewriter, cast<QuantizeFp8RowwiseOp>(op));
}

template <typename Op>
static LogicalResult expandOutsideKernels(Op op, PatternRewriter &rewriter) {
  if (isInKernel(op))
    return failure();
  expandComposite(rewriter, op);
  return success();
}

/// A pointwise op has one result.
static LogicalResult expandSincos(math::SincosOp op,
                                  PatternRewriter &rewriter) {
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  rewriter.replaceOp(op, {math::SinOp::create(b, op.getOperand()),
                          math::CosOp::create(b, op.getOperand())});
  return success();
}

void raddle::populateExpandForKernelsPatterns(RewritePatternSet &patterns) {
  patterns.add(expandOutsideKernels<SoftmaxOp>);
  patterns.add(expandOutsideKernels<QuantizeFp8RowwiseOp>);
  patterns.add(expandOutsideKernels<QuantizedMmOp>);
  patterns.add(expandOutsideKernels<RandomOp>);
  patterns.add(expandSincos);
}

void raddle::populateExpandCompositesPatterns(RewritePatternSet &patterns) {
  populateExpandForKernelsPatterns(patterns);
  patterns.add(expandOutsideKernels<AdditiveMaskOp>);
  patterns.add(expandOutsideKernels<MxMmOp>);
}
