#include "Lowerings.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::scalars;
using namespace raddle::to_linalg;

static Values with(Values index, size_t dim, Value coordinate) {
  index[dim] = coordinate;
  return index;
}

/// Floats become f32, which keeps their order.
static Value comparable(LinalgBuilder &b, Value tensor) {
  return tensorType(tensor).getElementType().isFloat()
             ? b.converted(tensor, b.getF32Type())
             : tensor;
}

/// With NaN as the greatest number.
static Value isLess(LinalgBuilder &b, Value x, Value y) {
  if (x.getType().isInteger())
    return CmpIOp::create(b, CmpIPredicate::slt, x, y);
  Value isNumber = CmpFOp::create(b, CmpFPredicate::ORD, x, x);
  return AndIOp::create(b, isNumber,
                        CmpFOp::create(b, CmpFPredicate::ULT, x, y));
}

/// The number of bits that hold the index `number`.
static Value countBits(LinalgBuilder &b, Value number) {
  Type i64 = b.getI64Type();
  Value zeros = math::CountLeadingZerosOp::create(
      b, IndexCastOp::create(b, i64, number).getResult());
  return IndexCastOp::create(b, b.getIndexType(),
                             SubIOp::create(b, buildInt(b, 64, i64), zeros));
}

/// The positions that put each `span` elements of `keys` along `dim` in a
/// stable order, as i64. It is a sorting network, which needs only counted
/// loops.
static Value buildOrder(LinalgBuilder &b, Value keys, size_t dim,
                        bool descending = false, int64_t span = INT64_MAX) {
  MixedSizes sizes = buildSizes(b, keys);
  Value order = b.map(sizes, b.getI64Type(), {}, [&](ValueRange) -> Value {
    return IndexCastOp::create(b, b.getI64Type(), b.loopIndex(dim));
  });
  Value length = b.indexValue(sizes[dim]);
  Value one = b.index(1);
  auto compare = [&](Value mask, Value before) {
    return b.inOrder(sizes, before, [&](const Values &low, Value all) {
      Values high = with(low, dim, XOrIOp::create(b, low[dim], mask));
      auto swap = [&] {
        Value first = b.readIndex(all, low), second = b.readIndex(all, high);
        Value x = tensor::ExtractOp::create(b, keys, with(low, dim, first));
        Value y = tensor::ExtractOp::create(b, keys, with(low, dim, second));
        if (descending)
          std::swap(x, y);
        Value wasEarlier = CmpIOp::create(b, CmpIPredicate::ult, first, second);
        Value staysIfTied = SelectOp::create(
            b, isLess(b, y, x), buildInt(b, 0, b.getI1Type()), wasEarlier);
        Value stays = OrIOp::create(b, isLess(b, x, y), staysIfTied);
        Value next =
            b.writeIndex(SelectOp::create(b, stays, first, second), all, low);
        return b.writeIndex(SelectOp::create(b, stays, second, first), next,
                            high);
      };
      Value isLow = CmpIOp::create(b, CmpIPredicate::ult, low[dim], high[dim]);
      Value exists = CmpIOp::create(b, CmpIPredicate::ult, high[dim], length);
      return b.when(AndIOp::create(b, isLow, exists), swap, all);
    });
  };
  Value reach = MinUIOp::create(b, length, b.index(span));
  Value levels =
      countBits(b, SubIOp::create(b, MaxUIOp::create(b, reach, one), one));
  auto merge = [&](Value level, const Values &outer) {
    Value half = ShLIOp::create(b, one, level);
    Value mirror = SubIOp::create(b, AddIOp::create(b, half, half), one);
    auto clean = [&](Value step, const Values &inner) -> Values {
      Value distance = ShRUIOp::create(b, half, AddIOp::create(b, step, one));
      return {compare(distance, inner[0])};
    };
    return b.loop(b.index(0), level, {compare(mirror, outer[0])}, clean);
  };
  return b.loop(b.index(0), levels, {order}, merge)[0];
}

static Value buildOrdered(LinalgBuilder &b, Value tensor, Value order,
                          size_t dim, Sizes sizes) {
  return b.gather(sizes, tensor, [&](Values &index) {
    index[dim] = b.readIndex(order, index);
  });
}

template <>
Values to_linalg::lower(LinalgBuilder &b, SortOp op, Sizes sizes) {
  Value order = buildOrder(b, comparable(b, op.getInput()), op.getDim(),
                           op.getDescending());
  return {buildOrdered(b, op.getInput(), order, op.getDim(), sizes),
          b.gather(sizes, order, [](Values &) {})};
}

