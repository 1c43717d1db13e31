// Sorts, searches, random bits and sampling.

#include "OpSupport.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::ops;

/// A position must fit beside a 32-bit element and its sign in a key.
static constexpr int64_t kMostPositions = std::numeric_limits<int32_t>::max();

/// Checks that `result` is `input`, at most cut short along `dim`.
static LogicalResult expectPrefix(Operation *op, StringRef name, Value result,
                                  Value input, int64_t dim) {
  SmallVector<int64_t> shape(shapeOf(input));
  int64_t length = std::exchange(shape[dim], ShapedType::kDynamic);
  if (failed(expectShape(op, name, result, shape)))
    return failure();
  if (int64_t count = shapeOf(result)[dim]; isStatic(length) && count > length)
    return op->emitOpError()
           << "cannot take " << count << " of " << length << " elements";
  return success();
}

static void limitCount(ShapeRules &rules, Expr count, Expr length) {
  rules.atMost(rules.constant(0), count, "cannot take {1} elements");
  rules.atMost(count, length, "cannot take {0} of {1} elements");
}

//===----------------------------------------------------------------------===//
// sort
//===----------------------------------------------------------------------===//

LogicalResult SortOp::verify() {
  int64_t dim = getDimAttr().getInt();
  if (failed(expectDim(*this, dim, getInput())) ||
      failed(expectPrefix(*this, "values", getValues(), getInput(), dim)))
    return failure();
  if (shapeOf(getInput())[dim] > kMostPositions)
    return emitOpError() << "sorts at most " << kMostPositions
                         << " elements, but has " << shapeOf(getInput())[dim];
  if (shapeOf(getIndices()) != shapeOf(getValues()))
    return emitOpError() << "indices must have shape "
                         << show(shapeOf(getValues())) << ", but has "
                         << show(shapeOf(getIndices()));
  if (getCount() && isStatic(shapeOf(getValues())[dim]))
    return emitOpError() << "takes no count, because its results have the "
                            "static length "
                         << shapeOf(getValues())[dim];
  return success();
}

void SortOp::inferShapes(ShapeRules &rules) {
  Exprs shape = rules.sizesOf(getInput());
  Expr length = shape[getDim()];
  rules.atMost(length, rules.constant(kMostPositions),
               "sorts at most {1} elements, but has {0}");
  if (int64_t count = shapeOf(getValues())[getDim()]; isStatic(count))
    shape[getDim()] = rules.constant(count);
  else if (getCount())
    shape[getDim()] = rules.sizes.valueOf(getCount());
  limitCount(rules, shape[getDim()], length);
  rules.define(shape);
  rules.define(shape, /*resultNumber=*/1);
}

//===----------------------------------------------------------------------===//
// sort_keys and count_sort
//===----------------------------------------------------------------------===//

LogicalResult SortKeysOp::verify() {
  if (failed(expectRank(*this, "keys", getKeys(), 1, /*orMore=*/true)) ||
      failed(expectPrefix(*this, "result", getResult(), getKeys(),
                          getKeys().getType().getRank() - 1)))
    return failure();
  uint64_t longest = getRun() == 1 ? kLongestNetwork : kMostPositions + 1;
  if (!llvm::isPowerOf2_64(getRun()) || !llvm::isPowerOf2_64(getSpan()) ||
      getRun() > getSpan() || getSpan() > longest)
    return emitOpError() << "needs powers of two with run <= span <= "
                         << longest << ", but has " << getRunAttr().getInt()
                         << " and " << getSpanAttr().getInt();
  return success();
}

void SortKeysOp::inferShapes(ShapeRules &rules) {
  Exprs keys = rules.sizesOf(getKeys());
  Expr count = rules.sizes.valueOf(getCount());
  limitCount(rules, count, keys.back());
  rules.define(withLast(keys, count));
}

RootSpace SortKeysOp::getSpace(SizeQuery &sizes) {
  return rowwiseSpace(sizes.sizesOf(getResult()), getType().getRank() - 1);
}

LogicalResult CountSortOp::verify() {
  if (failed(expectRank(*this, "keys", getKeys(), 1)) ||
      failed(expectShape(*this, "order", getOrder(), shapeOf(getKeys()))) ||
      failed(expectShape(*this, "ranks", getRanks(), shapeOf(getKeys()))) ||
      failed(expectRank(*this, "ends", getEnds(), 1)))
    return failure();
  if (!getEnds().getType().hasStaticShape())
    return emitOpError() << "ends must have a static size";
  return success();
}

