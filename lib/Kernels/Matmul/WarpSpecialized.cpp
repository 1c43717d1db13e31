#include "WarpSpecialized.h"
#include "BlockScaler.h"
#include "Common/TmaEpilogue.h"
#include "Common/WorkQueue.h"
#include "GatheredRows.h"
#include "WeightReader.h"

using namespace mlir;
using namespace raddle;

TmaTiling::TmaTiling(const Problem &problem, ScheduleAttr schedule)
    : axis(schedule.getWarps()[kRows] == 1 ? kCols : kRows),
      groups(schedule.getWarps()[axis] / tile::kWarpgroup),
      consumers(schedule.getPingpong() ? 1 : groups),
      slabsEach(schedule.getTile()[axis] / (consumers * tile::kWgmmaRows)),
      tileK(schedule.getTile()[2]),
      slab{schedule.getTile()[kRows], schedule.getTile()[kCols]}, share(slab),
      block(slab), cluster(slab),
      producerRegisters(problem.space->group ? 40 : kProducerRegisters) {
  slab[axis] = tile::kWgmmaRows;
  share[axis] /= consumers;
  cluster[axis] *= schedule.getCluster();
  int64_t products = std::ssize(problem.space->roots());
  accumulators =
      (slabsEach * products + (promotesAccumulators(problem) ? 1 : 0)) *
      slab[1 - axis] / 2;
  auto room = [&](int64_t lines) {
    int64_t bytes = elementBytes(factorsOf(problem.root()).front());
    return roundUp(lines * tileK * bytes, tile::kSwizzleAlignment);
  };
  stageBytes = room(block[kRows]) + products * room(block[kCols]);
  if (problem.quantized.empty())
    return;
  stageBytes =
      room(block[kRows]) + std::llround(block[kCols] * tileK *
                                        WeightReader::bytesPerWeight(problem));
  // The widened weights of a step wait in registers.
  accumulators += slabsEach * products * tileK / 4;
}

/// Whether a consumer needs a step's registers back before the next step.
/// Another consumer keeps the tensor cores busy meanwhile.
static bool awaitsEachStep(const Problem &problem) {
  return promotesAccumulators(problem) || !problem.quantized.empty();
}

namespace {

class WarpSpecializedGemm {
public:
  explicit WarpSpecializedGemm(KernelBuilder &k);
  void emit();

private:
  /// The result's axis that comes from this operand: M or N.
  static int64_t axisOf(size_t operand) { return operand == 0 ? kRows : kCols; }
  Point shapeOf(size_t operand, Point result) const {
    result[1 - axisOf(operand)] = tiling.tileK;
    return result;
  }
  tile::LayoutAttr layoutOf(Point shape) const {
    return tile::wgmmaLayout(k.getContext(), shape, tiling.axis);
  }

  TileOrigin locate(const CrossBlockSplit &split);
  Val load(TileOrigin origin, const Steps &steps, Val position);
  int64_t ringBytes() const;
  Vals multiplyStage(Val stage, Val ownRows, Val group,
                     const Vals &accumulators);
  Vals multiplyPacked(Val stage, Val ownRows, Val group, Vals accumulators);
  std::pair<Val, Val> cornerOf(size_t operand, TileOrigin origin,
                               Val from) const;
  TileOrigin shareOf(TileOrigin origin, Val consumer) const;
  Vals multiply(Val consumer, TileOrigin origin, const Steps &steps,
                Val &position, const GatheredRows *rows = nullptr,
                function_ref<void()> whenStarted = nullptr);
  void prefetchWeights();
  void consumeTogether(Val group);
  void consumeInTurns(Val group);
  void store(Val group, const CrossBlockSplit &split, TileOrigin origin,
             const Vals &accumulators);