template <>
Value to_linalg::lower(LinalgBuilder &b, SortKeysOp op, Sizes sizes) {
  size_t last = sizes.size() - 1;
  Value order = buildOrder(b, op.getKeys(), last, /*descending=*/false,
                           op.getSpanAttr().getInt());
  return buildOrdered(b, op.getKeys(), order, last, sizes);
}

/// How many of the first positions below `length` are `isBefore`, by bisection.
static Value countBefore(LinalgBuilder &b, Value length,
                         function_ref<Value(Value position)> isBefore) {
  Value one = b.index(1);
  auto halve = [&](Value, const Values &range) -> Values {
    Value rest = ShRUIOp::create(b, range[1], one);
    Value next = AddIOp::create(b, range[0], SubIOp::create(b, range[1], rest));
    Value skips = isBefore(SubIOp::create(b, next, one));
    return {SelectOp::create(b, skips, next, range[0]), rest};
  };
  Value zero = b.index(0);
  return b.loop(zero, countBits(b, length), {zero, length}, halve)[0];
}

template <>
Values to_linalg::lower(LinalgBuilder &b, CountSortOp op, Sizes sizes) {
  Type i32 = b.getI32Type();
  Value order = buildOrder(b, op.getKeys(), 0);
  Value ranks =
      b.inOrder(sizes, b.zeros(sizes, i32), [&](const Values &rank, Value all) {
        return b.writeIndex(rank[0], all, b.readIndex(order, rank));
      });
  OpFoldResult groups = b.getIndexAttr(op.getEnds().getType().getDimSize(0));
  Value ends = b.map(groups, i32, {}, [&](ValueRange) -> Value {
    Value group = b.loopIndex(0);
    Value count = countBefore(b, b.indexValue(sizes[0]), [&](Value rank) {
      Value key = b.readIndex(op.getKeys(), b.readIndex(order, rank));
      return CmpIOp::create(b, CmpIPredicate::sle, key, group);
    });
    return IndexCastOp::create(b, i32, count);
  });
  return {b.converted(order, i32), ranks, ends};
}

template <>
Value to_linalg::lower(LinalgBuilder &b, SearchOp op, Sizes sizes) {
  Value sorted = comparable(b, op.getSorted());
  ArrayRef<int64_t> shape = tensorType(sorted).getShape();
  Value length = b.indexValue(buildSizes(b, sorted).back());
  auto search = [&](ValueRange value) -> Value {
    Values index;
    for (auto [dim, size] : llvm::enumerate(shape))
      index.push_back(size == 1
                          ? b.index(0)
                          : b.loopIndex(sizes.size() - shape.size() + dim));
    Value count = countBefore(b, length, [&](Value position) -> Value {
      index.back() = position;
      Value element = tensor::ExtractOp::create(b, sorted, index);
      if (!op.getRight())
        return isLess(b, element, value[0]);
      Value isGreater = isLess(b, value[0], element);
      return XOrIOp::create(b, isGreater, buildInt(b, 1, b.getI1Type()));
    });
    return IndexCastOp::create(b, b.getI64Type(), count);
  };
  return b.map(sizes, b.getI64Type(), b.leading(comparable(b, op.getValues())),
               search);
}

static Value buildBits(LinalgBuilder &b, Value seed, Value counter) {
  return buildRandomBits(b, seed, counter, [&](Type type, int64_t number) {
    return buildInt(b, number, type);
  });
}

template <>
Value to_linalg::lower(LinalgBuilder &b, RandomOp op, Sizes sizes) {
  return b.map(
      sizes, b.getI64Type(),
      {b.leading(op.getSeed()), b.leading(op.getCounter())},
      [&](ValueRange given) { return buildBits(b, given[0], given[1]); });
}

namespace {

/// Draws from one row, by walking down its sorted logits.
struct RowSampler {
  Value tokenAt(Value rank) { return b.readIndex(order, {row, rank}); }
  Value logitAt(Value rank) {
    return tensor::ExtractOp::create(b, logits, Values{row, tokenAt(rank)});
  }
  Value setting(Value tensor) {
    return tensor::ExtractOp::create(b, tensor, row);
  }
  Value number(double value) { return buildFloat(b, value, wide); }

