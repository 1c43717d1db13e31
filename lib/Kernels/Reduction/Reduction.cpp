// Reductions over the same rows, and what is computed from them. A row that
// fits the tiles of a block or of a cluster is read once. A longer one is read
// once for each *round* of reductions that needs the round before, except for
// the steps that the block keeps on chip.

#include "Common/StageRing.h"
#include "Emit/Algorithm.h"
#include "KeptSteps.h"
#include "OnlineSum.h"
#include "ReductionTiles.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

namespace {

/// Reductions that share a pass over the row.
using Round = std::vector<std::unique_ptr<Reducer>>;

class Reduction {
public:
  explicit Reduction(KernelBuilder &k);
  void emit();

private:
  bool holdsWholeRows() const {
    return k.problem.guard.excess ||
           space.col.extent.range().upper <= tile[kCols] * cluster;
  }
  bool hasStages() const { return k.schedule.getStages() > 1; }
  bool hasResults(bool perRow) const;
  void formRounds();
  Expr chooseParts();
  ElementwiseEmitter emitterAt(Val col, int64_t granule);
  void storeResults(ElementwiseEmitter &emitter, bool perRow);
  void storeRows(Val condition);
  Vals combineRows(const Round &round, const Vals &states);
  Vals scan(const Round &round);
  Vals combineBlocks(const Vals &states);
  Val findMean(ReduceOp op) const;
  ElementwiseEmitter wholeRows();
  void finishInRegisters(ElementwiseEmitter &emitter);
  void emitInRegisters();
  void emitPersistent();
  Vals forEachStep(bool backwards, Vals carried, KeptSteps::Step step);
  void emitLoops();

  KernelBuilder &k;
  const KernelSpace &space;
  Point tile;
  int64_t cluster;
  Orientation orientation;
  /// The layouts of the tile, and of a narrow tile with one run for each
  /// thread.
  tile::LayoutAttr layout, narrow;
  Expr rowTiles;
  std::optional<CrossBlockSplit> split;
  std::optional<ClusterReduction> inCluster;
  std::optional<KeptSteps> kept;
  std::deque<Round> rounds;
  SmallVector<std::pair<Value, Val>> finished;
};

} // namespace

/// Gives each of `round`'s reducers its part of `states`, and joins what
/// `change` returns for each.
static Vals forEach(const Round &round, ArrayRef<Val> states,
                    function_ref<Vals(const Reducer &, const Vals &)> change) {
  Vals changed;
  for (const Reducer &reducer : llvm::make_pointee_range(round)) {
    changed.append(
        change(reducer, Vals(states.take_front(reducer.stateSize()))));
    states = states.drop_front(reducer.stateSize());
  }
  return changed;
}

Reduction::Reduction(KernelBuilder &k)
    : k(k), space(*k.problem.space),
      tile{k.schedule.getTile()[0], k.schedule.getTile()[1]},
      cluster(k.schedule.getCluster()),
      orientation(k.problem, /*mayAssumeSizes=*/!k.problem.guard.excess ||
                                 tile[kRows] == 1),
      rowTiles(ceilDiv(space.row.extent, tile[kRows])) {
  auto blocked = [&](int64_t cols) {
    return tile::blockedLayout(k.getContext(), {tile[kRows], cols},
                               orientation.axis, orientation.run, k.threads);
  };
  layout = blocked(tile[kCols]);
  int64_t cols =
      orientation.axis == kCols ? std::gcd(orientation.run, tile[kCols]) : 1;
  for (const tile::Digit &digit : layout.getThreads())
    cols *= digit.movesAlong(kCols) ? digit.extent : 1;
  narrow = blocked(cols);
}

bool Reduction::hasResults(bool perRow) const {
  return llvm::any_of(k.problem.results(), [&](Value result) {
    return k.problem.placementOf(result)->perRow == perRow;
  });
}