  KernelBuilder &k;
  GemmKind kind;
  TmaTiling tiling;
  /// What one group of wgmmas computes: one slab, if each step is awaited.
  Point chunk;
  StreamedOperands operands;
  /// 1 if the consumers copy the left operand, which then has no loader.
  size_t firstLoaded;
  int64_t clusterSize;
  Expr tiles, parts;
  WorkQueue queue;
  Pipe pipe;
  SmallVector<TmaTile, 3> loaders;
  int64_t firstRing = 0;
  /// A split-K tile is stored by whichever block finishes it.
  std::optional<TmaEpilogue> epilogue;
  StepTables tables;
  BlockScaler scaler;
  /// One for each right operand, if those stay packed.
  SmallVector<WeightReader, 2> readers;
};

} // namespace

WarpSpecializedGemm::WarpSpecializedGemm(KernelBuilder &k)
    : k(k), kind(kindOf(k.problem)), tiling(k.problem, k.schedule),
      chunk(awaitsEachStep(k.problem) ? tiling.slab : tiling.share),
      operands(operandsOf(k.problem)),
      firstLoaded(isGathered(k.problem, operands.all.front())),
      clusterSize(k.schedule.getCluster()),
      tiles(countTiles(*k.problem.space, tiling.cluster)),
      parts(tiling.allowsSplitK() ? countSplitK(k.problem, k.schedule)
                                  : k.problem.exprs().constant(1)),
      queue(k, tiles * parts,
            kind.isSparse ? WorkQueue::Items::Uneven : WorkQueue::Items::Even,
            Pipe::Warps::ofConsumers(tiling.consumers), clusterSize),
      pipe(k, k.schedule.getStages(),
           tiling.stageBytes -
               tiling.groups * ringBytes() / k.schedule.getStages(),
           Pipe::Warps::ofConsumers(tiling.consumers), clusterSize),
      tables(k, tile::kWarpgroup * kWarpSize, tiling.groups),
      scaler(k, tables, tiling.share) {
  firstRing = k.allocateShared(tiling.groups * ringBytes());
  for (auto [number, operand] : llvm::drop_begin(
           llvm::enumerate(
               ArrayRef(operands.all).drop_back(k.problem.quantized.size())),
           firstLoaded))
    loaders.emplace_back(k, *TmaView::of(k.problem, operand),
                         shapeOf(number, tiling.block),
                         axisOf(number) == tiling.axis ? 1 : clusterSize,
                         operand.element().isF32());
  for (const QuantizedWeights &weights : k.problem.quantized) {
    readers.emplace_back(k, weights, tables, tiling.block[kCols],
                         tiling.share[kCols]);
    loaders.emplace_back(k, *TmaView::of(k.problem, weights),
                         readers.back().type().getShape());
  }
  if (parts == 1)
    epilogue.emplace(k, tiling.slab, tiling.axis, tiling.slabsEach,
                     tiling.groups);
  tables.allocate();
}

/// The shared memory of one consumer's gathered rows.
int64_t WarpSpecializedGemm::ringBytes() const {
  if (firstLoaded == 0)
    return 0;
  return k.schedule.getStages() *
         GatheredRows::stageBytes(shapeOf(0, tiling.share),
                                  elementBytes(operands.all.front().tensor));
}

TileOrigin WarpSpecializedGemm::locate(const CrossBlockSplit &split) {
  TileOrigin origin = locateTile(k, tiling.cluster, split.tile);
  Val &start = tiling.axis == kRows ? origin.row : origin.col;
  start = start + queue.rank * tiling.block[tiling.axis];
  return origin;
}

/// Where the tile of an operand starts, in its own elements.
std::pair<Val, Val> WarpSpecializedGemm::cornerOf(size_t operand,
                                                  TileOrigin origin,
                                                  Val from) const {
  if (operand == 0)
    return {origin.row, from};
  return readers.empty() ? std::pair(from, origin.col)
                         : readers[operand - 1].wordAt(from, origin.col);
}

/// Where a consumer's share of the tile at `origin` starts.
TileOrigin WarpSpecializedGemm::shareOf(TileOrigin origin, Val consumer) const {
  Val &start = tiling.axis == kRows ? origin.row : origin.col;
  if (tiling.consumers == tiling.groups)
    start = start + consumer * tiling.share[tiling.axis];
  return origin;
}

