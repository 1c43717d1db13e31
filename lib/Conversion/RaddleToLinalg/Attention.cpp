// Only the reference lowers attention as a whole.

#include "Lowerings.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>
#include <limits>

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::scalars;
using namespace raddle::to_linalg;

template <>
Value to_linalg::lower(LinalgBuilder &b, AdditiveMaskOp op, Sizes sizes) {
  SmallVector<Access> inputs;
  if (op.getMask())
    inputs.push_back(b.broadcast(op.getMask(), sizes.size()));
  Type f32 = b.getF32Type();
  return b.map(sizes, f32, inputs, [&](ValueRange mask) -> Value {
    Value hidden = buildFloat(b, -INFINITY, f32);
    Value term = buildFloat(b, 0, f32);
    if (!mask.empty())
      term = mask[0].getType().isInteger(1)
                 ? SelectOp::create(b, mask[0], term, hidden)
                 : convert(b, mask[0], f32);
    if (!op.getCausal())
      return term;
    Value query = b.loopIndex(sizes.size() - 2);
    Value key = b.loopIndex(sizes.size() - 1);
    Value sees = CmpIOp::create(b, CmpIPredicate::ule, key, query);
    return SelectOp::create(b, sees, term, hidden);
  });
}

/// Keys or values, repeated to the leading sizes and heads of the query.
static Value buildRepeated(LinalgBuilder &b, Value cache, Sizes batch) {
  MixedSizes own = buildSizes(b, cache);
  if (llvm::equal(batch, ArrayRef(own).drop_back(2)))
    return cache;
  MixedSizes sizes = own;
  llvm::copy(batch, sizes.begin());
  return b.gather(sizes, cache, [&](Values &indices) {
    // A leading size of 1 is one group, just as a single head is.
    for (auto [index, all, groups] : llvm::zip(indices, batch, own)) {
      Value wanted = b.indexValue(all);
      Value group = b.createOrFold<DivUIOp>(wanted, b.indexValue(groups));
      index = b.createOrFold<DivUIOp>(index, group);
    }
  });
}

static Value buildScale(LinalgBuilder &b, SdpaOp op) {
  if (op.getScale())
    return ConstantOp::create(b, op.getScaleAttr());
  // With a head size of 0 the scores are 0, and not 0 times infinity.
  Value size = b.indexAsFloat(b.indexValue(buildSizes(b, op.getQuery()).back()),
                              b.getF64Type());
  size = b.createOrFold<MaximumFOp>(size, buildFloat(b, 1, b.getF64Type()));
  Value root = b.createOrFold<math::SqrtOp>(size);
  return b.createOrFold<DivFOp>(buildFloat(b, 1, b.getF64Type()), root);
}

/// The number of keys of each sequence, as indices, each checked.
static Value buildLengths(LinalgBuilder &b, Value lengths, Value keys) {
  MixedSizes sizes = buildSizes(b, lengths);
  Value wide =
      b.map(sizes, b.getIndexType(), b.leading(lengths),
            [&](ValueRange elements) -> Value {
              return IndexCastOp::create(b, b.getIndexType(), elements[0]);
            });
  Values index;
  OpBuilder::InsertionGuard guard(b);
  for (OpFoldResult size : sizes) {
    Value zero = ConstantIndexOp::create(b, 0);
    Value end = b.indexValue(size);
    auto loop = scf::ForOp::create(b, zero, end, ConstantIndexOp::create(b, 1));
    index.push_back(loop.getInductionVar());
    b.setInsertionPointToStart(loop.getBody());
  }
  Value length = tensor::ExtractOp::create(b, wide, index);
  b.check(b, CmpIOp::create(b, CmpIPredicate::ule, length, keys),
          "'raddle.sdpa' op has a length that is out of range: it is {0}, but "
          "there are {1} keys",
          {length, keys});
  return wide;
}

