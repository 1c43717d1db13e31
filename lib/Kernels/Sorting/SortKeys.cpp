// Sorts of distinct integers. A block sorts a short span in its registers.
// Sorted runs are merged by rank: each key counts the smaller keys of the other
// runs by binary search, and so finds its place without waiting for any block.

#include "Bisection.h"
#include "Emit/Algorithm.h"
#include "Emit/ElementwiseEmitter.h"

using namespace mlir;
using namespace raddle;

namespace {

/// What both forms know of the op.
struct Keys {
  explicit Keys(Problem &problem)
      : op(cast<SortKeysOp>(problem.root())), span(op.getSpanAttr().getInt()),
        run(op.getRunAttr().getInt()),
        along("key", problem.sizes.sizesOf(op.getKeys()).back()),
        index(problem.space->find(op)->index) {
    index.back() = along.variable;
  }

  /// The width of a network that takes any span.
  int64_t widest() const {
    return roundUpToPowerOfTwo(
        std::clamp<int64_t>(along.extent.range().upper, 1, span));
  }

  SortKeysOp op;
  int64_t span, run;
  Dimension along;
  Exprs index;
};

} // namespace

static Point tileOf(ScheduleAttr schedule) {
  return {schedule.getTile()[0], schedule.getTile()[1]};
}

/// The rows of this block, and the first of its columns below `cols`.
static std::pair<Span, Val> assignTile(KernelBuilder &k, Expr cols) {
  const KernelSpace &space = *k.problem.space;
  Point shape = tileOf(k.schedule);
  Expr across = ceilDiv(cols, shape[kCols]);
  Val block = k.grid(ceilDiv(space.row.extent, shape[kRows]) * across);
  return {{space.row, block / k.size(across) * shape[kRows], shape[kRows]},
          block % k.size(across) * shape[kCols]};
}

static void storeAll(ElementwiseEmitter &emitter, Val sorted) {
  emitter.define(emitter.k.problem.root()->getResult(0), sorted);
  for (size_t number : llvm::seq(emitter.k.problem.results().size()))
    emitter.storeResult(number);
}

static Expr excessOfKeys(Problem &problem, ScheduleAttr own,
                         ArrayRef<ScheduleAttr> = {}) {
  return max(Keys(problem).along.extent - own.getTile().back(),
             problem.exprs().constant(0));
}

static void emitNetwork(KernelBuilder &k, Keys &keys) {
  k.nameForm("network");
  const KernelSpace &space = *k.problem.space;
  Point shape = tileOf(k.schedule);
  if (shape[kCols] < keys.widest())
    k.problem.guard.excess = excessOfKeys(k.problem, k.schedule);
  // Neighbours meet most often, so a thread holds one run.
  tile::LayoutAttr layout = tile::blockedLayout(
      k.getContext(), shape, kCols,
      std::max<int64_t>(shape[kRows] * shape[kCols] / k.threads, 1), k.threads);
  auto [rows, col] = assignTile(k, space.col.extent);
  ElementwiseEmitter input(k, layout, rows, {keys.along, col, shape[kCols]},
                           Problem::Assume::Alignment);
  Val given = input.evaluate(keys.op.getKeys(), keys.index);
  Val last = given.like(llvm::maxIntN(given.element().getIntOrFloatBitWidth()));
  given = k.broadcast(k.select(input.inBounds(kCols), given, last), layout);

  int64_t count = roundUpToPowerOfTwo(
      std::clamp<int64_t>(space.col.extent.range().upper, 1, shape[kCols]));
  IntegerAttr scratch;
  if (int64_t bytes = tile::SortOp::scratchBytes(
          cast<RankedTensorType>(given.value.getType()), k.threads))
    scratch = k.getI64IntegerAttr(k.allocateShared(bytes));
  ElementwiseEmitter output(k, layout, rows, {space.col, col, shape[kCols]},
                            Problem::Assume::Alignment);
  storeAll(output,
           k.wrap(tile::SortOp::create(k, given.value, count, scratch)));
}