Val WarpSpecializedGemm::load(TileOrigin origin, const Steps &steps,
                              Val position) {
  int64_t bytes = 0;
  for (const TmaTile &loader : loaders)
    bytes += loader.bytes();

  auto loadStep = [&](Val step, const Vals &carried) -> Vals {
    Val lookedUpNext = steps.lookUp(step + 1);
    auto [source, from] = steps.locate(step, carried[1]);
    Val barrier = pipe.acquire(carried[0], bytes);
    Val offset = pipe.stage(carried[0]);
    for (auto [number, loader] : llvm::enumerate(loaders)) {
      auto [row, col] = cornerOf(number + firstLoaded, origin, from);
      loader.load(offset, row, col, barrier, source);
      offset = offset + loader.room();
    }
    return {pipe.after(carried[0]), lookedUpNext};
  };
  return k.repeat(steps.count, {position, steps.lookUp(k.index(0))},
                  loadStep)[0];
}

/// `accumulators` has each chunk's accumulators, one for each right operand.
/// `ownRows` is the offset of the gathered rows, if there are any.
Vals WarpSpecializedGemm::multiplyStage(Val stage, Val ownRows, Val group,
                                        const Vals &accumulators) {
  tile::LayoutAttr layout = layoutOf(chunk);
  Vals next;
  for (int64_t line = 0; line < tiling.share[tiling.axis];
       line += chunk[tiling.axis]) {
    Vals shared;
    if (ownRows) {
      Point shape = shapeOf(0, chunk);
      auto type =
          tile::SharedType::get(k.getContext(), shape[kRows], shape[kCols],
                                operands.all[0].element(), kCols, kVectorBytes);
      int64_t skipped = tiling.axis == kRows ? line / shape[kRows] : 0;
      shared.push_back(k.shared(type, ownRows + skipped * type.getBytes()));
    }
    Val offset = stage;
    for (const TmaTile &loader : loaders) {
      size_t number = shared.size();
      // Slabs are whole contiguous rows or whole panels, so they are adjacent.
      int64_t rowBytes = axisOf(number) == tiling.axis
                             ? loader.bytes() / tiling.block[tiling.axis]
                             : 0;
      Val own = offset + group * (tiling.share[tiling.axis] * rowBytes);
      shared.push_back(
          loader.at(own + line * rowBytes, shapeOf(number, chunk)));
      offset = offset + loader.room();
    }
    for (Val rhs : llvm::drop_begin(shared)) {
      Val earlier = accumulators[next.size()];
      if (!promotesAccumulators(k.problem)) {
        next.push_back(k.startWgmma(shared[0], rhs, layout, earlier));
        continue;
      }
      Val fresh = k.awaitWgmmas(0, {k.startWgmma(shared[0], rhs, layout)})[0];
      Point corner = {};
      corner[tiling.axis] = line;
      next.push_back(scaler.add(earlier, fresh,
                                next.size() % (shared.size() - 1), corner));
    }
  }
  return next;
}

/// The weights are the operand that wgmma takes from registers.
Vals WarpSpecializedGemm::multiplyPacked(Val stage, Val ownRows, Val group,
                                         Vals accumulators) {
  constexpr int64_t kDepth = WeightReader::kDepth;
  auto panel =
      tile::SharedType::get(k.getContext(), chunk[kRows], kDepth,
                            operands.all[0].element(), kCols, kVectorBytes);
  Val firstOwn = group * tiling.share[kCols];
  for (int64_t from = 0; from < tiling.tileK; from += kDepth) {
    Val rows = k.shared(panel, (ownRows ? ownRows : stage) +
                                   from / kDepth * panel.getBytes());
    Val *sum = accumulators.begin();
    for (int64_t col = 0; col < tiling.share[kCols]; col += chunk[kCols]) {
      Val offset = ownRows ? stage : stage + loaders.front().room();
      for (const WeightReader &reader : readers) {
        Val weights = reader.read(offset, from, firstOwn, col,
                                  layoutOf({kDepth, chunk[kCols]}));
        *sum = k.startWgmma(rows, weights, layoutOf(chunk), *sum);
        ++sum;
        offset = offset + reader.type().getBytes();
      }
    }
  }
  // One lane releases the stage for its warp, whose other lanes have read
  // codes.
  k.barrier();
  return k.awaitWgmmas(0, accumulators);
}

