// A weight is 2^(score * scale - top), where top is the rounded product of the
// greatest score and the scale. That rounding is common to a row and cancels,
// but it grows with top until a weight would overflow. From `kHugeTop` on, the
// scale is therefore a power of two, which makes the product exact.
// Neighbouring f32 scores are a factor of two or more apart in weight there, so
// that changes about as much as their own rounding does.
//
// The top follows the greatest score only once that is `kSlack` ahead, so most
// tiles need not rescale the accumulators.
//
// Other scores stay in natural units, because the lowest finite bias would
// overflow in base-2 units.

#include "OnlineSoftmax.h"

#include "Common/Operands.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace raddle;

using std::numbers::log2e;

static constexpr double kHugeTop = 0x1p25;
/// In natural or base-2 units, this slack keeps a weight far below the largest
/// f16.
static constexpr double kSlack = 6;
/// With a top of -inf, a row that has seen no key yet would get NaN weights.
static constexpr double kLowestTop = std::numeric_limits<float>::lowest();

namespace {
/// The state has per-row entries, and then each thread's partial sum of
/// weights.
enum Entry : uint8_t { kGreatest, kTop, kRowScale, kSums };
} // namespace

/// The default scale is at most 1.
static double greatestScale(SdpaOp sdpa) {
  return sdpa.getScale() ? sdpa.getScaleAttr().getValueAsDouble() : 1;
}

bool raddle::hasPlainScores(SdpaOp sdpa) {
  Value mask = sdpa.getMask();
  double scale = greatestScale(sdpa);
  return sdpa.getScore().empty() && scale > 0x1p-64 && scale < 0x1p16 &&
         !(mask && tensorType(mask).getElementType().isFloat());
}

Type raddle::weightTypeOf(SdpaOp sdpa) {
  Type element = sdpa.getValue().getType().getElementType();
  return isFp8(element) ? Float16Type::get(sdpa.getContext()) : element;
}

Type raddle::weightTypeOf(Problem &problem) {
  auto sdpa = cast<SdpaOp>(problem.root());
  std::optional<NarrowSource> narrow =
      findNarrowSource(problem, operandsOf(problem).all[2], kRows);
  return narrow && narrow->isCast && !sdpa.getF32Weights()
             ? Float16Type::get(sdpa.getContext())
             : weightTypeOf(sdpa);
}

WeightPieces::WeightPieces(Problem &problem) : element(weightTypeOf(problem)) {
  if (!cast<SdpaOp>(problem.root()).getF32Weights() || element.isF32())
    return;
  count = element.isF16() ? 2 : 3;
  if (element.isF16())
    std::tie(lift, lowLift) = std::pair(0x1p14, 0x1p11);
}

static Val times(Val value, double factor) {
  return factor == 1 ? value : value * value.b->f32(factor);
}

Vals WeightPieces::split(Val weights) const {
  TileBuilder &b = *weights.b;
  weights = times(weights, lift);
  Vals pieces = {b.convert(weights, element)};
  while (std::ssize(pieces) < count) {
    weights =
        times(weights - b.convert(pieces.back(), b.getF32Type()), lowLift);
    pieces.push_back(b.convert(weights, element));
  }
  return pieces;
}

Val WeightPieces::addLow(const Vals &pieces, Val output,
                         function_ref<Val(Val, Val)> multiply) const {
  output = times(output, lowLift);
  for (Val piece : llvm::reverse(llvm::drop_begin(pieces)))
    output = multiply(piece, output);
  return output;
}

Val WeightPieces::afterLow(Val output) const {
  return times(output, 1 / lowLift);
}

Val WeightPieces::finish(Val output) const { return times(output, 1 / lift); }

Val raddle::scaleOf(KernelBuilder &k, double unit) {
  auto sdpa = cast<SdpaOp>(k.problem.root());
  if (sdpa.getScale())
    return k.f32(unit * sdpa.getScaleAttr().getValueAsDouble());
  Expr headSize = max(k.problem.sizes.sizesOf(sdpa.getQuery()).back(),
                      k.problem.exprs().constant(1));
  if (std::optional<int64_t> constant = headSize.asConstant())
    return k.f32(unit / std::sqrt(*constant));
  Val root = k.map<math::RsqrtOp>(k.convert(k.size(headSize), k.getF32Type()));
  return root * k.f32(unit);
}

