// GEMMs: dense, grouped and block-sparse.

#include "OpSupport.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::ops;

LogicalResult ops::expectContraction(Operation *op, int64_t lhs, int64_t rhs) {
  if (!differ(lhs, rhs))
    return success();
  return op->emitOpError() << "contracted sizes must agree, but lhs has " << lhs
                           << " and rhs has " << rhs;
}

//===----------------------------------------------------------------------===//
// bmm
//===----------------------------------------------------------------------===//

LogicalResult BmmOp::verify() {
  Shape lhs = shapeOf(getLhs());
  Shape rhs = shapeOf(getRhs());
  if (failed(expectRank(*this, "lhs", getLhs(), 3, /*orMore=*/true)) ||
      failed(expectRank(*this, "rhs", getRhs(), lhs.size())))
    return failure();
  if (failed(verifyCompatibleShape(lhs.drop_back(2), rhs.drop_back(2))))
    return emitOpError() << "batch sizes must agree, but lhs has "
                         << show(lhs.drop_back(2)) << " and rhs has "
                         << show(rhs.drop_back(2));
  return success(
      succeeded(expectContraction(*this, lhs.back(), rhs.end()[-2])) &&
      succeeded(expectShape(*this, "result", getResult(),
                            withLast(lhs, rhs.back()))) &&
      succeeded(expectProductTypes(*this, getLhs(), getTf32())));
}

void BmmOp::inferShapes(ShapeRules &rules) {
  Exprs lhs = rules.sizesOf(getLhs());
  Exprs rhs = rules.sizesOf(getRhs());
  rules.equal(ArrayRef(lhs).drop_back(2), ArrayRef(rhs).drop_back(2),
              "batch sizes");
  rules.equal(lhs.back(), rhs.end()[-2], "contracted sizes");
  rules.define(withLast(lhs, rhs.back()));
}

std::optional<SizeSource> BmmOp::getSizeSource(int64_t dim) {
  return sourceInProduct(getLhs(), getRhs(), dim);
}

OperandRange BmmOp::getFactors() { return getOperands().take_front(2); }

Expr BmmOp::countMultiplyAdds(SizeQuery &sizes) {
  return sizes.elementsOf(getLhs()) * sizes.sizesOf(getResult()).back();
}

RootSpace BmmOp::getSpace(SizeQuery &sizes) {
  return batchedSpace(sizes.sizesOf(getResult()), 1);
}

StreamedOperands BmmOp::describeOperands(SizeQuery &sizes,
                                         const RootSpace &space) {
  StreamedOperands operands = describeLhs(sizes, space, getLhs());
  Exprs index = endingIn(space.results[0].index,
                         {operands.dimK.variable, space.col.variable});
  operands.all.push_back({getRhs(), index, operands.dimK, space.col});
  return operands;
}

//===----------------------------------------------------------------------===//
// matmul
//===----------------------------------------------------------------------===//

LogicalResult MatmulOp::verify() {
  Shape lhs = shapeOf(getLhs());
  Shape rhs = shapeOf(getRhs());
  return success(
      succeeded(expectRank(*this, "lhs", getLhs(), 1, /*orMore=*/true)) &&
      succeeded(expectRank(*this, "rhs", getRhs(), 2)) &&
      succeeded(expectContraction(*this, lhs.back(), rhs[0])) &&
      succeeded(
          expectShape(*this, "result", getResult(), withLast(lhs, rhs[1]))) &&
      succeeded(expectProductTypes(*this, getLhs(), getTf32())));
}

void MatmulOp::inferShapes(ShapeRules &rules) {
  Exprs lhs = rules.sizesOf(getLhs());
  Exprs rhs = rules.sizesOf(getRhs());
  rules.equal(lhs.back(), rhs[0], "contracted sizes");
  rules.define(withLast(lhs, rhs[1]));
}

std::optional<SizeSource> MatmulOp::getSizeSource(int64_t dim) {
  return sourceInProduct(getLhs(), getRhs(), dim);
}

OperandRange MatmulOp::getFactors() { return getOperands().take_front(2); }

