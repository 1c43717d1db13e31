// Each thread adds up the entries of its results' buckets. Their order differs
// from run to run, which two terms do not notice. More are read again, and
// added as fixed-point integers at the scale of the largest.

#include "Emit/Algorithm.h"
#include "Emit/ElementwiseEmitter.h"

#include "raddle/Analysis/Indexing.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace raddle;

/// The entries that a thread loads before it waits for one.
static constexpr int64_t kInFlight = 4;
/// With this many entries in the average bucket, threads share a bucket.
static constexpr int64_t kLongBucket = 64;

namespace {

/// The accesses of a segment sum, in its kernel's space.
struct Segments {
  explicit Segments(Problem &problem, int64_t sideBySide = 1)
      : op(cast<SegmentSumOp>(problem.root())),
        side("side", problem.exprs().constant(sideBySide)),
        index(problem.space->find(op)->index), bucket(index[op.getDim()]),
        buckets(problem.sizes.sizesOf(op)[op.getDim()]),
        entries(problem.sizes.sizesOf(op.getInput())[op.getDim()]) {
    entry = index[op.getDim()] = problem.exprs().operation(
        Atom::Kind::Lookup, bucket * sideBySide + side.variable, entries,
        &op.getTableMutable());
    SmallVector<Access> accesses = problem.loadsOf(op.getInput(), index);
    for (size_t number : llvm::seq(problem.results().size()))
      accesses.push_back(problem.storeOf(number));
    run = problem.runFor(accesses, problem.space->row.variable);
  }

  SegmentSumOp op;
  /// The entries of a bucket that different threads take in one step.
  Dimension side;
  /// The element of the input for `entry`.
  Exprs index;
  Expr bucket, buckets, entries, entry;
  int64_t run;
};

class Summer : Segments {
public:
  explicit Summer(KernelBuilder &k)
      : Segments(k.problem, k.schedule.getTile()[kCols]), k(k),
        shape{k.schedule.getTile()[kRows], k.schedule.getTile()[kCols]},
        layout(
            tile::blockedLayout(k.getContext(), shape, kRows, run, k.threads)) {
    const Dimension &row = k.problem.space->row;
    rows = {row, k.grid(ceilDiv(row.extent, shape[kRows])) * shape[kRows],
            shape[kRows]};
  }

  void emit() {
    ElementwiseEmitter emitter(
        k, layout, rows, {k.problem.space->col, k.index(0), shape[kCols]});
    begin = readBound(emitter, bucket * 2);
    Val end = readBound(emitter, bucket * 2 + 1);
    Val length = end - begin;

    Vals rough = fold(
        end, {k.f32(-0.0), integer(32, 0)},
        [&](Val term) -> Vals {
          return {term,
                  k.bitcast(term, k.getI32Type()) & integer(32, INT32_MAX)};
        },
        [](const Vals &a, const Vals &b) -> Vals {
          return {a[0] + b[0], max(a[1], b[1])};
        });
    Val top = rough[1];
    Val needsOrder = length.like(2) < length;
    auto correct = [&]() -> Vals {
      Val exact = sumExactly(k.select(needsOrder, end, begin), length, top);
      return {k.select(needsOrder & (top.like(0) < top), exact, rough[0])};
    };
    // Warps that share their buckets meet at barriers.
    Vals sums = shape[kCols] == 1
                    ? k.when(isAny(needsOrder), correct, {rough[0]})
                    : correct();
    emitter.define(op, sums[0]);
    for (size_t number : llvm::seq(k.problem.results().size()))
      emitter.storeResult(number);
  }

private:
  Val integer(unsigned bits, int64_t number) {
    return k.constant(k.getIntegerAttr(k.getIntegerType(bits), number));
  }
  Val atMost(Val number, Expr limit) {
    Val most = k.convert(k.size(limit), k.getI64Type());
    return k.convert(k.map<arith::MinUIOp>(number, most), k.getIndexType());
  }
  Val readBound(ElementwiseEmitter &emitter, Expr cell) {
    return k.broadcast(atMost(emitter.evaluate(op.getTable(), cell), entries),
                       layout, {shape[kRows], 1});
  }
  Val isAny(Val condition) {
    return k.wrap(tile::VoteOp::create(k, condition.value));
  }

  /// The terms in the slots from `from` on, and -0 past `end`.
  Vals readTerms(Val from, Val end) {
    Expr slot =
        k.problem.exprs().operation(Atom::Kind::Lookup, entry.asAtom()->lhs,
                                    entries + 1, &op.getTableMutable());
    SmallVector<ElementwiseEmitter, kInFlight> emitters;
    Vals masks, terms;
    for (int64_t number : llvm::seq(kInFlight)) {
      ElementwiseEmitter &emitter = emitters.emplace_back(
          k, layout, rows, Span{side, k.index(0), shape[kCols]});
      Val at = from + number * shape[kCols];
      at = at + k.iota(layout, kCols);
      masks.push_back(at < end);
      emitter.restrictTo(masks.back());
      emitter.bind(slot, at);
      Val listed = emitter.evaluate(op.getTable(), buckets * 2 + slot);
      emitter.bind(entry, atMost(listed, entries - 1));
    }
    for (ElementwiseEmitter &emitter : emitters)
      terms.push_back(emitter.evaluate(op.getInput(), index));
    for (auto [term, mask] : llvm::zip_equal(terms, masks))
      term = k.select(mask, term, k.f32(-0.0));
    return terms;
  }

