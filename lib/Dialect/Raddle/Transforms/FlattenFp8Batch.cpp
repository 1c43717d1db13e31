#include "PassDetail.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace raddle {
#define GEN_PASS_DEF_FLATTENFP8BATCH
#include "raddle/Dialect/Raddle/Transforms/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// `scale`, with each size checked against `rows`. A reshape checks only their
/// product, and would take [3, 2] for [2, 3], so several dynamic sizes go
/// through a broadcast that repeats nothing.
static Value checkSizes(ImplicitLocOpBuilder &b, Value scale,
                        ArrayRef<OpFoldResult> rows) {
  SmallVector<int64_t> shape(tensorType(scale).getShape());
  int64_t unknown = 0;
  for (auto [size, wanted] : llvm::zip_equal(shape, rows)) {
    unknown += ShapedType::isDynamic(size) || isa<Value>(wanted);
    if (size == 1 && isa<Value>(wanted))
      size = ShapedType::kDynamic;
  }
  if (unknown <= 1 && !llvm::is_contained(shape, 0) &&
      llvm::none_of(rows, isZeroInteger))
    return scale;
  scale = buildShapeCast(b, scale, tensorType(scale).clone(shape));
  return buildBroadcast(b, scale, rows);
}

static LogicalResult flatten(Fp8RowwiseMmOp op, PatternRewriter &rewriter) {
  if (op.getLhs().getType().getRank() == 2 || isInKernel(op))
    return failure();
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  MixedSizes sizes = buildSizes(b, op.getLhs());
  OpFoldResult k = sizes.pop_back_val();
  OpFoldResult m = buildProduct(b, sizes);
  OpFoldResult n = tensor::getMixedSize(b, b.getLoc(), op.getRhs(), 0);

  Value lhs = buildReshape(b, op.getLhs(), {m, k});
  MixedSizes ofScale = sizes, flat = {m};
  if (BlockScales::of(op))
    for (MixedSizes *each : {&ofScale, &flat})
      each->push_back(
          b.getIndexAttr(op.getLhsScale().getType().getShape().back()));
  Value scale = buildReshape(b, checkSizes(b, op.getLhsScale(), ofScale), flat);
  Type type = op.getType().clone(
      {tensorType(lhs).getDimSize(0), op.getRhs().getType().getDimSize(0)});
  auto product = Fp8RowwiseMmOp::create(b, type, lhs, op.getRhs(), scale,
                                        op.getRhsScale(), op.getBias());
  product->setAttrs(op->getAttrDictionary());
  sizes.push_back(n);
  rewriter.replaceOp(op,
                     buildResultCast(b, buildReshape(b, product, sizes), op));
  return success();
}

void raddle::populateFlattenFp8BatchPatterns(RewritePatternSet &patterns) {
  patterns.add(flatten);
}

namespace {

struct FlattenFp8BatchPass
    : raddle::impl::FlattenFp8BatchBase<FlattenFp8BatchPass> {
  FlattenFp8BatchPass() = default;
  FlattenFp8BatchPass(const FlattenFp8BatchPass &other) : Base(other) {}

  void runOnOperation() override {
    flattened += rewriteOnce(getOperation(), populateFlattenFp8BatchPatterns);
  }

  PassStatistic flattened{this, "num-flattened", "GEMMs that became 2-D"};
};

} // namespace