  /// The logarithm of the weight, which is 0 for the greatest logit.
  Value excessAt(Value rank) {
    Value logit = logitAt(rank), top = logitAt(b.index(0));
    Value excess = SubFOp::create(b, logit, top);
    excess = DivFOp::create(b, excess, b.widen(setting(op.getTemperature())));
    Value isTop = CmpFOp::create(b, CmpFPredicate::OEQ, logit, top);
    return SelectOp::create(b, isTop, number(0), excess);
  }

  /// How many tokens there are down to those that tie with `rank`.
  Value withTies(Value rank) {
    Value least = logitAt(rank);
    return countBefore(b, tokens, [&](Value other) {
      return CmpFOp::create(b, CmpFPredicate::OGE, logitAt(other), least);
    });
  }

  Value keepTopK() {
    Value limit = b.readIndex(op.getTopK(), row);
    Value isOff = CmpIOp::create(b, CmpIPredicate::sle, limit, b.index(0));
    limit =
        SelectOp::create(b, isOff, tokens, MinSIOp::create(b, limit, tokens));
    return withTies(SubIOp::create(b, limit, b.index(1)));
  }

  Value keepTopP(Value kept) {
    auto add = [&](Value sum, Value rank) -> Value {
      return AddFOp::create(b, sum, math::ExpOp::create(b, excessAt(rank)));
    };
    Value zero = b.index(0);
    Value total =
        b.loop(zero, kept, {number(0)}, [&](Value rank, const Values &sum) {
          return Values{add(sum[0], rank)};
        })[0];
    Value share = b.widen(setting(op.getTopP()));
    Value limit = MulFOp::create(b, share, total);
    auto walk = [&](Value rank, const Values &state) -> Values {
      Value stays = CmpFOp::create(b, CmpFPredicate::OLT, state[0], limit);
      return {add(state[0], rank), SelectOp::create(b, stays, rank, state[1])};
    };
    Value last = b.loop(zero, kept, {number(0), zero}, walk)[1];
    Value isOn = CmpFOp::create(b, CmpFPredicate::OLT, share, number(1));
    return SelectOp::create(b, isOn, withTies(last), kept);
  }

  Value scoreAt(Value rank) {
    Type i64 = b.getI64Type();
    Value bits = buildBits(b, setting(op.getSeed()),
                           IndexCastOp::create(b, i64, tokenAt(rank)));
    bits = OrIOp::create(b, bits, buildInt(b, 1, i64));
    Value fraction =
        MulFOp::create(b, UIToFPOp::create(b, wide, bits), number(0x1p-64));
    fraction = MinimumFOp::create(b, fraction, number(1 - 0x1p-24));
    Value wait = NegFOp::create(
        b, math::Log1pOp::create(b, NegFOp::create(b, fraction)));
    return SubFOp::create(b, excessAt(rank), math::LogOp::create(b, wait));
  }

  Value draw() {
    Value zero = b.index(0);
    auto compete = [&](Value rank, const Values &best) -> Values {
      Value score = scoreAt(rank);
      Value wins = CmpFOp::create(b, CmpFPredicate::OGT, score, best[0]);
      return {SelectOp::create(b, wins, score, best[0]),
              SelectOp::create(b, wins, rank, best[1])};
    };
    Value winner = b.loop(zero, keepTopP(keepTopK()), {number(-INFINITY), zero},
                          compete)[1];
    Value isRandom =
        CmpFOp::create(b, CmpFPredicate::OGT,
                       b.widen(setting(op.getTemperature())), number(0));
    return IndexCastOp::create(
        b, b.getI64Type(),
        tokenAt(SelectOp::create(b, isRandom, winner, zero)));
  }

  LinalgBuilder &b;
  SampleOp op;
  Type wide;
  Value logits, order, tokens, row;
};

} // namespace

template <>
Value to_linalg::lower(LinalgBuilder &b, SampleOp op, Sizes sizes) {
  Type wide = b.sumType(b.getF32Type());
  MixedSizes all = buildSizes(b, op.getLogits());
  Value logits = b.map(all, wide, b.leading(op.getLogits()), [&](ValueRange x) {
    Value logit = b.widen(x[0]);
    Value isNan = CmpFOp::create(b, CmpFPredicate::UNO, logit, logit);
    return SelectOp::create(b, isNan, buildFloat(b, -INFINITY, wide), logit);
  });
  Value order = buildOrder(b, logits, 1, /*descending=*/true);
  Value tokens = b.indexValue(all[1]);
  return b.map(sizes, b.getI64Type(), {}, [&](ValueRange) {
    return RowSampler{b, op, wide, logits, order, tokens, b.loopIndex(0)}
        .draw();
  });
}
