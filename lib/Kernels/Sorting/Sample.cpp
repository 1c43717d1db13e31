// Sampling without a sort. A block finds the least logit that top-k and top-p
// keep by bisection, and then draws among the kept tokens by their Gumbel
// scores. The shortlisted tokens stay in registers. Only a question about lower
// logits than those makes the block read the whole row.

#include "Bisection.h"
#include "Emit/Algorithm.h"
#include "Emit/ElementwiseEmitter.h"

#include "raddle/Dialect/Raddle/IR/Builders.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace raddle;

static constexpr int64_t kListed =
    SampleOp::kGroupSize * SampleOp::kListedGroups;

namespace {

class Sampler {
public:
  explicit Sampler(KernelBuilder &k)
      : k(k), op(cast<SampleOp>(k.problem.root())), space(*k.problem.space),
        tokens("token", k.problem.sizes.sizeOf(op.getLogits(), 1)),
        one("one", k.problem.exprs().constant(1)),
        element(op.getLogits().getType().getElementType()),
        layout(tile::blockedLayout(k.getContext(), {1, k.threads}, kCols,
                                   /*width=*/1, k.threads)),
        row(k.grid(space.row.extent)), lane(k.iota(layout, kCols)) {
    k.bind(space.row.variable, row);
  }

  void emit();

private:
  /// One token for each thread. The logit of one that does not exist is NaN.
  struct Strip {
    Val token, logit;
  };
  using Visitor = function_ref<Vals(const Strip &, const Vals &state)>;

  ElementwiseEmitter emitterWhere(Val exists) {
    ElementwiseEmitter emitter(k, layout, {one, row, 1}, {one, row, 1});
    emitter.restrictTo(exists);
    return emitter;
  }
  Val setting(Value tensor) {
    return ElementwiseEmitter(k).evaluate(tensor, space.row.variable);
  }
  Val larger(Val a, Val b) { return k.map<arith::MaxNumFOp>(a, b); }

  Strip load(Val token, Val isWanted = {});
  void loadShortlist();
  Val levelOf(Val logit);
  Val logitAt(Val level);
  Vals acrossBlock(const Vals &state, TileBuilder::Combiner combine);
  Vals fold(Val level, Vals state, Visitor visit,
            TileBuilder::Combiner combine);
  Val sumFrom(Val level, Val zero, function_ref<Val(Val logit)> term);
  Val findLevel(Val lowest, function_ref<Val(Val level)> isEnough);
  Val excessOf(Val logit);
  Val scoreOf(const Strip &strip, Val seed);
  Val draw(Val level, Val isRandom);

  KernelBuilder &k;
  SampleOp op;
  const KernelSpace &space;
  Dimension tokens, one;
  Type element;
  tile::LayoutAttr layout;
  Val row, lane;
  SmallVector<Strip> listed;
  Val top, inverseTemperature;
  /// A *level* is the ordinal of a logit, as an i64. From this one on, all
  /// tokens are listed. Null if they always are.
  Val listedLevel;
};

} // namespace

Sampler::Strip Sampler::load(Val token, Val isWanted) {
  Val exists = isWanted & (token < k.size(tokens.extent));
  ElementwiseEmitter emitter = emitterWhere(exists);
  emitter.bind(tokens.variable, token);
  Val logit =
      emitter.evaluate(op.getLogits(), {space.row.variable, tokens.variable});
  logit = larger(k.convert(logit, k.getF32Type()), k.f32(-kInfinity));
  return {token, k.select(exists, logit, k.f32(NAN))};
}

Val Sampler::levelOf(Val logit) {
  return k.convert(ordinalOf(k.convert(logit, element)), k.getI64Type());
}

Val Sampler::logitAt(Val level) {
  Val isNegative = level < level.like(0);
  Val bits = k.convert(k.select(isNegative, level.like(0) - level, level),
                       k.getIntegerType(element.getIntOrFloatBitWidth()));
  Val magnitude = k.convert(k.bitcast(bits, element), k.getF32Type());
  return k.select(isNegative, k.map<arith::NegFOp>(magnitude), magnitude);
}

Vals Sampler::acrossBlock(const Vals &state, TileBuilder::Combiner combine) {
  int64_t bytes = tile::ReduceOp::scratchBytes(
      cast<RankedTensorType>(lane.value.getType()));
  Vals all =
      k.reduceRows(state, combine, k.allocateShared(bytes * std::ssize(state)));
  // A loop uses the scratch again.
  k.barrier();
  for (Val &entry : all)
    entry = k.scalar(entry);
  return all;
}

