#include "Bisection.h"

#include "raddle/Dialect/Raddle/IR/Builders.h"

using namespace mlir;
using namespace raddle;

Val raddle::countBefore(Val length, tile::LayoutAttr layout,
                        function_ref<Val(Val)> isBefore) {
  TileBuilder &b = *length.b;
  Val zero = b.index(0);
  // The count lies from `range[0]` to `range[0] + range[1]`.
  auto halve = [&](const Vals &range) -> Vals {
    Val rest = range[1] / b.index(2);
    Val next = range[0] + (range[1] - rest);
    Val count = b.select(isBefore(next + -1), next, range[0]);
    return {zero < rest, count, rest};
  };
  Val none = b.broadcast(zero, layout);
  auto search = [&]() -> Vals {
    return {b.repeatWhile({none, length}, halve)[0]};
  };
  return b.when(zero < length, search, {none})[0];
}

Value raddle::constantLike(Val tile, Type type, int64_t number) {
  TileBuilder &b = *tile.b;
  Val scalar = b.constant(b.getIntegerAttr(type, number));
  return tile.layout() ? b.broadcast(scalar, tile.layout(), tile.shape()).value
                       : scalar.value;
}

Val raddle::ordinalOf(Val numbers) {
  TileBuilder &b = *numbers.b;
  return b.wrap(buildOrdinal(b, numbers.value, [&](Type type, int64_t number) {
    return constantLike(numbers, type, number);
  }));
}
