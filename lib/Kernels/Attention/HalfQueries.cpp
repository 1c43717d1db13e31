#include "HalfQueries.h"

using namespace mlir;
using namespace raddle;

/// With this factor, f16 holds every bf16 from 2^-23 to 1020.
static constexpr double kLift = 64;

HalfQueries::HalfQueries(KernelBuilder &k, TiledMma wide,
                         const StreamedOperand &keys, Val queries)
    : k(k), mma{k.getF16Type(), /*usesTensorCores=*/true, wide.warps},
      reader(k, mma, keys, kCols) {
  Point shape = cast<tile::SharedType>(queries.value.getType()).getShape();
  auto type = tile::SharedType::get(k.getContext(), shape[kRows], shape[kCols],
                                    mma.element, kCols, kVectorBytes);
  copy = k.shared(type, k.index(k.allocateShared(type.getBytes())));
  Val zero = k.index(0);
  Type f32 = k.getF32Type();
  Val given = k.convert(
      k.read(queries, zero, zero,
             tile::blockedLayout(k.getContext(), shape, kCols, 8, k.threads)),
      f32);
  Val lifted = given * k.f32(kLift);
  Val kept = k.convert(k.convert(lifted, mma.element), f32) * k.f32(1 / kLift);
  k.write(
      k.convert(k.select(equal(kept, given), lifted, k.f32(NAN)), mma.element),
      copy);
}

Val HalfQueries::score(Val keys, Point shape,
                       function_ref<Val()> inBf16) const {
  Val scores = reader.multiply(
      [&](int64_t from) { return mma.readLhs(copy, shape, k.index(from)); },
      keys, mma.zeros(k, shape));
  scores = scores * k.f32(1 / kLift);
  // A NaN in a query reaches all its scores.
  Val first =
      k.slice(scores, {0, 0},
              mma.layouts({shape[kRows], mma.granule()[kCols]}).accumulator);
  Val isNan = k.compare(arith::CmpFPredicate::UNO, first, first);
  return k.when(k.wrap(tile::VoteOp::create(k, isNan.value)),
                [&]() -> Vals { return {inBf16()}; }, {scores})[0];
}