  /// Combines the states of the terms from `begin` to `end`.
  Vals fold(Val end, Vals states, function_ref<Vals(Val)> stateOf,
            TileBuilder::Combiner combine) {
    for (Val &state : states)
      state = k.broadcast(state, layout);
    auto step = [&](Vals carried) {
      Val from = carried.pop_back_val();
      for (Val term : readTerms(from, end))
        carried = combine(carried, stateOf(term));
      carried.push_back(from + kInFlight * shape[kCols]);
      carried.insert(carried.begin(), isAny(carried.back() < end));
      return carried;
    };
    auto loop = [&] {
      Vals carried = states;
      carried.push_back(begin);
      carried = k.repeatWhile(carried, step);
      carried.pop_back();
      return carried;
    };
    states = k.when(isAny(begin < end), loop, states);
    if (shape[kCols] == 1)
      return states;
    int64_t bytes = tile::ReduceOp::scratchBytes(
        cast<RankedTensorType>(states[0].value.getType()));
    return k.reduceRows(states, combine,
                        k.allocateShared(bytes * std::ssize(states)));
  }

  /// `top` has the bits of the largest magnitude among `length` terms.
  Val sumExactly(Val end, Val length, Val top) {
    Type i32 = k.getI32Type(), i64 = k.getI64Type(), f32 = k.getF32Type();
    // A term is below 2^(exponent - 126). Scale it so that all fit 63 bits.
    Val exponent = k.map<arith::ShRUIOp>(top, top.like(23));
    Val room = k.map<math::CountLeadingZerosOp>(k.convert(length, i64));
    Val shift = k.convert(room, i32) - exponent;
    // f32 holds that power of two only as two factors.
    Val half = k.map<arith::ShRSIOp>(shift + (126 - 2), shift.like(1));
    Vals shifts = {half, shift + (126 - 2) - half};
    auto scale = [&](Val number, int64_t sign) {
      for (Val part : shifts)
        number = number * k.bitcast((part * sign + 127) * (1 << 23), f32);
      return number;
    };
    // Beside an infinity or a NaN any order will do, if no sum overflows.
    auto stateOf = [&](Val term) -> Vals {
      Value scaled = scale(term, 1).value;
      Val whole = k.wrap(arith::FPToSIOp::create(
          k, withElement(scaled.getType(), i64), scaled));
      return {whole, term * k.f32(0x1p-64)};
    };
    Vals sums = fold(end, {integer(64, 0), k.f32(0)}, stateOf, addEach);
    Val isFinite = exponent < exponent.like(255);
    return k.select(isFinite, scale(k.convert(sums[0], f32), -1), sums[1]);
  }

  KernelBuilder &k;
  Point shape;
  tile::LayoutAttr layout;
  Span rows;
  /// The first slot of each row's bucket.
  Val begin;
};

} // namespace

static ScheduleAttr scheduleFor(Problem &problem, bool isLong) {
  constexpr int64_t kLanes = 8;
  int64_t run = Segments(problem).run, warps = isLong ? 8 : 4;
  int64_t along = isLong ? kLanes : warps * kWarpSize;
  return ScheduleAttr::get(problem.op.getContext(),
                           {along * run, warps * kWarpSize / along}, warps,
                           /*stages=*/1);
}

/// 0 if the buckets are long.
static Expr shortfallOf(Problem problem) {
  Segments segments(problem);
  return max(segments.buckets * kLongBucket - segments.entries,
             problem.exprs().constant(0));
}

static ScheduleAttr chooseSegmentSum(Problem &problem) {
  return scheduleFor(problem, shortfallOf(problem) == 0);
}

static SmallVector<ScheduleAttr> tileForLongBuckets(Problem &problem,
                                                    ScheduleAttr) {
  Interval shortfall = shortfallOf(problem).range();
  if (shortfall.lower > 0 || shortfall.upper == 0)
    return {};
  return {scheduleFor(problem, /*isLong=*/true)};
}

static std::string checkSegmentSum(Problem &problem, ScheduleAttr schedule) {
  ArrayRef<int64_t> tile = schedule.getTile();
  if (!llvm::all_of(tile, llvm::isPowerOf2_64) ||
      llvm::product_of(tile) > 16 * kWarpSize * schedule.getWarps().front())
    return "its tile sizes must be powers of two, with at most 16 elements "
           "for each thread";
  return checkBlockedSchedule(problem, schedule);
}

namespace raddle {
extern const Algorithm kSegmentSum = {
    "segment sum",
    withoutTma,
    chooseSegmentSum,
    checkSegmentSum,
    [](KernelBuilder &k) { Summer(k).emit(); },
    /*remark=*/nullptr,
    tileForLongBuckets,
    [](Problem &problem, ScheduleAttr, ArrayRef<ScheduleAttr>) {
      return shortfallOf(problem);
    }};
} // namespace raddle
