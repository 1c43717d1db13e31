#include "Lowerings.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::scalars;
using namespace raddle::to_linalg;

Value to_linalg::buildOperand(LinalgBuilder &b, Value tensor) {
  Type element = tensorType(tensor).getElementType();
  bool decodes = b.isReference() ? element.isFloat(16) || isFp8(element)
                                 : b.style == Style::Portable && isFp8(element);
  return decodes ? b.converted(tensor, b.getF32Type()) : tensor;
}

Value to_linalg::buildTransposed(LinalgBuilder &b, Value matrices) {
  auto order = llvm::to_vector(llvm::seq(tensorType(matrices).getRank()));
  std::swap(order.back(), order.end()[-2]);
  return buildPermuted(b, matrices, order);
}

Value to_linalg::buildMultiplyAdd(LinalgBuilder &b, ValueRange elements) {
  Value sum = elements[2];
  Value x = convert(b, elements[0], sum.getType());
  Value y = convert(b, elements[1], sum.getType());
  return buildCombined(b, ReduceKind::Sum, sum,
                       buildCombined(b, ReduceKind::Prod, x, y));
}

Value to_linalg::withHints(Value sums, Operation *source) {
  Operation *op = sums.getDefiningOp();
  Builder b(op->getContext());
  if (source->hasAttr("tf32"))
    op->setAttr(RaddleDialect::kTf32Attr, b.getUnitAttr());
  if (isFp8(getElementTypeOrSelf(source->getOperand(0))))
    op->setAttr(RaddleDialect::kFastAccumAttr,
                b.getBoolAttr(source->hasAttr("fast_accum")));
  return sums;
}

/// The innermost loop is over `n`, where memory is contiguous and no sum waits
/// for the one before.
static Value buildLoopedProducts(LinalgBuilder &b, Value lhs, Value rhs,
                                 Value sums) {
  size_t rank = tensorType(lhs).getRank();
  AffineExpr k = b.getAffineDimExpr(rank - 1);
  AffineExpr n = b.getAffineDimExpr(rank);
  Access right = b.leading(rhs);
  right.indices.end()[-2] = k;
  right.indices.back() = n;
  Access output = b.leading(sums);
  output.indices.back() = n;
  return b.accumulate(
      rank + 1, {b.leading(lhs), right}, output,
      [&](ValueRange elements) { return buildMultiplyAdd(b, elements); });
}

Value to_linalg::buildProducts(LinalgBuilder &b, Value lhs, Value rhs,
                               Value sums, Operation *source) {
  if (b.isReference())
    return buildLoopedProducts(b, lhs, rhs, sums);
  auto build = [&]<typename Op>() {
    return withHints(
        Op::create(b, sums.getType(), ValueRange{lhs, rhs}, sums)->getResult(0),
        source);
  };
  return tensorType(lhs).getRank() == 2
             ? build.operator()<linalg::MatmulOp>()
             : build.operator()<linalg::BatchMatmulOp>();
}

/// The accumulators of the product `op`, before they are rounded.
static Value buildSums(LinalgBuilder &b, Operation *op, Value rhs,
                       Sizes sizes) {
  Value lhs = op->getOperand(0);
  Type element = b.sumType(getElementTypeOrSelf(op->getResult(0)));
  // The named ops have one dimension of rows, and one of batches at most.
  size_t inner = isa<BmmOp>(op) ? 2 : 1;
  auto multiply = [&](Sizes result) {
    lhs = buildOperand(b, lhs);
    rhs = buildOperand(b, rhs);
    return buildProducts(b, lhs, rhs, b.zeros(result, element), op);
  };
  if (b.isReference() || sizes.size() == inner + 1)
    return multiply(sizes);
  OpFoldResult outer = buildProduct(b, sizes.drop_back(inner));
  auto merged = [&](Sizes all) {
    MixedSizes few = {outer};
    llvm::append_range(few, all.take_back(inner));
    return few;
  };
  lhs = b.reshaped(lhs, merged(buildSizes(b, lhs)));
  if (isa<BmmOp>(op))
    rhs = b.reshaped(rhs, merged(buildSizes(b, rhs)));
  return b.reshaped(multiply(merged(sizes)), sizes);
}

template <>
Value to_linalg::lower(LinalgBuilder &b, BmmOp op, Sizes sizes) {
  return b.converted(buildSums(b, op, op.getRhs(), sizes),
                     op.getType().getElementType());
}