void Reduction::formRounds() {
  DenseMap<Value, size_t> roundsNeeded;
  ClusterReduction *sharers = inCluster ? &*inCluster : nullptr;
  for (Operation &op : k.problem.op.getBody()->without_terminator()) {
    size_t needed = 0;
    for (Value operand : op.getOperands())
      needed = std::max(needed, roundsNeeded.lookup(operand));
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      if (!holdsWholeRows() && OnlineSum::matches(space, reduce)) {
        rounds[needed - 1].push_back(
            std::make_unique<OnlineSum>(k, reduce, sharers));
      } else {
        rounds.resize(std::max(rounds.size(), ++needed));
        rounds[needed - 1].push_back(
            std::make_unique<Reducer>(k, reduce, sharers));
      }
    }
    for (Value result : op.getResults())
      roundsNeeded[result] = needed;
  }
}

/// How many blocks share a row without a cluster: enough to fill the chip.
Expr Reduction::chooseParts() {
  const Chip &chip = k.problem.chip;
  if (holdsWholeRows() || hasStages() || rounds.size() > 1 ||
      hasResults(/*perRow=*/false))
    return k.problem.exprs().constant(1);
  int64_t perMultiprocessor = chip.threadsPerMultiprocessor / 2 / k.threads + 1;
  constexpr int64_t kTypicalTiles = 8;
  Expr tiles = k.problem.fixesOrder()
                   ? k.problem.exprs().constant(kTypicalTiles)
                   : rowTiles;
  return countParts(tiles, chip.multiprocessors * perMultiprocessor,
                    ceilDiv(space.col.extent, tile[kCols]), /*leastSteps=*/2);
}

ElementwiseEmitter Reduction::emitterAt(Val col, int64_t granule) {
  // With few blocks for each row, the last cluster may have blocks without a
  // row.
  bool mayLackRow = inCluster && split->parts != cluster;
  ElementwiseEmitter emitter(
      k, layout,
      {space.row, split->tile * tile[kRows], mayLackRow ? 0 : tile[kRows]},
      {space.col, col, granule});
  for (auto [root, value] : finished)
    emitter.define(root, value);
  return emitter;
}

void Reduction::storeResults(ElementwiseEmitter &emitter, bool perRow) {
  for (auto [number, result] : llvm::enumerate(k.problem.results()))
    if (k.problem.placementOf(result)->perRow == perRow)
      emitter.storeResult(number);
}

/// Stores the results that have one element for each row, if `condition` holds.
void Reduction::storeRows(Val condition) {
  Val zero = k.index(0);
  ElementwiseEmitter rows = emitterAt(zero, tile[kCols]);
  rows.restrictTo(inCluster ? equal(split->part, zero) : condition);
  storeResults(rows, /*perRow=*/true);
}

/// The mean in f32 of what `op` reduces, if that is finished.
Val Reduction::findMean(ReduceOp op) const {
  for (auto [root, value] : finished) {
    auto other = root.getDefiningOp<ReduceOp>();
    if (other.getKind() == ReduceKind::Mean && value.element().isF32() &&
        other.getInput() == op.getInput() &&
        space.inputIndex(other) == space.inputIndex(op))
      return value;
  }
  return {};
}

ElementwiseEmitter Reduction::wholeRows() {
  // A tile lies wholly outside an empty row, and the tile of the last block
  // that shares a row in a cluster may too.
  int64_t granule = space.col.extent.range().lower <= 0
                        ? 0
                        : tile[kCols] * split->parts.asConstant().value_or(0);
  return emitterAt(split->part * tile[kCols], granule);
}

void Reduction::finishInRegisters(ElementwiseEmitter &emitter) {
  for (const Round &round : rounds) {
    for (const Reducer &reducer : llvm::make_pointee_range(round)) {
      finished.emplace_back(reducer.op,
                            reducer.reduceWhole(emitter, findMean(reducer.op)));
      emitter.define(reducer.op, finished.back().second);
    }
  }
  storeResults(emitter, /*perRow=*/false);
  storeRows({});
}

void Reduction::emitInRegisters() {
  k.nameForm("rows in registers");
  // One block alone would leave the memory idle while it computes.
  if (k.threads >= 256 && tile[kRows] * tile[kCols] <= kHeldByBlock)
    k.limitRegisters(128);
  ElementwiseEmitter emitter = wholeRows();
  finishInRegisters(emitter);
}

