// The ops that join tensors, index into them, or make them from indices.

#include "OpSupport.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::ops;

LogicalResult ConcatOp::verify() {
  int64_t dim = getDimAttr().getInt();
  if (failed(expectDim(*this, dim, getResult())))
    return failure();
  SmallVector<int64_t> expected(shapeOf(getResult()));
  expected[dim] = ShapedType::kDynamic;
  std::optional<int64_t> total = 0;
  for (Value input : getInputs()) {
    if (failed(expectShape(*this, "each input", input, expected)))
      return failure();
    int64_t size = shapeOf(input)[dim];
    total =
        total && isStatic(size) ? llvm::checkedAdd(*total, size) : std::nullopt;
  }
  expected[dim] = total.value_or(ShapedType::kDynamic);
  return expectShape(*this, "result", getResult(), expected);
}

void ConcatOp::inferShapes(ShapeRules &rules) { rules.defineJoined(getDim()); }

/// What gather and scatter share: `indices` address `dims` of `table`, for each
/// element of `entries`.
static LogicalResult verifyIndices(Operation *op, Value table, Shape dims,
                                   ValueRange indices, StringRef name,
                                   Value entries) {
  if (dims.size() != indices.size())
    return op->emitOpError() << "has " << indices.size()
                             << " indices for the dimensions " << show(dims);
  SmallVector<int64_t> expected(shapeOf(table));
  for (int64_t dim : dims) {
    if (failed(expectDim(op, dim, table)))
      return failure();
    if (llvm::count(dims, dim) > 1)
      return op->emitOpError() << "names dimension " << dim << " twice";
    expected[dim] = ShapedType::kDynamic;
  }
  if (failed(expectShape(op, name, entries, expected)))
    return failure();
  for (Value index : indices)
    if (failed(expectRank(op, "an index", index, expected.size())) ||
        failed(expectBroadcast(op, "an index", index, shapeOf(entries))))
      return failure();
  return success();
}

LogicalResult GatherOp::verify() {
  if (failed(verifyIndices(*this, getSource(), getDims(), getIndices(),
                           "result", getResult())))
    return failure();
  SmallVector<int64_t> expected(shapeOf(getResult()));
  for (int64_t dim : getDims())
    if (llvm::all_of(getIndices(),
                     [&](Value index) { return shapeOf(index)[dim] == 1; }))
      expected[dim] = 1;
  return expectShape(*this, "result", getResult(), expected);
}

void GatherOp::inferShapes(ShapeRules &rules) {
  Exprs shape = rules.sizesOf(getSource());
  for (int64_t dim : getDims()) {
    shape[dim] = rules.constant(1);
    for (Value index : getIndices())
      if (tensorType(index).getDimSize(dim) != 1)
        shape[dim] = rules.sizesOf(index)[dim];
  }
  for (Value index : getIndices())
    rules.broadcasts(index, shape, "sizes of an index and the result");
  rules.define(shape);
}

LogicalResult ScatterOp::verify() {
  Shape dest = shapeOf(getDest());
  if (failed(verifyIndices(*this, getDest(), getDims(), getIndices(), "updates",
                           getUpdates())) ||
      failed(expectShape(*this, "result", getResult(), dest)))
    return failure();
  if (getMask() && (failed(expectRank(*this, "mask", getMask(), dest.size())) ||
                    failed(expectBroadcast(*this, "mask", getMask(),
                                           shapeOf(getUpdates())))))
    return failure();
  Type element = getType().getElementType();
  if (getAccumulate() &&
      (getMask() || element.isInteger(1) || isFp8(element) || element.isF64()))
    return emitOpError() << "cannot accumulate " << element
                         << (getMask() ? " under a mask" : "");
  if (getMaximum() &&
      (getAccumulate() || !(element.isInteger(32) || element.isInteger(64))))
    return emitOpError()
           << "takes a maximum only of i32 or i64, and not with accumulate";
  return success();
}

void ScatterOp::inferShapes(ShapeRules &rules) {
  Exprs dest = rules.sizesOf(getDest());
  Exprs updates = rules.sizesOf(getUpdates());
  for (int64_t dim : llvm::seq(std::ssize(dest)))
    if (!llvm::is_contained(getDims(), dim))
      rules.equal(dest[dim], updates[dim], "sizes of dest and updates");
  for (Value index : getOperands().drop_front(2))
    rules.broadcasts(index, updates, "sizes of an index or mask and updates");
  rules.define(dest);
}

LogicalResult BucketOp::verify() {
  return success(succeeded(expectRank(*this, "indices", getIndices(), 1)) &&
                 succeeded(expectRank(*this, "result", getResult(), 1)));
}

void BucketOp::inferShapes(ShapeRules &rules) {
  Expr buckets = rules.sizes.valueOf(getBuckets());
  rules.atMost(rules.constant(0), buckets, "has {1} buckets");
  rules.define({buckets * 2 + rules.sizesOf(getIndices())[0]});
}

RootSpace BucketOp::getSpace(SizeQuery &sizes) {
  return rowwiseSpace(sizes.sizesOf(getResult()), 0);
}

LogicalResult SegmentSumOp::verify() {
  if (failed(expectDim(*this, getDimAttr().getInt(), getInput())) ||
      failed(expectRank(*this, "table", getTable(), 1)) ||
      failed(expectSizes(*this, getSizes())))
    return failure();
  SmallVector<int64_t> expected(shapeOf(getInput()));
  expected[getDim()] = ShapedType::kDynamic;
  return expectShape(*this, "result", getResult(), expected);
}

void SegmentSumOp::inferShapes(ShapeRules &rules) {
  Exprs shape = rules.defineFrom(getSizes());
  Exprs input = rules.sizesOf(getInput());
  Expr entries = std::exchange(input[getDim()], shape[getDim()]);
  rules.equal(input, shape, "sizes of input and result");
  rules.equal(rules.sizesOf(getTable())[0], shape[getDim()] * 2 + entries,
              "sizes of the table and of its buckets and entries");
}

/// Each element of the result is a row.
RootSpace SegmentSumOp::getSpace(SizeQuery &sizes) {
  Exprs shape = sizes.sizesOf(getResult());
  RootSpace space(sizes.context(), {}, shape, {});
  space.results = {{delinearize(space.row.variable, shape), /*perRow=*/true}};
  return space;
}

LogicalResult IotaOp::verify() {
  return success(
      succeeded(expectSizes(*this, getSizes())) &&
      succeeded(expectDim(*this, getDimAttr().getInt(), getResult())));
}

void IotaOp::inferShapes(ShapeRules &rules) { rules.defineFrom(getSizes()); }