/// Converts a column to the layout of a tile whose rows are distributed alike.
static Val inRowsOf(Val other, Val column) {
  return column.b->broadcast(column, other.layout(), column.shape());
}

/// A narrow tile in which each thread holds some columns of its rows.
static tile::LayoutAttr stripOf(tile::LayoutAttr layout) {
  auto registers =
      llvm::filter_to_vector(layout.getRegisters(), [](tile::Digit digit) {
        return digit.axis == kRows || digit.stride == 1;
      });
  for (tile::Digit &digit : registers)
    if (digit.axis == kCols)
      digit.extent = std::min<int64_t>(digit.extent, 4);
  return tile::makeLayout(layout.getContext(), registers, layout.getThreads());
}

/// Whether `condition` holds in any of this warp's rows.
static Val inAnyRow(Val condition) {
  return condition.b->wrap(tile::VoteOp::create(*condition.b, condition.value));
}

static Val isHuge(Val top) {
  return top.b->f32(kHugeTop) <= top.b->map<math::AbsFOp>(top);
}

// A NaN need not win a maximum: it spreads through its own weight.
static Val larger(Val a, Val b) { return a.b->map<arith::MaxNumFOp>(a, b); }

OnlineSoftmax::OnlineSoftmax(KernelBuilder &k, tile::LayoutAttr layout)
    : k(k), layout(layout), strip(stripOf(layout)) {
  auto sdpa = cast<SdpaOp>(k.problem.root());
  weightType = sdpa.getF32Weights() ? k.getF32Type() : weightTypeOf(k.problem);
  zeroesNanRows = sdpa.getZeroNanRows();
  if (hasPlainScores(sdpa)) {
    scale = scaleOf(k, log2e);
    exactScale =
        k.f32(std::exp2(std::ceil(std::log2(greatestScale(sdpa) * log2e))));
  }
  if (int64_t bytes = tile::ReduceOp::scratchBytes(
          RankedTensorType::get(layout.getShape(), k.getF32Type(), layout))) {
    maxScratch = k.allocateShared(bytes);
    sumScratch = k.allocateShared(bytes);
  }
}

Vals OnlineSoftmax::start() const {
  auto column = [&](Val x) {
    return k.broadcast(x, layout, {layout.getShape()[kRows], 1});
  };
  return {column(k.f32(-kInfinity)), column(k.f32(kLowestTop)),
          column(scale ? exactScale : k.f32(1)), k.broadcast(k.f32(0), strip)};
}

/// Returns the top and the row's scale.
Vals OnlineSoftmax::topOf(Val greatestScore) const {
  if (!scale)
    return {greatestScore, k.f32(1)};
  Val rowScale = k.select(isHuge(greatestScore * scale), exactScale, scale);
  return {greatestScore * rowScale, rowScale};
}

/// How far `scores` are above the top, in its units.
Val OnlineSoftmax::excessOf(Val scores, const Vals &state) const {
  if (!scale)
    return scores - state[kTop];
  return k.map<math::FmaOp>(scores, state[kRowScale],
                            k.map<arith::NegFOp>(state[kTop]));
}

Val OnlineSoftmax::weigh(Val excess) const {
  return k.roughExp2(scale ? excess : excess * k.f32(log2e));
}

/// With `zero_nan_rows`, a NaN reaches only a row's total. The output then
/// shows whether the values were finite, as a GEMM with zeros would.
Val OnlineSoftmax::forOutput(Val weights) const {
  return zeroesNanRows ? larger(weights, k.f32(0)) : weights;
}

