#include "CachePipe.h"

using namespace mlir;
using namespace raddle;

CachePipe::CachePipe(KernelBuilder &k, const CacheView &view, Point shape,
                     Type element, Pipe::Warps warps)
    : k(k), view(view), helpers(warps.filling),
      type(tile::SharedType::get(k.getContext(), shape[kRows], shape[kCols],
                                 element, view.view.axis, kVectorBytes)),
      cache(k, view, shape),
      pipe(k, k.schedule.getStages(),
           roundUp(type.getBytes(), tile::kSwizzleAlignment),
           {.reading = warps.reading, .filling = view.narrow ? helpers : 1}) {
  if (view.narrow)
    narrowPipe.emplace(k, k.schedule.getStages(), cache.room(),
                       Pipe::Warps{.reading = helpers});
}

void CachePipe::load(Val position, Val firstKey, Val length) const {
  cache.load(narrowPipe ? *narrowPipe : pipe, position, firstKey, length);
}

void CachePipe::widen(Val position, Val helper, Val firstKey,
                      Val length) const {
  if (!narrowPipe)
    return;
  narrowPipe->await(position);
  pipe.awaitEmpty(position);
  Val numbers = cache.at(narrowPipe->stage(position));
  auto widenPatch = [&](tile::LayoutAttr layout, Val row, Val col) {
    Val patch = k.read(numbers, row, col, layout);
    Val wide =
        view.narrow->widen(k, view.operand, patch, row, col, type.getElement());
    if (!view.needsClearing)
      return wide;
    // A weight of 0 would not cancel a NaN among the values past the length.
    Val keysLeft = length - firstKey - row;
    auto clear = [&]() -> Vals {
      return {k.select(k.iota(layout, kRows) < keysLeft, wide, wide.like(0))};
    };
    return k.when(keysLeft < k.index(layout.getShape()[kRows]), clear,
                  {wide})[0];
  };
  writePatches(k, type, pipe.stage(position), helper, helpers, widenPatch);
  pipe.signal(position);
  narrowPipe->release(position);
}
