// A weight is 2^(score * scale - top), where top is the rounded product of the
// greatest score and the scale. That rounding is common to a row and cancels,
// but it grows with top until a weight would overflow. From `kHugeTop` on, the
// scale is therefore a power of two, which makes the product exact.
// Neighbouring f32 scores are a factor of two or more apart in weight there, so
// that changes about as much as their own rounding does.
//
// Other scores stay in natural units, because the lowest finite bias would
// overflow in those of log 2.

#include "OnlineSoftmax.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace raddle;

using std::numbers::log2e;

static constexpr double kInfinity = std::numeric_limits<double>::infinity();
static constexpr double kHugeTop = 0x1p25;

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

/// A column, in the layout of another tile whose rows lie alike.
static Val inRowsOf(Val other, Val column) {
  return column.b->broadcast(column, tile::layoutOf(other.value.getType()),
                             column.shape());
}

/// The narrowest tile in which each thread holds some columns of its rows.
static tile::LayoutAttr stripOf(tile::LayoutAttr layout) {
  auto registers =
      llvm::filter_to_vector(layout.getRegisters(), [](tile::Digit digit) {
        return digit.axis == kRows || digit.stride == 1;
      });
  return tile::makeLayout(layout.getContext(), registers, layout.getThreads());
}

static Val isHuge(Val top) {
  return top.b->f32(kHugeTop) <= top.b->map<math::AbsFOp>(top);
}

// A NaN need not win a maximum: it spreads through its own weight.
static Val larger(Val a, Val b) { return a.b->map<arith::MaxNumFOp>(a, b); }

OnlineSoftmax::OnlineSoftmax(KernelBuilder &k, tile::LayoutAttr layout)
    : k(k), layout(layout), strip(stripOf(layout)) {
  auto sdpa = cast<SdpaOp>(k.problem.root());
  weightType = weightTypeOf(sdpa);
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

/// Each row's greatest score and its top, and each thread's part of the sums of
/// the weights.
Vals OnlineSoftmax::start() const {
  Val none =
      k.broadcast(k.f32(-kInfinity), layout, {layout.getShape()[kRows], 1});
  return {none, none, k.broadcast(k.f32(0), strip)};
}

Val OnlineSoftmax::topOf(Val greatestScore) const {
  if (!scale)
    return greatestScore;
  Val top = greatestScore * scale;
  Val exact = greatestScore * exactScale;
  return k.select(isHuge(top), exact, top);
}

/// A row that has seen no key yet gets weights of 0, not NaN.
Val OnlineSoftmax::shiftOf(Val top) const {
  Val isEmpty = equal(top, k.f32(-kInfinity));
  return k.select(isEmpty, k.f32(0), top);
}

/// The weight of `x`, which is in the units of a top.
Val OnlineSoftmax::decay(Val x, Val shift) const {
  x = x - shift;
  return k.map<math::Exp2Op>(scale ? x : x * k.f32(log2e));
}

Val OnlineSoftmax::weigh(Val scores, Val top) const {
  Val shift = shiftOf(top);
  if (!scale)
    return decay(scores, shift);
  Val rowScale = k.select(isHuge(top), exactScale, scale);
  return k.map<math::Exp2Op>(
      k.map<math::FmaOp>(scores, rowScale, k.map<arith::NegFOp>(shift)));
}

OnlineSoftmax::Step OnlineSoftmax::step(Val scores, Vals &state) const {
  auto maximum = [](const Vals &a, const Vals &b) -> Vals {
    return {larger(a[0], b[0])};
  };
  Val greatest =
      larger(state[0], k.reduceRows({scores}, maximum, maxScratch)[0]);
  Val top = topOf(greatest);
  Val factor = decay(state[1], shiftOf(top));
  Val weights = weigh(scores, top);

  // Each thread sums its own columns; the lanes meet once, after the last tile.
  Val first = k.slice(weights, {0, 0}, strip);
  Val sums = k.map<math::FmaOp>(state[2], inRowsOf(first, factor), first);
  int64_t width = strip.getShape()[kCols];
  for (int64_t col = width; col < weights.shape()[kCols]; col += width)
    sums = sums + k.slice(weights, {0, col}, strip);
  state = {greatest, top, sums};
  return {weights, factor};
}

Val OnlineSoftmax::rescale(Val output, Val factor) {
  return output * inRowsOf(output, factor);
}

Vals OnlineSoftmax::partial(Val output, const Vals &state) const {
  Val total = k.reduceRows({state[2]}, addEach, sumScratch)[0];
  // The greatest weight is only close to 1. Counted as the product saw it, a
  // row that picks one key gives exactly its value.
  Val greatest = weigh(state[0], state[1]);
  Val rounded = k.convert(k.convert(greatest, weightType), k.getF32Type());
  total = total + inRowsOf(total, rounded - greatest);
  return {output, inRowsOf(output, state[1]), inRowsOf(output, total)};
}

Vals OnlineSoftmax::nothing() const {
  return {k.f32(0), k.f32(-kInfinity), k.f32(0)};
}

Vals OnlineSoftmax::merge(const Vals &a, const Vals &b) const {
  Val top = larger(a[1], b[1]);
  Val shift = shiftOf(top);
  Vals factors = {decay(a[1], shift), decay(b[1], shift)};
  auto mix = [&](size_t entry) {
    return k.map<math::FmaOp>(a[entry], factors[0], b[entry] * factors[1]);
  };
  return {mix(0), top, mix(2)};
}

Val OnlineSoftmax::normalise(const Vals &partial) const {
  Val total = partial[2];
  Val inverse = total.like(1) / total;
  Val sawNoKey = equal(total, total.like(0));
  if (auto sdpa = cast<SdpaOp>(k.problem.root()); sdpa.getNanMaskedRows()) {
    Val keys = k.size(k.problem.sizes.sizesOf(sdpa.getKey()).end()[-2]);
    sawNoKey = equal(keys, keys.like(0));
  }
  return partial[0] * k.select(sawNoKey, total, inverse);
}