OnlineSoftmax::Step OnlineSoftmax::step(Val scores, Vals &state) const {
  auto maximum = [](const Vals &a, const Vals &b) -> Vals {
    return {larger(a[0], b[0])};
  };
  state[kGreatest] =
      larger(state[kGreatest], k.reduceRows({scores}, maximum, maxScratch)[0]);

  // TF32 would round a greatest weight that is not 1, unseen by `partial`.
  Val slack = k.f32(weightType.isF32() ? 0 : kSlack);
  Val isAhead = slack < excessOf(state[kGreatest], state);
  auto follow = [&] {
    Vals next = state;
    Vals moved = topOf(state[kGreatest]);
    next[kTop] = k.select(isAhead, moved[0], state[kTop]);
    next[kRowScale] = k.select(isAhead, moved[1], state[kRowScale]);
    Val factor = weigh(state[kTop] - next[kTop]);
    next[kSums] = state[kSums] * inRowsOf(state[kSums], factor);
    next.push_back(factor);
    return next;
  };
  Vals same = state;
  same.push_back(k.broadcast(k.f32(1), layout, isAhead.shape()));
  state = k.when(inAnyRow(isAhead), follow, same);
  Val factor = state.pop_back_val();

  // Each thread sums its own columns. The sum is reduced across lanes once,
  // after the last tile.
  Val weights = weigh(excessOf(scores, state));
  int64_t width = strip.getShape()[kCols];
  for (int64_t col = 0; col < weights.shape()[kCols]; col += width)
    state[kSums] = state[kSums] + k.slice(weights, {0, col}, strip);
  return {forOutput(weights), forOutput(factor)};
}

Val OnlineSoftmax::hasMoved(Val factor) {
  TileBuilder &b = *factor.b;
  return inAnyRow(b.compare(arith::CmpFPredicate::UNE, factor, b.f32(1)));
}

Val OnlineSoftmax::rescale(Val output, Val factor) {
  auto scale = [&]() -> Vals { return {output * inRowsOf(output, factor)}; };
  return output.b->when(hasMoved(factor), scale, {output})[0];
}

Vals OnlineSoftmax::partial(Val output, const Vals &state) const {
  Val total = k.reduceRows({state[kSums]}, addEach, sumScratch)[0];
  // The greatest weight need not be 1. It is counted as the GEMM saw it, so
  // that a row that picks one key gives exactly its value. A log-sum-exp needs
  // the true total.
  Val greatest = weigh(excessOf(state[kGreatest], state));
  Val rounded = k.convert(k.convert(greatest, weightType), k.getF32Type());
  if (!cast<SdpaOp>(k.problem.space->roots().back()).getLogSumExp())
    total = total + inRowsOf(total, rounded - greatest);
  return {output, inRowsOf(output, state[kTop]), inRowsOf(output, total)};
}

Vals OnlineSoftmax::nothing() const {
  return {k.f32(0), k.f32(kLowestTop), k.f32(0)};
}

Vals OnlineSoftmax::merge(const Vals &a, const Vals &b) const {
  Val top = larger(a[1], b[1]);
  Vals factors = {weigh(a[1] - top), weigh(b[1] - top)};
  auto mix = [&](size_t entry, const Vals &by) {
    return k.map<math::FmaOp>(a[entry], by[0], b[entry] * by[1]);
  };
  return {mix(0, {forOutput(factors[0]), forOutput(factors[1])}), top,
          mix(2, factors)};
}

Val OnlineSoftmax::normalise(const Vals &partial) const {
  Val total = partial[2];
  Val inverse = total.like(1) / total;
  Val sawNoKey = equal(total, total.like(0));
  if (auto sdpa = cast<SdpaOp>(k.problem.root()); sdpa.getNanMaskedRows()) {
    Val keys = k.size(k.problem.sizes.sizesOf(sdpa.getKey()).end()[-2]);
    sawNoKey = equal(keys, keys.like(0));
  }
  return partial[0] * forOutput(k.select(sawNoKey, total, inverse));
}

Val OnlineSoftmax::logSumExp(const Vals &partial) const {
  Val top = partial[1];
  if (scale)
    top = k.select(isHuge(top), top / exactScale * scale, top) *
          k.f32(std::numbers::ln2);
  return top + k.map<math::LogOp>(partial[2]);
}

Vals OnlineSoftmax::results(const Vals &partial) const {
  Vals all;
  for (Operation *root : k.problem.space->roots())
    all.push_back(cast<SdpaOp>(root).getLogSumExp()
                      ? k.broadcast(logSumExp(partial), partial[0].layout())
                      : normalise(partial));
  return all;
}