/// `whenStarted` runs once the last wgmma is in flight.
Vals WarpSpecializedGemm::multiply(Val consumer, TileOrigin origin,
                                   const Steps &steps, Val &position,
                                   const GatheredRows *rows,
                                   function_ref<void()> whenStarted) {
  bool isAwaited = awaitsEachStep(k.problem);
  Val group = k.schedule.getPingpong() ? k.index(0) : consumer;
  Val zero = k.index(0);
  size_t ofRing = rows ? GatheredRows::kCarried : 0;
  auto multiplyStep = [&](Val step, const Vals &carried) {
    auto [current, before] = std::pair(carried[0], carried[1]);
    ArrayRef<Val> ring = ArrayRef(carried).slice(2, ofRing);
    tables.enter(step, steps, shareOf(origin, consumer), consumer);
    Val ownRows = rows ? rows->await(ring) : Val();
    pipe.await(current);
    Vals accumulators(llvm::drop_begin(carried, 2 + ofRing));
    accumulators =
        readers.empty()
            ? multiplyStage(pipe.stage(current), ownRows, group, accumulators)
            : multiplyPacked(pipe.stage(current), ownRows, group, accumulators);
    Vals next = rows ? rows->advance(step, ring) : Vals();
    if (isAwaited) {
      pipe.release(current);
    } else {
      // This step's wgmmas stay in flight; the earlier ones are done.
      k.awaitWgmmas(std::ssize(accumulators), {});
      pipe.release(before, zero < step);
    }
    next.insert(next.begin(), {pipe.after(current), current});
    next.append(accumulators);
    return next;
  };
  Vals state = {position, position};
  if (rows)
    state.append(rows->start());
  state.append(tiling.share[tiling.axis] / chunk[tiling.axis] *
                   (operands.all.size() - 1),
               k.broadcast(k.constant(k.getZeroAttr(
                               tile::sumTypeOf(operands.all[0].element()))),
                           layoutOf(chunk)));
  state = k.repeat(steps.count, state, multiplyStep);
  position = state[0];
  if (whenStarted)
    whenStarted();
  // The steps past the end still fill their stages with zeros.
  if (rows)
    k.wait(0);
  Vals accumulators(llvm::drop_begin(state, 2 + ofRing));
  if (isAwaited)
    return accumulators;
  accumulators = k.awaitWgmmas(0, accumulators);
  pipe.release(state[1], zero < steps.count);
  return accumulators;
}

void WarpSpecializedGemm::store(Val group, const CrossBlockSplit &split,
                                TileOrigin origin, const Vals &accumulators) {
  if (!epilogue)
    return emitSplitEpilogue(
        k, split, origin, accumulators,
        {Vals(accumulators.size(), accumulators[0].like(0)), addEach},
        kind.finish);
  size_t products = operands.all.size() - 1;
  SmallVector<Vals> slabs(tiling.slabsEach);
  for (auto [number, slab] : llvm::enumerate(slabs)) {
    int64_t line = static_cast<int64_t>(number) * tile::kWgmmaRows;
    Point corner = {};
    corner[tiling.axis] = line % chunk[tiling.axis];
    for (Val whole : ArrayRef(accumulators)
                         .slice(line / chunk[tiling.axis] * products, products))
      slab.push_back(k.slice(whole, corner, layoutOf(tiling.slab)));
  }
  epilogue->store(group, shareOf(origin, group), tiling.cluster, slabs,
                  kind.finish);
}