void CountSortOp::inferShapes(ShapeRules &rules) {
  Exprs keys = rules.sizesOf(getKeys());
  rules.atMost(keys[0], rules.constant(kMostPositions),
               "sorts at most {1} elements, but has {0}");
  rules.define(keys);
  rules.define(keys, /*resultNumber=*/1);
  rules.define({rules.constant(shapeOf(getEnds())[0])}, /*resultNumber=*/2);
}

/// Each value of a key is a batch.
RootSpace CountSortOp::getSpace(SizeQuery &sizes) {
  RootSpace space(sizes.context(), sizes.sizesOf(getEnds()), {},
                  sizes.sizesOf(getKeys()));
  TensorPlacement entry = {{space.col.variable}};
  space.results = {entry, entry, {{space.batch.variable}}};
  return space;
}

//===----------------------------------------------------------------------===//
// search
//===----------------------------------------------------------------------===//

LogicalResult SearchOp::verify() {
  if (failed(expectRank(*this, "sorted", getSorted(), 1, /*orMore=*/true)) ||
      failed(expectRank(*this, "values", getValues(), 1, /*orMore=*/true)))
    return failure();
  return success(
      succeeded(expectBroadcast(
          *this, "sorted", getSorted(),
          withLast(shapeOf(getValues()), shapeOf(getSorted()).back()))) &&
      succeeded(
          expectShape(*this, "result", getResult(), shapeOf(getValues()))));
}

void SearchOp::inferShapes(ShapeRules &rules) {
  Exprs values = rules.sizesOf(getValues());
  rules.broadcasts(getSorted(),
                   withLast(values, rules.sizesOf(getSorted()).back()),
                   "leading sizes of sorted and values");
  rules.define(values);
}

std::optional<SizeSource> SearchOp::getSizeSource(int64_t dim) {
  return SizeSource{getValues(), dim};
}

RootSpace SearchOp::getSpace(SizeQuery &sizes) {
  return rowwiseSpace(sizes.sizesOf(getResult()), getType().getRank() - 1);
}

//===----------------------------------------------------------------------===//
// random and sample
//===----------------------------------------------------------------------===//

LogicalResult RandomOp::verify() {
  Shape seed = shapeOf(getSeed());
  return success(succeeded(expectShape(*this, "counter", getCounter(), seed)) &&
                 succeeded(expectShape(*this, "result", getResult(), seed)));
}

void RandomOp::inferShapes(ShapeRules &rules) {
  rules.equal(rules.sizesOf(getSeed()), rules.sizesOf(getCounter()),
              "sizes of seed and counter");
  rules.define(rules.sizesOf(getSeed()));
}

std::optional<SizeSource> RandomOp::getSizeSource(int64_t dim) {
  return SizeSource{getSeed(), dim};
}

LogicalResult SampleOp::verify() {
  if (failed(expectRank(*this, "logits", getLogits(), 2)))
    return failure();
  int64_t rows = shapeOf(getLogits())[0], tokens = shapeOf(getLogits())[1];
  if (tokens == 0 || tokens > kMostPositions)
    return emitOpError() << "needs 1 to " << kMostPositions
                         << " tokens, but has " << tokens;
  return success(
      succeeded(expectShape(*this, "temperature", getTemperature(), rows)) &&
      succeeded(expectShape(*this, "top-k", getTopK(), rows)) &&
      succeeded(expectShape(*this, "top-p", getTopP(), rows)) &&
      succeeded(expectShape(*this, "seed", getSeed(), rows)) &&
      (!getShortlist() ||
       succeeded(expectShape(*this, "shortlist", getShortlist(),
                             {rows, ShapedType::kDynamic}))) &&
      succeeded(expectShape(*this, "result", getResult(), rows)));
}

void SampleOp::inferShapes(ShapeRules &rules) {
  Exprs logits = rules.sizesOf(getLogits());
  rules.atMost(rules.constant(1), logits[1], "needs at least one token");
  rules.atMost(logits[1], rules.constant(kMostPositions),
               "takes at most {1} tokens, but has {0}");
  for (Value setting : getOperands().drop_front())
    rules.equal(logits[0], rules.sizesOf(setting)[0], "numbers of rows");
  if (getShortlist())
    rules.equal(
        rules.sizesOf(getShortlist())[1],
        min(ceilDiv(logits[1], kGroupSize), rules.constant(kListedGroups)),
        "lengths of the shortlist");
  rules.define({logits[0]});
}

std::optional<SizeSource> SampleOp::getSizeSource(int64_t) {
  return SizeSource{getLogits(), 0};
}

RootSpace SampleOp::getSpace(SizeQuery &sizes) {
  RootSpace space(sizes.context(), {}, sizes.sizesOf(getResult()), {});
  space.results = {{{space.row.variable}, /*perRow=*/true}};
  return space;
}