/// Within `rank` loops over the scores, whether the current key exists and the
/// causal rule lets the current query see it.
static Value buildSees(LinalgBuilder &b, SdpaOp op, Value length, Value queries,
                       size_t rank) {
  Value key = b.loopIndex(rank - 1);
  Value sees = CmpIOp::create(b, CmpIPredicate::ult, key, length);
  if (!op.getCausal())
    return sees;
  Value offset = ConstantIndexOp::create(b, op.getOffsetValue());
  if (op.getFromEnd())
    offset = AddIOp::create(b, offset, SubIOp::create(b, length, queries));
  Value age =
      SubIOp::create(b, AddIOp::create(b, b.loopIndex(rank - 2), offset), key);
  // Without a sign, the age of a later key exceeds every window.
  Value window = ConstantIndexOp::create(
      b, op.getWindow() ? op.getWindowAttr().getInt()
                        : std::numeric_limits<int64_t>::max());
  return AndIOp::create(b, sees,
                        CmpIOp::create(b, CmpIPredicate::ult, age, window));
}

/// The f64 `score` after the op's score function, which is one on f32.
static Value buildScore(LinalgBuilder &b, SdpaOp op, Value score,
                        ValueRange inputs) {
  if (op.getScore().empty())
    return score;
  Values arguments = {convert(b, score, b.getF32Type())};
  llvm::append_range(arguments, inputs);
  return b.widen(
      op.applyScore(arguments, [&](Operation *inner, ValueRange operands) {
        return operands.empty()
                   ? b.clone(*inner)->getResult(0)
                   : buildElementwise(b, inner, operands, /*inF64=*/true);
      }));
}

template <>
Value to_linalg::lower(LinalgBuilder &b, SdpaOp op, Sizes sizes) {
  size_t rank = sizes.size();
  Sizes batch = sizes.drop_back(2);
  Value query = buildOperand(b, op.getQuery());
  Value key =
      buildRepeated(b, buildTransposed(b, buildOperand(b, op.getKey())), batch);
  Value value = buildRepeated(b, buildOperand(b, op.getValue()), batch);
  MixedSizes scoreSizes(sizes);
  scoreSizes.back() = buildSizes(b, key).back();
  Value queries = b.indexValue(sizes[rank - 2]);
  Value keys = b.indexValue(scoreSizes.back());

  SmallVector<Access> inputs{b.leading(
      buildProducts(b, query, key, b.zeros(scoreSizes, b.getF64Type())))};
  for (Value input : op.getScoreInputs())
    inputs.push_back(b.broadcast(input, rank));
  if (op.getMask())
    inputs.push_back(b.broadcast(op.getMask(), rank));
  if (op.getLengths()) {
    inputs.push_back(
        b.broadcast(buildLengths(b, op.getLengths(), keys), rank - 3));
    value = b.map(
        buildSizes(b, value), b.getF32Type(), {b.leading(value), inputs.back()},
        [&](ValueRange elements) {
          Value exists = CmpIOp::create(b, CmpIPredicate::ult,
                                        b.loopIndex(rank - 2), elements[1]);
          return SelectOp::create(b, exists, elements[0],
                                  ConstantOp::create(b, b.getF32FloatAttr(0)));
        });
  }
  Value scale = buildScale(b, op);
  Value hidden = buildFloat(b, -INFINITY, b.getF64Type());
  Value scores =
      b.map(scoreSizes, b.getF64Type(), inputs, [&](ValueRange elements) {
        size_t count = op.getScoreInputs().size();
        Value score = buildScore(b, op, MulFOp::create(b, elements[0], scale),
                                 elements.slice(1, count));
        Value mask = op.getMask() ? elements[1 + count] : Value();
        if (mask && mask.getType().isInteger(1))
          score = SelectOp::create(b, mask, score, hidden);
        else if (mask)
          score = AddFOp::create(b, score, convert(b, mask, score.getType()));
        Value length = op.getLengths() ? elements.back() : keys;
        return SelectOp::create(b, buildSees(b, op, length, queries, rank),
                                score, hidden);
      });
  if (op.getLogSumExp())
    return b.converted(buildLogSumExp(b, scores), b.getF32Type());

  Value weights =
      buildSoftmax(b, scores, static_cast<int64_t>(rank) - 1,
                   /*zeroMaskedRows=*/!op.getNanMaskedRows(), b.getF64Type());
  if (op.getZeroNanRows())
    weights = b.map(scoreSizes, b.getF64Type(), b.leading(weights),
                    [&](ValueRange weight) {
                      return MaxNumFOp::create(
                          b, weight[0], buildFloat(b, 0, b.getF64Type()));
                    });
  return b.converted(
      buildProducts(b, weights, value, b.zeros(sizes, b.getF64Type())),
      op.getType().getElementType());
}