/// Starts the first steps of the right operands on their way into L2, while the
/// launch before this one still runs. A prefetch never gives stale data.
void WarpSpecializedGemm::prefetchWeights() {
  CrossBlockSplit split(k, tiles, parts, queue.first);
  TileOrigin origin = locate(split);
  Steps steps = kind.stepsOf(k, operands, split);
  Val count = min(steps.count, k.index(2 * k.schedule.getStages()));
  k.repeat(count, {}, [&](Val step, const Vals &) {
    Val from = steps.locate(step, step).second;
    for (size_t operand : llvm::seq<size_t>(1, loaders.size())) {
      auto [row, col] = cornerOf(operand, origin, from);
      loaders[operand].prefetch(row, col);
    }
    return Vals();
  });
}

void WarpSpecializedGemm::consumeTogether(Val group) {
  queue.consume({pipe.start()}, [&](Val item, const Vals &position) {
    CrossBlockSplit split(k, tiles, parts, item);
    TileOrigin origin = locate(split);
    Steps steps = kind.stepsOf(k, operands, split);
    auto work = [&]() -> Vals {
      std::optional<GatheredRows> rows;
      if (firstLoaded != 0)
        rows.emplace(k, operands.all.front(), shapeOf(0, tiling.share),
                     group * ringBytes() + firstRing,
                     origin.row + group * tiling.share[kRows], steps);
      Val next = position[0];
      store(group, split, origin,
            multiply(group, origin, steps, next, rows ? &*rows : nullptr));
      return {next};
    };
    Val exists = k.rowGroup.exists;
    return exists ? k.when(exists, work, position) : work();
  });
}

/// Ping-pong: a consumer starts its tile when the other has started its last
/// wgmma, so that each epilogue overlaps the other's main loop.
void WarpSpecializedGemm::consumeInTurns(Val group) {
  k.nameForm("ping-pong");
  Val steps = k.size(ceilDiv(operands.dimK.extent, tiling.tileK));
  Val total = k.size(tiles);
  auto work = [&](Val item, const Vals &carried) -> Vals {
    CrossBlockSplit split(k, tiles, parts, item);
    TileOrigin origin = locate(split);
    k.when(queue.first < item, [&] {
      tile::PingPongWaitOp::create(k, group.value);
      return Vals();
    });
    Val position = carried[0];
    Vals accumulators = multiply(
        group, origin, kind.stepsOf(k, operands, split), position, nullptr,
        [&] {
          k.when(item + queue.clusters < total, [&] {
            tile::PingPongSignalOp::create(k, (k.index(1) - group).value);
            return Vals();
          });
        });
    store(group, split, origin, accumulators);
    return {pipe.after(position, steps)};
  };
  Val first = queue.first + group * queue.clusters;
  Val stride = queue.clusters * 2;
  k.loop(first, total, stride, {pipe.after(pipe.start(), group * steps)}, work);
}

/// The pipe runs on from one tile into the next.
void WarpSpecializedGemm::emit() {
  // With few rows, a kernel does little but wait for its weights.
  if (&kindOf(k.problem) == &kDense && clusterSize == 1 &&
      (k.problem.hasFewRows() || parts != 1))
    prefetchWeights();
  queue.open();
  auto produce = [&] {
    Vals end = queue.produce(
        {pipe.start()}, [&](Val item, const Vals &position) -> Vals {
          CrossBlockSplit split(k, tiles, parts, item);
          TileOrigin origin = locate(split);
          return {load(origin, kind.stepsOf(k, operands, split), position[0])};
        });
    pipe.drain(end[0]);
  };
  auto consume = [&](Val group) {
    for (WeightReader &reader : readers)
      reader.prepare();
    k.schedule.getPingpong() ? consumeInTurns(group) : consumeTogether(group);
    if (epilogue)
      epilogue->drain();
  };
  k.specialize(tiling.roles(), produce, consume);
}

namespace raddle {
extern const Algorithm kWarpSpecializedGemm =
    withCostModel<listWarpSpecializedGemms, costOfWarpSpecializedGemm>(
        {.name = "warp-specialized GEMM",
         .handles = withTma,
         .check = checkWarpSpecializedGemm,
         .emit = [](KernelBuilder &k) {
           leaveFewRowsOut(k.problem);
           WarpSpecializedGemm(k).emit();
         }});
} // namespace raddle
