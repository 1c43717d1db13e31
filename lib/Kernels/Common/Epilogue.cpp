#include "Epilogue.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

static constexpr int64_t kAccumulatorsPerVector = kVectorBytes / sizeof(float);

void raddle::defineRoots(ElementwiseEmitter &emitter, const Vals &accumulators,
                         FinishRoot finish) {
  for (auto [root, accumulator] :
       llvm::zip_equal(emitter.k.problem.space->roots(), accumulators)) {
    Value result = root->getResult(0);
    emitter.define(result,
                   emitter.k.convert(finish ? finish(emitter, root, accumulator)
                                            : accumulator,
                                     tensorType(result).getElementType()));
  }
}

int64_t raddle::findStoreAxis(Problem &problem, size_t number) {
  Expr offset = problem.storeOf(number).offset;
  return !walksMemory(offset, problem.space->col.variable) &&
                 walksMemory(offset, problem.space->row.variable)
             ? kRows
             : kCols;
}

/// Eight lanes that each read two vectors would have bank conflicts if they
/// took one contiguous row or four neighbouring ones. The swizzle separates two
/// neighbouring rows and, in columns, those that are four apart.
static tile::LayoutAttr pairRows(tile::LayoutAttr layout) {
  ArrayRef<tile::Digit> threads = layout.getThreads();
  if (threads.size() < 2 || !threads[1].movesAlong(1 - threads[0].axis))
    return layout;
  auto [along, across] = std::pair(threads[0], threads[1]);
  auto lines = [&](int64_t extent, int64_t stride) {
    return tile::Digit{extent, across.axis, stride * across.stride};
  };
  SmallVector<tile::Digit> paired;
  if (along.extent >= 8)
    paired = {{4, along.axis, along.stride},
              lines(2, 1),
              {along.extent / 4, along.axis, 4 * along.stride},
              lines(across.extent / 2, 2)};
  else if (along.axis == kRows && along.extent == 2 && across.extent >= 8)
    paired = {along, lines(2, 1), lines(2, 4), lines(2, 2),
              lines(across.extent / 8, 8)};
  else
    return layout;
  llvm::append_range(paired, threads.drop_front(2));
  return tile::makeLayout(layout.getContext(), layout.getRegisters(), paired);
}

namespace {

/// A pass over a part of the block's tile, a few contiguous rows at a time.
class Sweep {
public:
  /// Its layout suits the result `number`.
  Sweep(KernelBuilder &k, Point tile, Point part, int64_t elementsPerThread,
        size_t number = 0, int64_t longestRun = kVectorBytes)
      : axis(findStoreAxis(k.problem, number)), k(k), space(*k.problem.space),
        tile(tile), part(part) {
    Problem &problem = k.problem;
    Access store = problem.storeOf(number);
    int64_t run = std::gcd(
        std::gcd(part[axis], longestRun),
        problem.runFor(store, (axis == kRows ? space.row : space.col).variable,
                       kEpilogueAssumes));
    // In a small part, surplus threads would repeat the other threads' loads.
    while (run > 1 && run * k.threads > part[kRows] * part[kCols])
      run /= 2;
    int64_t leastRows = k.threads / std::gcd(k.threads, part[axis] / run);
    int64_t wanted =
        roundDownToPowerOfTwo(k.threads * elementsPerThread / part[axis]);
    Point shape = part;
    shape[1 - axis] = std::gcd(part[1 - axis], std::max(leastRows, wanted));
    layout = tile::blockedLayout(k.getContext(), shape, axis, run, k.threads);
    if (run > kAccumulatorsPerVector)
      layout = pairRows(layout);
  }

  /// `accumulatorsAt` returns the accumulators at [row, col] of the part.
  void
  run(TileOrigin origin,
      function_ref<Vals(ElementwiseEmitter &, Val row, Val col)> accumulatorsAt,
      FinishRoot finish) {
    forEach(origin, [&](ElementwiseEmitter &emitter, Val row, Val col) {
      defineRoots(emitter, accumulatorsAt(emitter, row, col), finish);
      for (size_t number : llvm::seq(k.problem.results().size()))
        emitter.storeResult(number);
    });
  }

