// Reductions over the same rows, and what is computed from them. A row that
// fits the tile is read once. A longer one is read once for each *round* of
// reductions that needs the round before, or else is shared by several blocks.

#include "Reducer.h"
#include "Schedules.h"
#include "Split.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

namespace {

/// How the elements lie in memory.
struct Orientation {
  explicit Orientation(Problem &problem) {
    const KernelSpace &space = *problem.space;
    SmallVector<Access> accesses;
    for (Operation *root : space.roots()) {
      auto reduce = cast<ReduceOp>(root);
      accesses.append(
          problem.loadsOf(reduce.getInput(), space.inputIndex(reduce)));
    }
    accesses = problem.largest(accesses);
    auto walks = [&](const Dimension &dimension) {
      return llvm::any_of(accesses, [&](const Access &access) {
        return walksMemory(access.offset, dimension.variable);
      });
    };
    axis = !walks(space.col) && walks(space.row) ? kRows : kCols;
    run = problem.runFor(accesses,
                         (axis == kRows ? space.row : space.col).variable);
    // A run of rows multiplies the states that a thread holds and exchanges.
    constexpr int64_t kMostRowsPerThread = 4;
    if (axis == kRows && llvm::any_of(space.roots(), [](Operation *root) {
          return Reducer::stateSize(cast<ReduceOp>(root)) > 1;
        }))
      run = std::min(run, kMostRowsPerThread);
  }

  int64_t axis, run;
};

class Reduction {
public:
  explicit Reduction(KernelBuilder &k);
  void emit();

private:
  using Round = std::vector<Reducer>;

  bool holdsWholeRows() const {
    return space.col.extent.range().upper <= tile[kCols];
  }
  Frame frameAt(Val col);
  void storeResults(Frame &frame, bool perRow);
  bool hasResults(bool perRow);
  Expr chooseSplits();
  Vals accumulate(const Round &round, Val from, Val to, Val step,
                  function_ref<Vals(Val)> load);
  Vals scan(const Round &round, Val from, Val step);
  void finish(const Round &round, const Vals &states);
  Vals combineBlocks(const Vals &states, const Split &split);

  KernelBuilder &k;
  const KernelSpace &space;
  Point tile;
  Orientation orientation;
  tile::LayoutAttr layout;
  Expr rowTiles;
  Val rowTile;
  std::deque<Round> rounds;
  SmallVector<std::pair<Value, Val>> finished;
};

} // namespace

/// The part of `states` that each of `round`'s reducers owns, in turn.
static SmallVector<Vals> splitStates(ArrayRef<Reducer> round,
                                     ArrayRef<Val> states) {
  SmallVector<Vals> parts;
  for (const Reducer &reducer : round) {
    parts.emplace_back(states.take_front(Reducer::stateSize(reducer.op)));
    states = states.drop_front(Reducer::stateSize(reducer.op));
  }
  return parts;
}

Reduction::Reduction(KernelBuilder &k)
    : k(k), space(*k.problem.space),
      tile{k.schedule.getTile()[0], k.schedule.getTile()[1]},
      orientation(k.problem),
      layout(tile::blockedLayout(k.getContext(), tile, orientation.axis,
                                 orientation.run, k.threads)),
      rowTiles(ceilDiv(space.row.extent, tile[kRows])) {
  DenseMap<Value, size_t> roundsNeeded;
  for (Operation &op : k.problem.op.getBody()->without_terminator()) {
    size_t needed = 0;
    for (Value operand : op.getOperands())
      needed = std::max(needed, roundsNeeded.lookup(operand));
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      rounds.resize(std::max(rounds.size(), ++needed));
      rounds[needed - 1].emplace_back(k, reduce);
    }
    for (Value result : op.getResults())
      roundsNeeded[result] = needed;
  }
}

