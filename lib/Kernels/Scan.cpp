// Running sums, products, minima and maxima. A warp, or a part of one, walks
// along a row a tile at a time and carries the total so far.

#include "Emit/Algorithm.h"
#include "Emit/ElementwiseEmitter.h"

#include "raddle/Dialect/Raddle/IR/Builders.h"

using namespace mlir;
using namespace raddle;

static Val combine(ReduceKind kind, Val before, Val after) {
  TileBuilder &b = *before.b;
  std::array both = {before, after};
  b.unify(both);
  return b.wrap(buildCombined(b, kind, both[0].value, both[1].value));
}

static void emitScan(KernelBuilder &k) {
  const KernelSpace &space = *k.problem.space;
  auto scan = cast<ScanOp>(k.problem.root());
  Type element = scan.getType().getElementType();
  Type wide = element.isFloat() ? k.getF32Type() : element;
  Point shape = {k.schedule.getTile()[0], k.schedule.getTile()[1]};
  tile::LayoutAttr layout = tile::warpRowLayout(
      k.getContext(), shape, kVectorBytes / elementBytes(scan), k.threads);
  Expr isAny = min(space.col.extent, k.problem.exprs().constant(1));
  Val row =
      k.grid(ceilDiv(space.row.extent, shape[kRows]) * isAny) * shape[kRows];

  // What lies past the end of a row only reaches results that are not stored.
  auto step = [&](Val col, const Vals &carried) -> Vals {
    ElementwiseEmitter emitter(k, layout, {space.row, row, shape[kRows]},
                               {space.col, col, shape[kCols]},
                               k.problem.guard.excess
                                   ? Problem::Assume::Alignment
                                   : Problem::Assume::AlignmentAndSizes);
    Val input = k.convert(
        emitter.evaluate(scan.getInput(), space.find(scan)->index), wide);
    auto [running, totals] = k.scanRows(
        k.broadcast(input, layout), [&](const Vals &a, const Vals &b) {
          return Vals{combine(scan.getKind(), a[0], b[0])};
        });
    Val isFirst = equal(col, col.like(0));
    auto carryOn = [&](Val value) {
      return k.select(isFirst, value,
                      combine(scan.getKind(), carried[0], value));
    };
    emitter.define(scan, k.convert(carryOn(running), element));
    for (size_t number : llvm::seq(k.problem.results().size()))
      emitter.storeResult(number);
    return {carryOn(totals)};
  };
  Val unused =
      k.broadcast(k.constant(k.getZeroAttr(wide)), layout, {shape[kRows], 1});
  Vals range = {k.index(0), k.size(space.col.extent), k.index(shape[kCols])};
  k.loop(range[0], range[1], range[2], {unused}, step);
}

static ScheduleAttr chooseScan(Problem &problem) {
  constexpr int64_t kWarps = 4;
  constexpr int64_t kPerThread = 16;
  const KernelSpace &space = *problem.space;
  auto scan = cast<ScanOp>(problem.root());
  int64_t lanes =
      std::min(kWarpSize, roundUpToPowerOfTwo(llvm::divideCeilSigned(
                              estimate(space.col.extent), kPerThread)));
  // If the rows are not contiguous, neighbouring threads take one row each.
  for (const Access &access : problem.largest(
           problem.loadsOf(scan.getInput(), space.find(scan)->index)))
    if (walksMemory(access.offset, space.row.variable) &&
        (problem.fixesOrder()
             ? scan.getDimAttr().getInt() + 1 != scan.getType().getRank()
             : estimate(space.row.extent) >= kWarpSize))
      lanes = 1;
  return ScheduleAttr::get(problem.op.getContext(),
                           {kWarps * kWarpSize / lanes, lanes * kPerThread},
                           kWarps, /*stages=*/1);
}

static std::string checkScan(Problem &problem, ScheduleAttr schedule) {
  ArrayRef<int64_t> tile = schedule.getTile();
  if (!llvm::all_of(tile, llvm::isPowerOf2_64) || tile.back() > 32 * kWarpSize)
    return "its tile sizes must be powers of two, with at most 1024 columns";
  return checkBlockedSchedule(problem, schedule);
}

namespace raddle {
extern const Algorithm kScan = {
    "scan",   withoutTma,         chooseScan,        checkScan,
    emitScan, /*remark=*/nullptr, tilesForShortRows, excessOfRows};
} // namespace raddle
