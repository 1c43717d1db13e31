// Attention, and the mask that its decomposition adds.

#include "OpSupport.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::ops;

/// The query's shape, where packed sequences count as its batch.
static SmallVector<int64_t> unpackedShape(SdpaOp op) {
  SmallVector<int64_t> query(shapeOf(op.getQuery()));
  if (op.getEnds())
    query[0] = shapeOf(op.getEnds())[0];
  return query;
}

static LogicalResult verifyEnds(SdpaOp op) {
  if (failed(expectRank(op, "ends", op.getEnds(), 1)))
    return failure();
  Shape query = shapeOf(op.getQuery());
  if (query.size() != 4 || query[0] != 1)
    return op.emitOpError()
           << "with ends, query must be [1, Hq, T, D], but is " << show(query);
  if (op.getNanMaskedRows())
    return op.emitOpError() << "cannot have both ends and nan_masked_rows";
  return success();
}

static LogicalResult verifyKeyOrValue(SdpaOp op, StringRef name, Value tensor) {
  SmallVector<int64_t> unpacked = unpackedShape(op);
  Shape query = unpacked;
  if (failed(expectRank(op, name, tensor, query.size())))
    return failure();
  Shape shape = shapeOf(tensor);
  for (auto [size, expected] : llvm::zip(shape.drop_back(3), query))
    if (size != 1 && differ(size, expected))
      return op.emitOpError()
             << "leading sizes of " << name << " must be 1 or those of query, "
             << show(query.drop_back(3)) << ", but are "
             << show(shape.drop_back(3));
  int64_t heads = shape.end()[-3];
  int64_t queryHeads = query.end()[-3];
  if (isStatic(heads) && isStatic(queryHeads) &&
      (heads == 0 ? queryHeads : queryHeads % heads) != 0)
    return op.emitOpError() << "the " << heads << " heads of " << name
                            << " must divide those of query " << show(query);
  return success();
}

static bool computesAnElement(Operation &op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op.getDialect()) &&
         (isa<arith::ConstantOp>(op) || op.hasTrait<OpTrait::Elementwise>()) &&
         op.getNumResults() == 1 && isElementType(op.getResult(0).getType());
}

static LogicalResult verifyScore(SdpaOp op, Shape scores) {
  if (op.getScore().empty() && op.getScoreInputs().empty())
    return success();
  Type f32 = Float32Type::get(op.getContext());
  SmallVector<Type> elements = {f32};
  for (Value input : op.getScoreInputs()) {
    if (failed(expectBroadcast(op, "score input", input, scores)))
      return failure();
    elements.push_back(getElementTypeOrSelf(input));
  }
  Block *body = op.getScore().empty() ? nullptr : &op.getScore().front();
  if (!body || !llvm::equal(body->getArgumentTypes(), elements) ||
      body->empty() || !isa<YieldOp>(body->back()) ||
      !llvm::equal(body->back().getOperandTypes(), ArrayRef(f32)))
    return op.emitOpError()
           << "score must take " << elements << " and yield " << f32;
  for (Operation &inner : body->without_terminator())
    if (!computesAnElement(inner))
      return inner.emitOpError() << "cannot be part of a score, which holds "
                                    "only arith and math ops on elements";
  return success();
}