Expr MatmulOp::countMultiplyAdds(SizeQuery &sizes) {
  return sizes.elementsOf(getLhs()) * sizes.sizesOf(getResult()).back();
}

RootSpace MatmulOp::getSpace(SizeQuery &sizes) {
  return rowwiseSpace(sizes.sizesOf(getResult()), getType().getRank() - 1);
}

StreamedOperands MatmulOp::describeOperands(SizeQuery &sizes,
                                            const RootSpace &space) {
  StreamedOperands operands = describeLhs(sizes, space, getLhs());
  Exprs index = {operands.dimK.variable, space.col.variable};
  operands.all.push_back({getRhs(), index, operands.dimK, space.col});
  return operands;
}

//===----------------------------------------------------------------------===//
// fp8_rowwise_mm
//===----------------------------------------------------------------------===//

LogicalResult Fp8RowwiseMmOp::verify() {
  Shape lhs = shapeOf(getLhs());
  Shape rhs = shapeOf(getRhs());
  return success(
      succeeded(expectRank(*this, "lhs", getLhs(), 2, /*orMore=*/true)) &&
      succeeded(expectRank(*this, "rhs", getRhs(), 2)) &&
      succeeded(expectContraction(*this, lhs.back(), rhs[1])) &&
      (getRhsScale().getType().getRank() == 2
           ? succeeded(expectBlockScales(*this))
           : succeeded(expectShape(*this, "lhs scale", getLhsScale(),
                                   lhs.drop_back())) &&
                 succeeded(
                     expectShape(*this, "rhs scale", getRhsScale(), rhs[0]))) &&
      (!getBias() ||
       succeeded(expectShape(*this, "bias", getBias(), rhs[0]))) &&
      succeeded(
          expectShape(*this, "result", getResult(), withLast(lhs, rhs[0]))));
}

void Fp8RowwiseMmOp::inferShapes(ShapeRules &rules) {
  Exprs lhs = rules.sizesOf(getLhs());
  Exprs rhs = rules.sizesOf(getRhs());
  rules.equal(lhs.back(), rhs[1], "contracted sizes");
  bool hasBlocks = BlockScales::of(*this).has_value();
  Exprs scale = rules.sizesOf(getLhsScale());
  rules.equal(ArrayRef(lhs).drop_back(), ArrayRef(scale).drop_back(hasBlocks),
              "sizes of lhs and its scale");
  if (!hasBlocks)
    rules.equal(rhs[0], rules.sizesOf(getRhsScale())[0],
                "sizes of rhs and its scale");
  if (getBias())
    rules.equal(rhs[0], rules.sizesOf(getBias())[0], "sizes of rhs and bias");
  rules.define(withLast(lhs, rhs[0]));
}

std::optional<SizeSource> Fp8RowwiseMmOp::getSizeSource(int64_t dim) {
  return dim + 1 < getType().getRank() ? SizeSource{getLhs(), dim}
                                       : SizeSource{getRhs(), 0};
}

OperandRange Fp8RowwiseMmOp::getFactors() {
  return getOperands().take_front(2);
}

Expr Fp8RowwiseMmOp::countMultiplyAdds(SizeQuery &sizes) {
  return sizes.elementsOf(getLhs()) * sizes.sizesOf(getResult()).back();
}

RootSpace Fp8RowwiseMmOp::getSpace(SizeQuery &sizes) {
  return rowwiseSpace(sizes.sizesOf(getResult()), getType().getRank() - 1);
}

/// For a right operand of [N, K].
static StreamedOperands describeLinear(SizeQuery &sizes, const RootSpace &space,
                                       Value lhs, Value rhs) {
  StreamedOperands operands = describeLhs(sizes, space, lhs);
  Exprs index = {space.col.variable, operands.dimK.variable};
  operands.all.push_back({rhs, index, operands.dimK, space.col});
  return operands;
}

StreamedOperands Fp8RowwiseMmOp::describeOperands(SizeQuery &sizes,
                                                  const RootSpace &space) {
  return describeLinear(sizes, space, getLhs(), getRhs());
}