static void emitMerge(KernelBuilder &k, Keys &keys) {
  k.nameForm("merge");
  const KernelSpace &space = *k.problem.space;
  Point shape = tileOf(k.schedule);
  tile::LayoutAttr layout =
      tile::blockedLayout(k.getContext(), shape, kCols, /*width=*/1, k.threads);
  auto [rows, col] = assignTile(k, keys.along.extent);
  Span cols = {keys.along, col, shape[kCols]};
  ElementwiseEmitter input(k, layout, rows, cols);
  Val own = input.evaluate(keys.op.getKeys(), keys.index);

  // These two stay within the kernel's indices.
  auto capped = [&](int64_t length) {
    return k.size(min(keys.along.extent, k.problem.exprs().constant(length)));
  };
  Val span = capped(keys.span), run = capped(keys.run);
  Val begin = col - col % span;
  Val size = min(k.size(keys.along.extent) - begin, span);
  Val ownRun = (col - begin) / run;
  Dimension probe("probe", keys.along.extent);
  Exprs index = keys.index;
  index.back() = probe.variable;
  auto addRun = [&](Val number, const Vals &rank) -> Vals {
    Val start = number * run;
    Val length =
        k.select(equal(number, ownRun), k.index(0), min(size - start, run));
    return {rank[0] + countBefore(length, layout, [&](Val position) {
              ElementwiseEmitter probes(k, layout, rows, cols);
              probes.bind(probe.variable, begin + start + position);
              return probes.evaluate(keys.op.getKeys(), index) < own;
            })};
  };
  Val first = k.broadcast(col - ownRun * run + k.iota(layout, kCols), layout);
  Val rank = k.repeat((size + -1) / run + 1, {first}, addRun)[0];

  ElementwiseEmitter output(k, layout, rows, {space.col, col, /*granule=*/1});
  output.bind(space.col.variable, rank);
  output.restrictTo(input.inBounds(kCols) & (rank < k.size(space.col.extent)));
  storeAll(output, own);
}

static void emitSortKeys(KernelBuilder &k) {
  Keys keys(k.problem);
  keys.run == 1 ? emitNetwork(k, keys) : emitMerge(k, keys);
}

static ScheduleAttr networkOf(Problem &problem, int64_t width) {
  constexpr int64_t kLeastWarps = 4;
  // With few rows, more threads shorten the chain of steps in each.
  bool isFew = problem.space->row.extent.range().upper * 1.0 * width <=
               1024.0 * problem.chip.multiprocessors;
  int64_t perThread = isFew ? 4 : 8;
  int64_t elements = std::max(width, kLeastWarps * kWarpSize * perThread);
  return ScheduleAttr::get(problem.op.getContext(), {elements / width, width},
                           elements / perThread / kWarpSize, /*stages=*/1);
}

static ScheduleAttr chooseSortKeys(Problem &problem) {
  constexpr int64_t kWarps = 4, kMerged = 4 * kWarps * kWarpSize;
  Keys keys(problem);
  if (keys.run == 1)
    return networkOf(problem, keys.widest());
  return ScheduleAttr::get(problem.op.getContext(),
                           {1, std::min(keys.run, kMerged)}, kWarps,
                           /*stages=*/1);
}

static SmallVector<ScheduleAttr> listNarrowNetworks(Problem &problem,
                                                    ScheduleAttr) {
  Keys keys(problem);
  SmallVector<ScheduleAttr> narrow;
  for (int64_t width : {16, 128, 1024})
    if (keys.run == 1 && keys.along.extent.range().lower <= width &&
        width < keys.widest() &&
        problem.space->row.extent.range().upper > problem.chip.multiprocessors)
      narrow.push_back(networkOf(problem, width));
  return narrow;
}

static std::string checkSortKeys(Problem &problem, ScheduleAttr schedule) {
  Keys keys(problem);
  ArrayRef<int64_t> tile = schedule.getTile();
  int64_t most = keys.run == 1 ? keys.span : keys.run;
  if (!llvm::all_of(tile, llvm::isPowerOf2_64) || tile.back() > most)
    return llvm::formatv(
        "its tile sizes must be powers of two, with at most {0} columns", most);
  return checkBlockedSchedule(problem, schedule);
}

namespace raddle {
extern const Algorithm kSortKeys = {
    "sort",       withoutTma,         chooseSortKeys,     checkSortKeys,
    emitSortKeys, /*remark=*/nullptr, listNarrowNetworks, excessOfKeys};
} // namespace raddle