LogicalResult SdpaOp::verify() {
  if (failed(expectRank(*this, "query", getQuery(), 3, /*orMore=*/true)) ||
      (getEnds() && failed(verifyEnds(*this))) ||
      failed(verifyKeyOrValue(*this, "key", getKey())) ||
      failed(verifyKeyOrValue(*this, "value", getValue())))
    return failure();
  Shape query = shapeOf(getQuery());
  Shape key = shapeOf(getKey());
  Shape value = shapeOf(getValue());
  if (differ(query.back(), key.back()))
    return emitOpError() << "head sizes must agree, but query has "
                         << query.back() << " and key has " << key.back();
  if (differ(key.end()[-2], value.end()[-2]))
    return emitOpError() << "lengths must agree, but key has " << key.end()[-2]
                         << " rows and value has " << value.end()[-2];
  SmallVector<int64_t> scores = withLast(query, key.end()[-2]);
  if ((getMask() &&
       failed(expectBroadcast(*this, "mask", getMask(), scores))) ||
      (getLengths() &&
       failed(expectBroadcast(*this, "lengths", getLengths(),
                              Shape(unpackedShape(*this)).drop_back(3)))) ||
      failed(verifyScore(*this, scores)))
    return failure();
  if (!getCausal() && (getOffset() || getFromEnd() || getWindow()))
    return emitOpError() << "offset, from_end and window need causal";
  if (getNanMaskedRows() && getZeroNanRows())
    return emitOpError()
           << "cannot have both nan_masked_rows and zero_nan_rows";
  if (failed(expectShape(*this, "result", getResult(),
                         withLast(query, getLogSumExp() ? 1 : value.back()))))
    return failure();
  if (Type element = getType().getElementType();
      getLogSumExp() && !element.isF32())
    return emitOpError() << "log_sum_exp gives f32, but the result has "
                         << element;
  return expectProductTypes(*this, getQuery(), getTf32());
}

void SdpaOp::inferShapes(ShapeRules &rules) {
  Exprs query = rules.sizesOf(getQuery());
  Exprs key = rules.sizesOf(getKey());
  Exprs value = rules.sizesOf(getValue());
  size_t heads = query.size() - 3;
  Exprs batch = getEnds() ? rules.sizesOf(getEnds())
                          : Exprs(ArrayRef(query).take_front(heads));
  for (Value cache : {getKey(), getValue()}) {
    Exprs shape = rules.sizesOf(cache);
    for (size_t dim = 0; dim < heads; ++dim)
      if (tensorType(cache).getDimSize(dim) != 1)
        rules.equal(shape[dim], batch[dim], "leading sizes");
    rules.atMost(min(query[heads], rules.constant(1)), shape[heads],
                 "needs a key and a value head");
    // With no heads at all, the check must not divide by 0.
    if (shape[heads] != query[heads])
      rules.divides(
          max(shape[heads], rules.constant(1)), query[heads],
          "has {0} key or value heads, which must divide the {1} of query");
  }
  rules.equal(query.back(), key.back(), "head sizes of query and key");
  rules.equal(key[heads + 1], value[heads + 1], "lengths of key and value");
  if (getMask())
    rules.broadcasts(getMask(), withLast(query, key[heads + 1]),
                     "sizes of the mask and the scores");
  for (Value input : getScoreInputs())
    rules.broadcasts(input, withLast(query, key[heads + 1]),
                     "sizes of a score input and the scores");
  if (getLengths())
    rules.broadcasts(getLengths(), batch, "sizes of lengths and the batch");
  rules.define(
      withLast(query, getLogSumExp() ? rules.constant(1) : value.back()));
}

std::optional<SizeSource> SdpaOp::getSizeSource(int64_t dim) {
  if (getLogSumExp() && dim > getQueryDim())
    return std::nullopt;
  return sourceInProduct(getQuery(), getValue(), dim);
}

Value SdpaOp::applyScore(ValueRange arguments,
                         function_ref<Value(Operation *, ValueRange)> apply) {
  if (getScore().empty())
    return arguments.front();
  Block &body = getScore().front();
  IRMapping values;
  values.map(body.getArguments(), arguments);
  auto operandsOf = [&](Operation &op) {
    return llvm::map_to_vector(op.getOperands(), [&](Value operand) {
      return values.lookup(operand);
    });
  };
  for (Operation &op : body.without_terminator())
    values.map(op.getResult(0), apply(&op, operandsOf(op)));
  return operandsOf(body.back()).front();
}

OperandRange SdpaOp::getFactors() { return getOperands().take_front(3); }

/// Masks, causality and GQA do not reduce the count.
Expr SdpaOp::countMultiplyAdds(SizeQuery &sizes) {
  Expr keys = sizes.sizesOf(getKey()).end()[-2];
  Expr scores = sizes.elementsOf(getQuery()) * keys;
  return getLogSumExp() ? scores
                        : scores + sizes.elementsOf(getResult()) * keys;
}