/// The block takes one tile after another, while the next ones are prefetched.
void Reduction::emitPersistent() {
  k.nameForm("prefetched rows");
  int64_t count = k.schedule.getStages();
  RowStages stages(k, orientation.run);
  const RowInputs &inputs = stages.inputs;
  Val blocks = k.keepResident(
      residentRowBlocks(k.problem.chip, tile[kRows] * tile[kCols], k.threads,
                        count * stages.bytesOfStage()));
  Val first = split->tile;
  Val end = k.size(rowTiles);
  auto rowsOf = [&](Val number) {
    split->tile = number;
    return wholeRows();
  };
  auto fetch = [&](Val number, Val stage) {
    k.when(number < end, [&] {
      ElementwiseEmitter emitter = rowsOf(number);
      stages.fetch(emitter, stage);
      return Vals();
    });
    k.commit();
  };
  StageRing ring(k, /*first=*/0, /*stride=*/1, count - 1);
  ring.start(
      [&](int64_t step, Val stage) { fetch(first + blocks * step, stage); });
  ElementwiseEmitter anyRows = rowsOf(first);
  Vals common(llvm::map_range(
      inputs.common, [&](const Access &input) { return anyRows.load(input); }));

  k.loop(first, end, blocks, ring.firstStages(),
         [&](Val number, const Vals &now) {
           Val stage = now[0];
           Val spent = now[1];
           ring.wait();
           // The barrier also frees the shared memory of the reductions.
           k.barrier();
           fetch(number + blocks * ring.ahead, spent);
           ElementwiseEmitter emitter = rowsOf(number);
           stages.supply(emitter, stage);
           for (auto [input, value] : llvm::zip_equal(inputs.common, common))
             emitter.supply(input, value);
           finishInRegisters(emitter);
           return Vals{ring.after(stage), stage};
         });
}

/// Runs `step` on this block's steps of the rows. Those that it does not keep
/// come first, and may go `backwards`.
Vals Reduction::forEachStep(bool backwards, Vals carried,
                            KeptSteps::Step step) {
  Val from = split->part * tile[kCols];
  Val stride = split->count * tile[kCols];
  Val end = kept ? k.index(kept->firstCol()) : k.size(space.col.extent);
  auto read = [&](Val col, const Vals &earlier) {
    ElementwiseEmitter emitter = emitterAt(col, tile[kCols]);
    return step(emitter, col, earlier);
  };
  bool keepsAll = kept && kept->firstCol() == 0;
  if (!keepsAll && backwards) {
    Val left = end - from;
    Val last = from + (left + -1) / stride * stride;
    carried = k.loop(k.index(0), left, stride, carried,
                     [&](Val back, const Vals &earlier) {
                       return read(last - back, earlier);
                     });
  } else if (!keepsAll) {
    carried = k.loop(from, end, stride, carried, read);
  }
  return kept ? kept->forEach(carried, step) : carried;
}

/// The states of whole rows, in the tile's layout, from narrow tiles of states.
Vals Reduction::combineRows(const Round &round, const Vals &states) {
  Vals rows = forEach(round, states, std::mem_fn(&Reducer::combineRows));
  for (Val &row : rows)
    row = k.broadcast(row, layout, row.shape());
  return rows;
}

/// Reduces this block's steps of the rows.
Vals Reduction::scan(const Round &round) {
  Val from = split->part * tile[kCols];
  Vals running;
  for (const Reducer &reducer : llvm::make_pointee_range(round))
    running.append(reducer.start(narrow, from));
  running = forEachStep(
      /*backwards=*/false, running,
      [&](ElementwiseEmitter &emitter, Val col, const Vals &earlier) {
        return forEach(round, earlier,
                       [&](const Reducer &reducer, const Vals &own) {
                         return reducer.absorb(own, emitter, col);
                       });
      });
  return combineRows(round,
                     forEach(round, running, std::mem_fn(&Reducer::settle)));
}