template <>
Value to_linalg::lower(LinalgBuilder &b, MatmulOp op, Sizes sizes) {
  return b.converted(buildSums(b, op, op.getRhs(), sizes),
                     op.getType().getElementType());
}

template <>
Value to_linalg::lower(LinalgBuilder &b, Fp8RowwiseMmOp op, Sizes sizes) {
  Value rhs = buildTransposed(b, op.getRhs());
  SmallVector<Access> inputs{b.leading(buildSums(b, op, rhs, sizes)),
                             b.leading(op.getLhsScale()),
                             b.broadcast(op.getRhsScale(), sizes.size())};
  if (op.getBias())
    inputs.push_back(b.broadcast(op.getBias(), sizes.size()));
  Type element = op.getType().getElementType();
  return b.map(sizes, element, inputs, [&](ValueRange elements) {
    Value y = MulFOp::create(b, elements[0], b.widen(elements[1]));
    y = MulFOp::create(b, y, b.widen(elements[2]));
    if (op.getBias())
      y = AddFOp::create(b, y, b.widen(elements[3]));
    return convert(b, y, element);
  });
}

/// Scales the `sums` of the rows of `group` from `begin` on.
static Value buildScaled(LinalgBuilder &b, GroupedMmOp op, Value sums,
                         Value group, Value begin) {
  auto scale = [&](ValueRange sum) -> Value {
    Value row = AddIOp::create(b, begin, b.loopIndex(0));
    Value y = MulFOp::create(
        b, sum[0],
        b.widen(tensor::ExtractOp::create(b, op.getLhsScale(), row)));
    Values at = {group, b.loopIndex(1)};
    return MulFOp::create(
        b, y, b.widen(tensor::ExtractOp::create(b, op.getRhsScale(), at)));
  };
  return b.map(buildSizes(b, sums), tensorType(sums).getElementType(),
               b.leading(sums), scale);
}

template <>
Value to_linalg::lower(LinalgBuilder &b, GroupedMmOp op, Sizes sizes) {
  Value lhs = buildOperand(b, op.getLhs());
  Value rhs = buildOperand(b, op.getRhs());
  MixedSizes stack = buildSizes(b, rhs);
  Value rows = b.indexValue(sizes[0]);
  OpFoldResult zero = b.getIndexAttr(0), one = b.getIndexAttr(1);
  Type wide = b.sumType(op.getType().getElementType());
  auto addGroup = [&](Value group, const Values &carried) -> Values {
    Value begin = carried[1], end = b.readIndex(op.getEnds(), group);
    Value ordered = CmpIOp::create(b, CmpIPredicate::ule, begin, end);
    Value inside = CmpIOp::create(b, CmpIPredicate::ule, end, rows);
    b.check(b, AndIOp::create(b, ordered, inside),
            "'raddle.grouped_mm' op has an end that is out of range or out of "
            "order: group {0} has the rows from {1} up to {2}, but there are "
            "{3}",
            {group, begin, end, rows});
    Value count = SubIOp::create(b, end, begin);
    MixedSizes corner = {begin, zero}, steps(2, one), band = {count, sizes[1]};
    // No slice may start in a dimension that is known to be empty.
    if (isZeroInteger(sizes[1]) || isZeroInteger(stack[2]))
      return {carried[0], end};
    Value sums = b.zeros(band, wide);
    if (!isZeroInteger(stack[1]) && !isZeroInteger(buildSizes(b, lhs)[1])) {
      Value own = tensor::ExtractSliceOp::create(
          b, lhs, corner, MixedSizes{count, buildSizes(b, lhs)[1]}, steps);
      Values unused;
      Value matrix = tensor::ExtractSliceOp::create(
          b,
          typeOfSizes(ArrayRef(stack).drop_front(),
                      tensorType(rhs).getElementType(), unused),
          rhs, MixedSizes{group, zero, zero},
          MixedSizes{one, stack[1], stack[2]}, MixedSizes(3, one));
      sums = buildProducts(b, own, matrix, sums, op);
    }
    if (op.getLhsScale())
      sums = buildScaled(b, op, sums, group, begin);
    return {
        tensor::InsertSliceOp::create(b, sums, carried[0], corner, band, steps),
        end};
  };
  Value sums = b.loop(b.index(0), b.indexValue(stack[0]),
                      {b.zeros(sizes, wide), b.index(0)}, addGroup)[0];
  return b.converted(sums, op.getType().getElementType());
}