  void
  forEach(TileOrigin origin,
          function_ref<void(ElementwiseEmitter &, Val row, Val col)> store) {
    Val zero = k.index(0);
    auto storeRows = [&](Val line, const Vals &) {
      Val row = axis == kCols ? line : zero;
      Val col = axis == kCols ? zero : line;
      Span rows = {space.row, origin.row + row, tile[kRows]};
      ElementwiseEmitter emitter(k, layout, rows,
                                 {space.col, origin.col + col, tile[kCols]},
                                 kEpilogueAssumes);
      store(emitter, row, col);
      return Vals();
    };
    Val rowsLeft = axis == kCols ? (space.group ? k.rowGroup.end
                                                : k.size(space.row.extent)) -
                                       origin.row
                                 : k.size(space.col.extent) - origin.col;
    Val lines = k.map<arith::MinSIOp>(rowsLeft, k.index(part[1 - axis]));
    k.loop(zero, lines, k.index(layout.getShape()[1 - axis]), {}, storeRows);
  }

  /// The axis along which that result is contiguous.
  int64_t axis;

private:
  KernelBuilder &k;
  const KernelSpace &space;
  Point tile, part;
  tile::LayoutAttr layout;
};

} // namespace

void raddle::storeFromShared(KernelBuilder &k, size_t number, Val shared,
                             TileOrigin origin, Point granule) {
  Point shape = cast<tile::SharedType>(shared.value.getType()).getShape();
  Sweep sweep(k, granule, shape, /*elementsPerThread=*/16, number);
  sweep.forEach(origin, [&](ElementwiseEmitter &emitter, Val row, Val col) {
    emitter.define(k.problem.results()[number],
                   k.read(shared, row, col, emitter.layout));
    emitter.storeResult(number);
  });
}

/// How many rows to stage at once, to stay within `bytes` if that can be done.
static int64_t rowsPerPass(Point shape, int64_t granule, int64_t tiles,
                           int64_t bytes) {
  int64_t rows = shape[kRows];
  int64_t rowBytes = tiles * shape[kCols] * static_cast<int64_t>(sizeof(float));
  while (rows * rowBytes > bytes && rows % (2 * granule) == 0)
    rows /= 2;
  return rows;
}

/// The layout of the first `rows`, which hold whole granules of an MMA.
static tile::LayoutAttr withRows(tile::LayoutAttr layout, int64_t rows) {
  SmallVector<tile::Digit> registers(layout.getRegisters());
  for (tile::Digit &digit : registers)
    if (digit.axis == kRows && digit.extent * digit.stride > rows)
      digit.extent = rows / digit.stride;
  return tile::makeLayout(layout.getContext(), registers, layout.getThreads());
}