RootSpace MxMmOp::getSpace(SizeQuery &sizes) {
  return rowwiseSpace(sizes.sizesOf(getResult()), 1);
}

/// Its kernels count K in bytes.
StreamedOperands MxMmOp::describeOperands(SizeQuery &sizes,
                                          const RootSpace &space) {
  return describeLinear(sizes, space, getLhs(), getRhs());
}

//===----------------------------------------------------------------------===//
// grouped_mm
//===----------------------------------------------------------------------===//

LogicalResult GroupedMmOp::verify() {
  Shape lhs = shapeOf(getLhs());
  Shape rhs = shapeOf(getRhs());
  if (failed(expectRank(*this, "lhs", getLhs(), 2)) ||
      failed(expectRank(*this, "rhs", getRhs(), 3)) ||
      failed(expectShape(*this, "ends", getEnds(), rhs[0])) ||
      failed(expectContraction(*this, lhs[1], rhs[1])) ||
      failed(expectShape(*this, "result", getResult(), {lhs[0], rhs[2]})))
    return failure();
  if (getNumOperands() == 4)
    return emitOpError() << "needs both scales or neither";
  if (getLhs().getType().getElementType().isInteger() &&
      (getLhsScale() || !getType().getElementType().isInteger(32)))
    return emitOpError()
           << "needs a result of i32 and no scales for operands of i8";
  if (getLhsScale() &&
      (getRhsScale().getType().getRank() == 3
           ? failed(expectBlockScales(*this))
           : failed(expectShape(*this, "lhs scale", getLhsScale(), lhs[0])) ||
                 failed(expectShape(*this, "rhs scale", getRhsScale(),
                                    {rhs[0], rhs[2]}))))
    return failure();
  return expectProductTypes(*this, getLhs(), getTf32());
}

void GroupedMmOp::inferShapes(ShapeRules &rules) {
  Exprs lhs = rules.sizesOf(getLhs());
  Exprs rhs = rules.sizesOf(getRhs());
  rules.equal(rhs[0], rules.sizesOf(getEnds())[0], "numbers of groups");
  rules.equal(lhs[1], rhs[1], "contracted sizes");
  if (getLhsScale()) {
    rules.equal(lhs[0], rules.sizesOf(getLhsScale())[0],
                "sizes of lhs and its scale");
    Exprs scale = rules.sizesOf(getRhsScale());
    size_t known = BlockScales::of(*this) ? 1 : 2;
    rules.equal(ArrayRef<Expr>({rhs[0], rhs[2]}).take_front(known),
                ArrayRef(scale).take_front(known),
                "sizes of rhs and its scale");
  }
  rules.define({lhs[0], rhs[2]});
}

std::optional<SizeSource> GroupedMmOp::getSizeSource(int64_t dim) {
  return sourceInProduct(getLhs(), getRhs(), dim);
}

OperandRange GroupedMmOp::getFactors() { return getOperands().take_front(2); }

/// The rows after the last end count too.
Expr GroupedMmOp::countMultiplyAdds(SizeQuery &sizes) {
  return sizes.elementsOf(getLhs()) * sizes.sizesOf(getResult()).back();
}

RootSpace GroupedMmOp::getSpace(SizeQuery &sizes) {
  RootSpace space = rowwiseSpace(sizes.sizesOf(getResult()), 1);
  space.group.emplace("group", sizes.sizeOf(getRhs(), 0));
  return space;
}

StreamedOperands GroupedMmOp::describeOperands(SizeQuery &sizes,
                                               const RootSpace &space) {
  StreamedOperands operands = describeLhs(sizes, space, getLhs());
  Exprs index = {space.group->variable, operands.dimK.variable,
                 space.col.variable};
  operands.all.push_back({getRhs(), index, operands.dimK, space.col});
  return operands;
}

//===----------------------------------------------------------------------===//
// addmm_bsr
//===----------------------------------------------------------------------===//