/// Publishes this block's states. Returns whether it is the last of its row
/// tile to do so, and then the states of the whole rows, combined in a fixed
/// order.
Vals Reduction::combineBlocks(const Vals &states) {
  // There may be very many tiles, but then none is split.
  Expr isShared = min(split->parts - 1, k.problem.exprs().constant(1));
  Partials partials(k, *split, rowTiles * isShared, tile[kRows]);
  Val isLast = partials.publish(states);
  const Round &round = rounds.front();
  auto gather = [&] {
    Vals nothing;
    for (const Reducer &reducer : llvm::make_pointee_range(round))
      nothing.append(reducer.identity());
    Vals all = nothing;
    for (Val &state : all)
      state = k.broadcast(state, narrow);
    tile::LayoutAttr loaded = orientation.axis == kCols ? narrow : layout;
    Val zero = k.index(0);
    all = k.loop(zero, split->count, k.index(loaded.getShape()[kCols]), all,
                 [&](Val first, const Vals &earlier) {
                   Val part = first + k.iota(loaded, kCols);
                   Val row = k.iota(loaded, kRows);
                   Vals others = partials.load(loaded, part, row, /*col=*/{},
                                               part < split->count, nothing);
                   ArrayRef<Val> rest = others;
                   return forEach(round, earlier,
                                  [&](const Reducer &reducer, const Vals &own) {
                                    Vals next(rest.take_front(own.size()));
                                    rest = rest.drop_front(own.size());
                                    return reducer.fold(own, next);
                                  });
                 });
    return combineRows(round, all);
  };
  Vals result = {isLast};
  result.append(k.when(isLast, gather, states));
  return result;
}

void Reduction::emitLoops() {
  k.nameForm("looped rows");
  // Left alone, ptxas takes registers that are better spent on more blocks.
  if (!hasStages() && k.threads == 256 && space.roots().size() <= 2 &&
      tile[kRows] == 1 && tile[kCols] <= 32 * k.threads)
    k.limitRegisters(80);
  if (hasStages())
    kept.emplace(k, orientation.run,
                 [this](Val col) { return emitterAt(col, tile[kCols]); });
  Val zero = k.index(0);
  Val isLast;
  for (const Round &round : rounds) {
    Vals states = scan(round);
    if (!inCluster && split->parts != 1) {
      Vals alone = {k.constant(k.getBoolAttr(true))};
      alone.append(states);
      Vals combined = k.when(
          zero + 1 < split->count, [&] { return combineBlocks(states); },
          alone);
      isLast = combined.front();
      states.assign(combined.begin() + 1, combined.end());
    }
    forEach(round, states, [&](const Reducer &reducer, const Vals &state) {
      ElementwiseEmitter rows = emitterAt(zero, tile[kCols]);
      finished.emplace_back(reducer.op, reducer.finish(state, rows));
      return Vals();
    });
  }
  storeRows(isLast);
  if (!hasResults(/*perRow=*/false))
    return;
  // Backwards, since the cache is likeliest to hold what was read last.
  forEachStep(/*backwards=*/true, {},
              [&](ElementwiseEmitter &emitter, Val, const Vals &) {
                storeResults(emitter, /*perRow=*/false);
                return Vals();
              });
}

void Reduction::emit() {
  if (cluster > 1) {
    Expr cols = space.col.extent;
    split.emplace(k, rowTiles,
                  countBlocksPerRow(ceilDiv(cols, tile[kCols]), cluster));
    inCluster.emplace(k, *split, cluster);
    // A short row would leave most of a block's threads without elements.
    int64_t half = tile[kCols] / 2;
    if (k.problem.isTuned() && !k.problem.fixesOrder() &&
        cols.range().lower <= half && cols.range().upper > half)
      k.problem.guard.large.emplace_back(cols, half);
  }
  formRounds();
  if (!split)
    split.emplace(k, rowTiles, chooseParts());
  if (!holdsWholeRows())
    emitLoops();
  else if (hasStages())
    emitPersistent();
  else
    emitInRegisters();
}

namespace raddle {
extern const Algorithm kReduction = {
    "reduction",
    withoutTma,
    chooseReductionSchedule,
    checkReductionSchedule,
    [](KernelBuilder &k) { Reduction(k).emit(); },
    /*remark=*/nullptr,
    listReductionAlternatives,
    excessOfRows};
} // namespace raddle