void raddle::emitEpilogue(KernelBuilder &k, const TiledMma &mma,
                          TileOrigin origin, const Vals &accumulators,
                          FinishRoot finish) {
  constexpr int64_t kLeastStaging = 16 << 10;
  Point shape = accumulators.front().shape();
  int64_t tiles = std::ssize(accumulators);
  int64_t room = std::max(k.releaseShared(), kLeastStaging);
  Point staged = {rowsPerPass(shape, mma.granule()[kRows], tiles, room),
                  shape[kCols]};
  // Enough elements to have several loads in flight.
  Sweep sweep(k, shape, staged, k.problem.isTuned() ? 32 / tiles : 8);
  auto typeWith = [&](int64_t rows) {
    return tile::SharedType::get(k.getContext(), rows, staged[kCols],
                                 accumulators.front().element(), sweep.axis,
                                 sweep.axis == kCols ? 32 : 16);
  };
  // Lanes write every other column, so short columns would use half of the
  // banks.
  tile::SharedType type = typeWith(std::lcm(staged[kRows], kWarpSize));
  if (sweep.axis == kCols || tiles * type.getBytes() > room)
    type = typeWith(staged[kRows]);
  Vals staging;
  while (staging.size() < accumulators.size())
    staging.push_back(
        k.shared(type, k.index(k.allocateShared(type.getBytes()))));
  auto readStaged = [&](ElementwiseEmitter &emitter, Val row, Val col) {
    return Vals(llvm::map_range(staging, [&](Val shared) {
      return k.read(shared, row, col, emitter.layout);
    }));
  };

  for (int64_t top = 0; top < shape[kRows]; top += staged[kRows]) {
    if (top > 0)
      k.barrier();
    for (auto [accumulator, shared] : llvm::zip_equal(accumulators, staging))
      k.write(k.slice(accumulator, {top, 0},
                      withRows(accumulator.layout(), staged[kRows])),
              shared);
    k.barrier();
    sweep.run({origin.row + top, origin.col}, readStaged, finish);
  }
}

void raddle::emitSplitEpilogue(KernelBuilder &k, const CrossBlockSplit &split,
                               TileOrigin origin, const Vals &states,
                               const Merge &merge, FinishRoot finish) {
  const KernelSpace &space = *k.problem.space;
  Point shape = states.front().shape();
  Partials partials(k, split, split.tiles,
                    std::min(shape[kRows], space.row.extent.range().upper));
  ElementwiseEmitter whole(k, states.front().layout(),
                           {space.row, origin.row, shape[kRows]},
                           {space.col, origin.col});
  int64_t cluster = k.schedule.getCluster();
  Point own = {shape[kRows] / cluster, shape[kCols]};
  Val top = k.index(0);
  Val isLast;
  if (cluster == 1) {
    isLast = partials.publish(states, whole.inBounds(kRows));
  } else {
    partials.write(states, whole.inBounds(kRows));
    k.cluster(cluster);
    tile::ClusterBarrierOp::create(k, /*relaxed=*/false);
    top = split.part * own[kRows];
  }

  // Each iteration waits for memory once, so it takes several parts.
  int64_t partsAtOnce =
      std::min(merge.elementsInFlight / kAccumulatorsPerVector,
               split.parts.range().upper);
  auto gather = [&](ElementwiseEmitter &emitter, Val firstRow, Val firstCol) {
    Val row = top + firstRow + k.iota(emitter.layout, kRows);
    Val col = firstCol + k.iota(emitter.layout, kCols);
    Val isRow = emitter.inBounds(kRows);
    auto addParts = [&](Val first, Vals total) {
      SmallVector<Vals> loaded;
      for (int64_t next : llvm::seq(partsAtOnce)) {
        Val part = first + next;
        loaded.push_back(partials.load(emitter.layout, part, row, col,
                                       isRow & (part < split.count),
                                       merge.nothing));
      }
      for (const Vals &other : loaded)
        total = merge.combine(total, other);
      return total;
    };
    Vals total;
    for (auto [state, nothing] : llvm::zip_equal(states, merge.nothing))
      total.push_back(k.broadcast(
          nothing, emitter.layout,
          state.shape()[kCols] == 1 ? row.shape() : emitter.layout.getShape()));
    Val zero = k.index(0);
    total = k.loop(zero, split.count, k.index(partsAtOnce), total, addParts);
    return merge.accumulatorsOf ? merge.accumulatorsOf(total) : total;
  };
  auto finishRows = [&] {
    // With longer runs, each load would use half of every sector that it reads.
    Sweep(k, shape, own, merge.elementsInFlight / partsAtOnce, /*number=*/0,
          kAccumulatorsPerVector)
        .run({origin.row + top, origin.col}, gather, finish);
    return Vals();
  };
  isLast ? k.when(isLast, finishRows) : finishRows();
}