Frame Reduction::frameAt(Val col) {
  // Only an empty row can leave a tile wholly outside it.
  bool mayLieOutside = holdsWholeRows() && space.col.extent.range().lower == 0;
  Frame frame(k, layout, {space.row, rowTile * tile[kRows], tile[kRows]},
              {space.col, col, mayLieOutside ? 0 : tile[kCols]});
  for (auto [root, value] : finished)
    frame.define(root, value);
  return frame;
}

bool Reduction::hasResults(bool perRow) {
  return llvm::any_of(k.problem.results(), [&](Value result) {
    return k.problem.placementOf(result)->perRow == perRow;
  });
}

void Reduction::storeResults(Frame &frame, bool perRow) {
  for (auto [number, result] : llvm::enumerate(k.problem.results()))
    if (k.problem.placementOf(result)->perRow == perRow)
      frame.storeResult(number);
}

/// Loops over the tiles of states that `load` gives, and reduces their rows.
Vals Reduction::accumulate(const Round &round, Val from, Val to, Val step,
                           function_ref<Vals(Val)> load) {
  Vals initial;
  for (const Reducer &reducer : round)
    for (Val nothing : reducer.identity())
      initial.push_back(k.broadcast(nothing, layout));
  Vals states =
      k.loop(from, to, step, initial, [&](Val position, const Vals &earlier) {
        Vals loaded = load(position);
        Vals next;
        for (auto [reducer, a, b] :
             llvm::zip_equal(round, splitStates(round, earlier),
                             splitStates(round, loaded)))
          next.append(reducer.combine(a, b));
        return next;
      });
  Vals rows;
  for (auto [reducer, state] :
       llvm::zip_equal(round, splitStates(round, states)))
    rows.append(reducer.combineRows(state));
  return rows;
}

Vals Reduction::scan(const Round &round, Val from, Val step) {
  return accumulate(round, from, k.size(space.col.extent), step, [&](Val col) {
    Frame frame = frameAt(col);
    Vals states;
    for (const Reducer &reducer : round)
      states.append(reducer.load(frame));
    return states;
  });
}

void Reduction::finish(const Round &round, const Vals &states) {
  for (auto [reducer, state] :
       llvm::zip_equal(round, splitStates(round, states)))
    finished.emplace_back(reducer.op, reducer.finish(state));
}

/// How many blocks share a row: enough to fill the chip, each with two steps.
Expr Reduction::chooseSplits() {
  ExprContext &exprs = k.problem.exprs();
  const Chip &chip = k.problem.chip;
  if (rounds.size() > 1 || hasResults(/*perRow=*/false))
    return exprs.constant(1);
  int64_t perMultiprocessor = chip.threadsPerMultiprocessor / 2 / k.threads + 1;
  return countParts(rowTiles, chip.multiprocessors * perMultiprocessor,
                    ceilDiv(space.col.extent, tile[kCols]), /*leastSteps=*/2);
}

/// Publishes this block's states. Gives whether it is the last of its row tile
/// to do so, and then the states of the whole rows, combined in a fixed order.
Vals Reduction::combineBlocks(const Vals &states, const Split &split) {
  // There may be very many tiles, but then none is shared.
  Expr isShared = min(split.parts - 1, k.problem.exprs().constant(1));
  Partials partials(k, split, rowTiles * isShared, tile[kRows]);
  Val isLast = partials.publish(states);
  auto gather = [&](Val first) {
    Vals nothing;
    for (const Reducer &reducer : rounds.front())
      nothing.append(reducer.identity());
    Val part = first + k.iota(layout, kCols);
    Val row = k.iota(layout, kRows);
    return partials.load(layout, part, row, /*col=*/{}, part < split.count,
                         nothing);
  };
  Vals result = {isLast};
  result.append(k.when(
      isLast,
      [&] {
        Val zero = k.index(0);
        return accumulate(rounds.front(), zero, split.count,
                          k.index(tile[kCols]), gather);
      },
      states));
  return result;
}