/// How many query heads share a tile. With few queries, GQA packs the heads
/// that share a KV head into one tile, so that keys and values are read once.
/// Any packed sequence may have few queries.
static int64_t headsPerTile(SizeQuery &sizes, SdpaOp sdpa) {
  auto headsOf = [&](Value tensor) { return sizes.sizesOf(tensor).end()[-3]; };
  constexpr int64_t kFewQueries = 16;
  Expr queries = sizes.sizesOf(sdpa.getQuery()).end()[-2];
  if ((queries.range().upper > kFewQueries && !sdpa.getEnds()) ||
      headsOf(sdpa.getKey()) != headsOf(sdpa.getValue()))
    return 1;
  Expr group = floorDiv(headsOf(sdpa.getQuery()), headsOf(sdpa.getKey()));
  return std::max<int64_t>(group.asConstant().value_or(1), 1);
}

/// The heads of a query are neighbours, so each sequence is a range of rows.
static RootSpace packedSpace(const Exprs &shape, int64_t heads,
                             Expr sequences) {
  ExprContext &context = sequences.context();
  Exprs rows = {shape[2], context.constant(heads)};
  RootSpace space(context, floorDiv(shape[1], rows[1]), rows, shape[3]);
  Exprs within = delinearize(space.row.variable, rows);
  space.results = {
      {{context.constant(0), space.batch.variable * heads + within[1],
        within[0], space.col.variable}}};
  space.group.emplace("sequence", sequences);
  space.rowsPerEnd = heads;
  return space;
}

RootSpace SdpaOp::getSpace(SizeQuery &sizes) {
  Exprs shape =
      withLast(sizes.sizesOf(getResult()), sizes.sizesOf(getValue()).back());
  int64_t heads = headsPerTile(sizes, *this);
  if (getLogSumExp())
    shape.back() = max(shape.back(), sizes.context().constant(1));
  RootSpace space = getEnds()
                        ? packedSpace(shape, heads, sizes.sizeOf(getEnds(), 0))
                        : batchedSpace(shape, heads);
  if (getLogSumExp()) {
    space.results[0].index.back() = sizes.context().constant(0);
    space.results[0].perRow = true;
  }
  return space;
}

StreamedOperands SdpaOp::describeOperands(SizeQuery &sizes,
                                          const RootSpace &space) {
  StreamedOperands operands = describeLhs(sizes, space, getQuery());
  Dimension keys("key", sizes.sizesOf(getKey()).end()[-2]);
  auto cacheIndex = [&](Value cache, Expr last) {
    Exprs index = endingIn(space.results[0].index, {keys.variable, last});
    Expr group = floorDiv(sizes.sizesOf(getQuery()).end()[-3],
                          sizes.sizesOf(cache).end()[-3]);
    // All rows of a tile share their key and value head.
    Expr head = index.end()[-3].substitute([&](const Atom &symbol) {
      return symbol.self == space.row.variable ? sizes.context().constant(0)
                                               : Expr();
    });
    index.end()[-3] = floorDiv(head, group);
    if (space.group)
      index[0] = space.group->variable;
    return broadcastIndex(cache, index);
  };
  operands.all.push_back({getKey(),
                          cacheIndex(getKey(), operands.dimK.variable),
                          operands.dimK, keys});
  operands.all.push_back({getValue(),
                          cacheIndex(getValue(), space.col.variable), keys,
                          space.col});
  return operands;
}

//===----------------------------------------------------------------------===//
// additive_mask
//===----------------------------------------------------------------------===//

LogicalResult AdditiveMaskOp::verify() {
  return success(
      succeeded(expectSizes(*this, getSizes())) &&
      (!getMask() || succeeded(expectBroadcast(*this, "mask", getMask(),
                                               shapeOf(getResult())))) &&
      (!getCausal() || succeeded(expectRank(*this, "a causal mask", getResult(),
                                            2, /*orMore=*/true))));
}

void AdditiveMaskOp::inferShapes(ShapeRules &rules) {
  Exprs shape = rules.defineFrom(getSizes());
  if (getMask())
    rules.broadcasts(getMask(), shape, "sizes of mask and result");
}