void Sampler::loadShortlist() {
  Value shortlist = op.getShortlist();
  int64_t count = std::min(tokens.extent.range().upper, kListed);
  Val greatest = k.f32(-kInfinity), lastGreatest;
  for (int64_t first = 0; first < count; first += k.threads) {
    Val slot = lane + first;
    if (!shortlist) {
      greatest = larger(greatest, listed.emplace_back(load(slot)).logit);
      continue;
    }
    Dimension place("place", k.problem.sizes.sizeOf(shortlist, 1));
    Val size = k.index(SampleOp::kGroupSize);
    Val exists = slot / size < k.size(place.extent);
    ElementwiseEmitter emitter = emitterWhere(exists);
    emitter.bind(place.variable, slot / size);
    Val group =
        emitter.evaluate(shortlist, {space.row.variable, place.variable});
    Val groups = k.convert(k.size(ceilDiv(tokens.extent, SampleOp::kGroupSize)),
                           group.element());
    exists = exists & k.compare(arith::CmpIPredicate::ult, group, groups);
    Val token = k.convert(group, k.getIndexType()) * size + slot % size;
    Val logit = listed.emplace_back(load(token, exists)).logit;
    greatest = larger(greatest, logit);
    Val isInLast = k.index(kListed - SampleOp::kGroupSize) <= slot;
    lastGreatest = k.select(isInLast, logit, k.f32(NAN));
  }
  Vals maxima = {greatest};
  if (tokens.extent.range().upper > kListed)
    maxima.push_back(lastGreatest);
  maxima = acrossBlock(maxima, [&](const Vals &a, const Vals &b) {
    Vals both;
    for (auto [x, y] : llvm::zip_equal(a, b))
      both.push_back(larger(x, y));
    return both;
  });
  top = maxima[0];
  if (maxima.size() > 1) {
    Val hasMore = k.index(kListed) < k.size(tokens.extent);
    listedLevel =
        k.select(hasMore, levelOf(maxima[1]) + 1, levelOf(k.f32(-kInfinity)));
  }
}

/// Visits at least the tokens from `level` up, and combines the threads'
/// states.
Vals Sampler::fold(Val level, Vals state, Visitor visit,
                   TileBuilder::Combiner combine) {
  for (Val &entry : state)
    entry = k.broadcast(entry, layout);
  auto visitAll = [&](ArrayRef<Strip> strips, Vals carried) {
    for (const Strip &strip : strips)
      carried = visit(strip, carried);
    return carried;
  };
  if (!listedLevel)
    return acrossBlock(visitAll(listed, state), combine);
  auto sweep = [&](Val start, const Vals &carried) {
    SmallVector<Strip> strips;
    for (int64_t first = 0; first < kListed; first += k.threads)
      strips.push_back(load(start + lane + first));
    return visitAll(strips, carried);
  };
  Val isListed = listedLevel <= level;
  state = k.when(isListed, [&] { return visitAll(listed, state); }, state);
  Vals range = {k.index(0), k.index(kListed)};
  Val end = k.select(isListed, range[0], k.size(tokens.extent));
  return acrossBlock(k.loop(range[0], end, range[1], state, sweep), combine);
}

Val Sampler::sumFrom(Val level, Val zero, function_ref<Val(Val)> term) {
  Val least = logitAt(level);
  auto add = [&](const Strip &strip, const Vals &sum) -> Vals {
    Val own = term(strip.logit);
    return {sum[0] + k.select(least <= strip.logit, own, zero)};
  };
  return fold(level, {zero}, add, addEach)[0];
}

/// The greatest level up to the top's that `isEnough`, or else `lowest`.
Val Sampler::findLevel(Val lowest, function_ref<Val(Val)> isEnough) {
  Val highest = levelOf(top);
  auto narrow = [&](const Vals &range) -> Vals {
    Val level = range[0] + (range[1] - range[0] + 1) / lowest.like(2);
    // Asking about the shortlist first spares the sweeps if it is enough.
    if (listedLevel)
      level = k.select((range[0] < listedLevel) & (listedLevel <= range[1]),
                       listedLevel, level);
    Val holds = isEnough(level);
    Val low = k.select(holds, level, range[0]);
    Val high = k.select(holds, range[1], level + -1);
    return {low < high, low, high};
  };
  auto search = [&]() -> Vals {
    return {k.repeatWhile({lowest, highest}, narrow)[0]};
  };
  return k.when(lowest < highest, search, {lowest})[0];
}

/// The base-2 logarithm of the weight, which is 0 for the top.
Val Sampler::excessOf(Val logit) {
  Val excess = (logit - top) * inverseTemperature;
  return k.select(equal(logit, top), k.f32(0), excess);
}