void Reduction::emit() {
  Val zero = k.index(0);
  if (holdsWholeRows()) {
    rowTile = k.grid(rowTiles);
    Frame frame = frameAt(zero);
    for (const Round &round : rounds)
      for (const Reducer &reducer : round)
        frame.define(reducer.op, reducer.reduceWhole(frame));
    storeResults(frame, /*perRow=*/true);
    return storeResults(frame, /*perRow=*/false);
  }

  Split split(k, rowTiles, chooseSplits());
  rowTile = split.tile;
  Val isLast;
  for (const Round &round : rounds) {
    Val from = split.part * tile[kCols];
    Vals states = scan(round, from, split.count * tile[kCols]);
    if (split.parts != 1) {
      Vals alone = {k.constant(k.getBoolAttr(true))};
      alone.append(states);
      Vals combined = k.when(
          zero + 1 < split.count, [&] { return combineBlocks(states, split); },
          alone);
      isLast = combined.front();
      states.assign(combined.begin() + 1, combined.end());
    }
    finish(round, states);
  }
  Frame rows = frameAt(zero);
  rows.restrictTo(isLast);
  storeResults(rows, /*perRow=*/true);
  if (!hasResults(/*perRow=*/false))
    return;
  Val cols = k.size(space.col.extent);
  k.loop(zero, cols, k.index(tile[kCols]), {}, [&](Val col, const Vals &) {
    Frame frame = frameAt(col);
    storeResults(frame, /*perRow=*/false);
    return Vals();
  });
}

//===----------------------------------------------------------------------===//
// Choosing the tile
//===----------------------------------------------------------------------===//

static ScheduleAttr chooseReduction(Problem &problem) {
  const KernelSpace &space = *problem.space;
  auto [axis, run] = Orientation(problem);
  int64_t rows = estimate(space.row.extent);
  int64_t cols = std::max<int64_t>(space.col.extent.range().upper, 1);
  // The elements of a thread: of a whole row, and of one step of a loop.
  int64_t mostHeld = run > 1 ? 32 : (problem.isTuned() ? 16 : 8);
  int64_t perStep = std::max(
      run, mostHeld / 2 / roundUpToPowerOfTwo(std::ssize(space.roots())));
  auto schedule = [&](Point tile, int64_t threads) {
    return ScheduleAttr::get(problem.op.getContext(), tile, threads / kWarpSize,
                             1);
  };

  if (axis == kRows) {
    constexpr int64_t kThreads = 256;
    int64_t along = std::min(
        roundUpToPowerOfTwo(llvm::divideCeilSigned(rows, run)), kThreads);
    if (cols <= mostHeld / run)
      return schedule({along * run, cols}, std::max(along, kWarpSize));
    // 128 bytes of each line, and the other threads on other lines.
    along = std::min<int64_t>(along, run > 1 ? 8 : 32);
    int64_t across = kThreads / along;
    int64_t step = cols <= across * mostHeld / run ? roundUp(cols, across)
                                                   : across * perStep / run;
    return schedule({along * run, step}, kThreads);
  }

  int64_t mostThreads = run > 1 ? 512 : 256;
  if (cols > mostThreads * mostHeld) {
    int64_t threads = space.col.extent.asConstant() || rows < 64 ? 256 : 128;
    return schedule({1, threads * perStep}, threads);
  }
  int64_t runs = llvm::divideCeilSigned(cols, run);
  int64_t along = std::min(roundUpToPowerOfTwo(runs), kWarpSize);
  while (roundUp(runs, along) / along * run > mostHeld)
    along *= 2;
  runs = roundUp(runs, along);
  int64_t threads = std::max<int64_t>(along, 128);
  int64_t height = threads / std::gcd(threads, runs);
  // Short rows leave a thread little to load, so give it more of them.
  while (2 * height * runs * run <= threads * mostHeld / 2 &&
         rows / height >= 8 * problem.chip.multiprocessors)
    height *= 2;
  return schedule({height, runs * run}, threads);
}

const FamilySchedule raddle::kReduction = {
    chooseReduction, checkBlockedSchedule,
    [](KernelBuilder &k) { Reduction(k).emit(); }};