LogicalResult AddmmBsrOp::verify() {
  if (failed(expectRank(*this, "crow", getCrow(), 1)) ||
      failed(expectRank(*this, "col", getCol(), 1)) ||
      failed(expectRank(*this, "values", getValues(), 3)) ||
      failed(expectRank(*this, "dense", getDense(), 2)))
    return failure();
  Shape values = shapeOf(getValues());
  Shape dense = shapeOf(getDense());
  int64_t crow = shapeOf(getCrow())[0];
  if (differ(shapeOf(getCol())[0], values[0]))
    return emitOpError() << "col has " << shapeOf(getCol())[0]
                         << " indices, but values has " << values[0]
                         << " blocks";
  if (values[1] == 0 || values[2] == 0)
    return emitOpError() << "blocks must not be empty, but are "
                         << show(values.drop_front());
  if (isStatic(values[2]) && isStatic(dense[0]) && dense[0] % values[2] != 0)
    return emitOpError() << "the block width " << values[2]
                         << " must divide the " << dense[0] << " rows of dense";
  if (crow == 0)
    return emitOpError() << "crow must have at least one element, but has 0";
  int64_t rows = isStatic(crow) && isStatic(values[1]) ? (crow - 1) * values[1]
                                                       : ShapedType::kDynamic;
  return success(
      succeeded(expectShape(*this, "result", getResult(), {rows, dense[1]})) &&
      succeeded(
          expectBroadcast(*this, "input", getInput(), shapeOf(getResult()))) &&
      succeeded(expectProductTypes(*this, getValues(), getTf32())));
}

void AddmmBsrOp::inferShapes(ShapeRules &rules) {
  Expr crow = rules.sizesOf(getCrow())[0];
  Exprs values = rules.sizesOf(getValues());
  Exprs dense = rules.sizesOf(getDense());
  rules.atMost(rules.constant(1), crow, "needs at least one element in crow");
  rules.equal(values[0], rules.sizesOf(getCol())[0],
              "lengths of values and col");
  rules.atMost(rules.constant(1), values[1] * values[2],
               "blocks must not be empty");
  rules.divides(values[2], dense[0],
                "the block width {0} must divide the {1} rows of dense");
  rules.define({(crow - 1) * values[1], dense[1]});
  rules.broadcasts(getInput(), rules.sizesOf(getResult()),
                   "sizes of input and result");
}

std::optional<SizeSource> AddmmBsrOp::getSizeSource(int64_t dim) {
  return dim == 1 ? std::optional(SizeSource{getDense(), 1}) : std::nullopt;
}

OperandRange AddmmBsrOp::getFactors() { return getOperands().take_back(2); }

Expr AddmmBsrOp::countMultiplyAdds(SizeQuery &sizes) {
  return sizes.elementsOf(getValues()) * sizes.sizesOf(getResult()).back();
}

/// Each block row is a batch.
RootSpace AddmmBsrOp::getSpace(SizeQuery &sizes) {
  RootSpace space(sizes.context(), sizes.sizeOf(getCrow(), 0) - 1,
                  sizes.sizeOf(getValues(), 1),
                  sizes.sizesOf(getResult()).back());
  space.results = {
      {{space.batch.variable * space.row.extent + space.row.variable,
        space.col.variable}}};
  return space;
}

/// Each step looks up a stored block, and then its block column.
StreamedOperands AddmmBsrOp::describeOperands(SizeQuery &sizes,
                                              const RootSpace &space) {
  Exprs values = sizes.sizesOf(getValues());
  Dimension entry("entry", values[0]);
  Dimension blockCol("block_col",
                     floorDiv(sizes.sizeOf(getDense(), 0), values[2]));
  Dimension dimK("k", values[2]);
  StreamedOperand lhs = {getValues(),
                         {entry.variable, space.row.variable, dimK.variable},
                         space.row,
                         dimK,
                         /*axisOfK=*/1};
  StreamedOperand rhs = {
      getDense(),
      {blockCol.variable * dimK.extent + dimK.variable, space.col.variable},
      dimK,
      space.col};
  return {{lhs, rhs}, dimK, {entry, blockCol}};
}
