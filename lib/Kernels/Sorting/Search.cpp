// Binary search. Each thread follows a few values at once, so that their loads
// overlap.

#include "Bisection.h"
#include "Emit/Algorithm.h"
#include "Emit/ElementwiseEmitter.h"

using namespace mlir;
using namespace raddle;

static void emitSearch(KernelBuilder &k) {
  const KernelSpace &space = *k.problem.space;
  auto search = cast<SearchOp>(k.problem.root());
  Point shape = {k.schedule.getTile()[0], k.schedule.getTile()[1]};
  tile::LayoutAttr layout =
      tile::blockedLayout(k.getContext(), shape, kCols, /*width=*/1, k.threads);
  Expr across = ceilDiv(space.col.extent, shape[kCols]);
  Val block = k.grid(ceilDiv(space.row.extent, shape[kRows]) * across);
  Span rows = {space.row, block / k.size(across) * shape[kRows], shape[kRows]};
  Span cols = {space.col, block % k.size(across) * shape[kCols], shape[kCols]};
  ElementwiseEmitter emitter(k, layout, rows, cols);
  Exprs index = space.find(search)->index;
  Val wanted = ordinalOf(emitter.evaluate(search.getValues(), index));

  Dimension probe("probe", k.problem.sizes.sizesOf(search.getSorted()).back());
  index.back() = probe.variable;
  index = broadcastIndex(search.getSorted(), index);
  Val count = countBefore(k.size(probe.extent), layout, [&](Val position) {
    ElementwiseEmitter probes(k, layout, rows, cols);
    probes.bind(probe.variable, position);
    Val found = ordinalOf(probes.evaluate(search.getSorted(), index));
    return search.getRight() ? found <= wanted : found < wanted;
  });
  emitter.define(search, k.convert(count, k.getI64Type()));
  for (size_t number : llvm::seq(k.problem.results().size()))
    emitter.storeResult(number);
}

static ScheduleAttr chooseSearch(Problem &problem) {
  constexpr int64_t kWarps = 4, kElements = 4 * kWarps * kWarpSize;
  const KernelSpace &space = *problem.space;
  // A dynamic row may be short, so other rows then share its tile.
  int64_t typical = space.row.extent == 1 ? kElements : kWarpSize;
  int64_t width = std::min(
      roundUpToPowerOfTwo(estimate(space.col.extent, typical)), kElements);
  return ScheduleAttr::get(problem.op.getContext(), {kElements / width, width},
                           kWarps, /*stages=*/1);
}

namespace raddle {
extern const Algorithm kSearch = {"binary search", withoutTma, chooseSearch,
                                  checkBlockedSchedule, emitSearch};
} // namespace raddle