Val Sampler::scoreOf(const Strip &strip, Val seed) {
  Val counter = k.convert(strip.token, k.getI64Type());
  Val bits = k.wrap(buildRandomBits(
      k, k.broadcast(seed, layout).value, counter.value,
      [&](Type type, int64_t n) { return constantLike(counter, type, n); }));
  bits = bits | bits.like(1);
  Val fraction = k.wrap(arith::UIToFPOp::create(
      k, withElement(bits.value.getType(), k.getF32Type()), bits.value));
  fraction =
      k.map<arith::MinNumFOp>(fraction * k.f32(0x1p-64), k.f32(1 - 0x1p-24));
  Val wait = k.map<arith::NegFOp>(
      k.map<math::Log1pOp>(k.map<arith::NegFOp>(fraction)));
  return excessOf(strip.logit) - k.map<math::Log2Op>(wait);
}

Val Sampler::draw(Val level, Val isRandom) {
  Val least = logitAt(level), seed = setting(op.getSeed());
  auto better = [&](const Vals &a, const Vals &b) -> Vals {
    Val isTied = equal(a[0], b[0]) & (a[1] < b[1]);
    Val wins = (b[0] < a[0]) | isTied;
    return {k.select(wins, a[0], b[0]), k.select(wins, a[1], b[1])};
  };
  auto compete = [&](const Strip &strip, const Vals &best) {
    Val isKept = least <= strip.logit;
    auto enter = [&] {
      Val score = k.select(isRandom, scoreOf(strip, seed), k.f32(0));
      return better({k.select(isKept, score, k.f32(NAN)), strip.token}, best);
    };
    return k.when(k.wrap(tile::VoteOp::create(k, isKept.value)), enter, best);
  };
  return fold(level, {k.f32(-kInfinity), k.index(0)}, compete, better)[1];
}

void Sampler::emit() {
  loadShortlist();
  Val temperature = setting(op.getTemperature());
  Val isRandom = k.f32(0) < temperature;
  inverseTemperature = k.f32(std::numbers::log2e) / temperature;
  Val level = levelOf(k.select(isRandom, k.f32(-kInfinity), top));

  Type i64 = k.getI64Type();
  Val topK = k.convert(setting(op.getTopK()), i64);
  Val limitsCount =
      (topK.like(0) < topK) & (topK < k.convert(k.size(tokens.extent), i64));
  auto keepTopK = [&]() -> Vals {
    return {findLevel(level, [&](Val from) {
      Val count = sumFrom(from, k.index(0), [&](Val) { return k.index(1); });
      return topK <= k.convert(count, i64);
    })};
  };
  level = k.when(limitsCount, keepTopK, {level})[0];

  Val topP = setting(op.getTopP());
  auto weightFrom = [&](Val from) {
    return sumFrom(from, k.f32(0),
                   [&](Val logit) { return k.roughExp2(excessOf(logit)); });
  };
  auto keepTopP = [&]() -> Vals {
    Val wanted = topP * weightFrom(level);
    return {
        findLevel(level, [&](Val from) { return wanted <= weightFrom(from); })};
  };
  level = k.when(isRandom & (topP < k.f32(1)), keepTopP, {level})[0];

  ElementwiseEmitter emitter(k, layout, {space.row, row, 1}, {one, row, 1});
  emitter.define(op, k.convert(draw(level, isRandom), i64));
  for (size_t number : llvm::seq(k.problem.results().size()))
    emitter.storeResult(
        number, k.problem.placementOf(k.problem.results()[number])->index,
        /*perRow=*/true);
}

static void emitSample(KernelBuilder &k) {
  auto op = cast<SampleOp>(k.problem.root());
  if (!op.getShortlist() &&
      k.problem.sizes.sizeOf(op.getLogits(), 1).range().upper > kListed)
    k.refuse(op) << "needs a shortlist for more than " << kListed << " tokens";
  else
    Sampler(k).emit();
}

static ScheduleAttr chooseSample(Problem &problem) {
  constexpr int64_t kPerThread = 8;
  Value logits = cast<SampleOp>(problem.root()).getLogits();
  int64_t width = roundUpToPowerOfTwo(
      std::clamp(problem.sizes.sizeOf(logits, 1).range().upper,
                 kPerThread * kWarpSize, kListed));
  return ScheduleAttr::get(problem.op.getContext(), {1, width / kPerThread},
                           width / kPerThread / kWarpSize, /*stages=*/1);
}

static std::string checkSample(Problem &problem, ScheduleAttr schedule) {
  int64_t threads = kWarpSize * schedule.getWarps().front();
  if (schedule.getTile() != ArrayRef<int64_t>{1, threads} ||
      2 * threads < chooseSample(problem).getTile().back())
    return "its tile must be one row with an element for each thread, and at "
           "least half as wide as the default";
  return checkBlockedSchedule(problem, schedule);
}

namespace raddle {
extern const Algorithm kSample = {"sampling", withoutTma, chooseSample,
                                  checkSample, emitSample};
} // namespace raddle
