#include "PersistentGemm.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace raddle;

int64_t BlockTiling::roomFor(const Problem &problem, int64_t lines) const {
  int64_t bytes = elementBytes(factorsOf(problem.root()).front());
  return roundUp(lines * tileK * bytes, tile::kSwizzleAlignment);
}

int64_t BlockTiling::roomForStep(const Problem &problem, Point result) const {
  return roomFor(problem, result[kRows]) +
         roundUp(MxScales::countTiles(problem, block, tileK) *
                     MxScales::kTileBytes,
                 tile::kSwizzleAlignment) +
         (problem.quantized.empty()
              ? std::ssize(problem.space->roots()) *
                    roomFor(problem, result[kCols])
              : std::llround(result[kCols] * tileK *
                             WeightReader::bytesPerWeight(problem)));
}

Point raddle::findTmaGranule(Problem problem) {
  Point granule = {8, 8};
  StreamedOperands operands = operandsOf(problem);
  // wgmma has fewer sizes for integers.
  if (operands.all[0].element().isInteger())
    return {16, 16};
  for (const StreamedOperand &operand : operands.all)
    if (std::optional<TmaView> view = TmaView::of(problem, operand);
        view && view->axis != operand.axisOfK)
      granule[1 - operand.axisOfK] = 16;
  return granule;
}

int64_t raddle::chooseTmaTileK(const Problem &problem) {
  int64_t bytes = elementBytes(factorsOf(problem.root()).front());
  int64_t needed = roundUp(estimate(extentOfK(problem)) * bytes, 32);
  int64_t bytesOfK = tile::kWgmmaPanelBytes;
  while (bytesOfK > 32 && !isa<MxMmOp>(problem.root()) &&
         (kindOf(problem).isSparse ? needed % bytesOfK != 0
                                   : 2 * needed <= bytesOfK))
    bytesOfK /= 2;
  return bytesOfK / bytes;
}

double raddle::countEpilogueInstructions(const Problem &problem) {
  // A function counts as the 16 clocks that two approximate instructions take.
  constexpr double kStore = 4, kFunction = 16;
  double count = 0;
  for (Operation &op : *KernelOp(problem.op).getBody())
    if (isPointwise(&op) && problem.space->find(op.getResult(0)))
      count += isa<math::MathDialect>(op.getDialect()) || isa<arith::DivFOp>(op)
                   ? kFunction
                   : 1;
  return kStore + count / std::ssize(problem.space->roots());
}

PersistentGemm::PersistentGemm(KernelBuilder &k, const BlockTiling &tiling,
                               const Plan &plan)
    : k(k), kind(kindOf(k.problem)), blocks(tiling), isPair(plan.isPair),
      operands(operandsOf(k.problem)), firstLoaded(copiesRows(k.problem)),
      tiles(countTiles(*k.problem.space, tiling.cluster)),
      parts(plan.allowsSplitK ? countSplitK(k.problem, k.schedule)
                              : k.problem.exprs().constant(1)),
      queue(k, tiles * parts,
            kind.isSparse ? WorkQueue::Items::Uneven : WorkQueue::Items::Even,
            plan.queueWarps, k.schedule.getCluster()),
      pipe(k, k.schedule.getStages(), plan.stageBytes, plan.stageWarps,
           isPair ? 1 : k.schedule.getCluster()) {}

void PersistentGemm::addLoaders(StepTables &tables, int64_t ownCols) {
  Point held = blocks.block;
  held[1 - blocks.axis] /= isPair ? 2 : 1;
  for (auto [number, operand] : llvm::drop_begin(
           llvm::enumerate(
               ArrayRef(operands.all).drop_back(k.problem.quantized.size())),
           firstLoaded))
    loaders.emplace_back(k, *TmaView::of(k.problem, operand),
                         shapeOf(number, held),
                         TmaOptions{isPair || axisOf(number) == blocks.axis
                                        ? 1
                                        : k.schedule.getCluster(),
                                    operand.element().isF32(), isPair});
  if (isa<MxMmOp>(k.problem.root()))
    mxScales.emplace(k, blocks.block, isPair);
  for (const QuantizedWeights &weights : k.problem.quantized) {
    readers.emplace_back(k, weights, tables, blocks.block[kCols], ownCols);
    loaders.emplace_back(k, *TmaView::of(k.problem, weights),
                         readers.back().type().getShape());
  }
}

Vals PersistentGemm::withItem(Val number, const Vals &carried, Work work) {
  CrossBlockSplit split(k, tiles, parts, number);
  TileOrigin origin = locateTile(k, blocks.cluster, split.tile);
  Val &start = blocks.axis == kRows ? origin.row : origin.col;
  start = start + queue.rank * blocks.block[blocks.axis];
  return work({split, origin, kind.stepsOf(k, operands, split)}, carried);
}

Vals PersistentGemm::forEachItem(const Vals &initial, Work work) {
  auto unlessEmpty = [&](const Item &item, const Vals &carried) {
    auto run = [&] { return work(item, carried); };
    Val exists = k.rowGroup.exists;
    return exists ? k.when(exists, run, carried) : run();
  };
  return queue.consume(initial, [&](Val number, const Vals &carried) {
    return withItem(number, carried, unlessEmpty);
  });
}

/// Where the tile of an operand starts, in its own elements.
std::pair<Val, Val> PersistentGemm::cornerOf(size_t operand, TileOrigin origin,
                                             Val from) const {
  Val line = operand == 0 ? origin.row : origin.col;
  if (isPair && axisOf(operand) != blocks.axis)
    line = line + queue.rank * (blocks.block[1 - blocks.axis] / 2);
  if (operand == 0)
    return {line, from};
  return readers.empty() ? std::pair(from, line)
                         : readers[operand - 1].wordAt(from, line);
}

Val PersistentGemm::load(const Item &item, Val position) {
  const Steps &steps = item.steps;
  int64_t bytes = mxScales ? mxScales->bytes() : 0;
  for (const TmaTile &loader : loaders)
    bytes += loader.bytes();

  auto loadStep = [&](Val step, const Vals &carried) -> Vals {
    Val lookedUpNext = steps.lookUp(step + 1);
    auto [source, from] = steps.locate(step, carried[1]);
    // No step lies past the end here, but a sparse one may have a bad column.
    if (!kind.isSparse)
      source.active = {};
    // The first block of a pair counts the bytes of both.
    Val barrier = isPair ? pipe.acquire(carried[0], 2 * bytes,
                                        equal(queue.rank, k.index(0)))
                         : pipe.acquire(carried[0], bytes);
    Val offset = pipe.stage(carried[0]);
    for (auto [number, loader] : llvm::enumerate(loaders)) {
      auto [row, col] = cornerOf(number + firstLoaded, item.origin, from);
      loader.load(offset, row, col, barrier, source);
      offset = offset + loader.room();
    }
    if (mxScales)
      mxScales->load(offset, item.origin, from, barrier);
    return {pipe.after(carried[0]), lookedUpNext};
  };
  return k.repeat(steps.count, {position, steps.lookUp(k.index(0))},
                  loadStep)[0];
}

/// Starts the first steps of the right operands on their way into L2, while the
/// launch before this one still runs. A prefetch never gives stale data.
void PersistentGemm::prefetchWeights(const Item &item) {
  Val count = min(item.steps.count, k.index(2 * k.schedule.getStages()));
  k.repeat(count, {}, [&](Val step, const Vals &) {
    Val from = item.steps.locate(step, step).second;
    for (size_t operand : llvm::seq<size_t>(1, operands.all.size())) {
      auto [row, col] = cornerOf(operand, item.origin, from);
      loaders[operand - firstLoaded].prefetch(row, col);
    }
    return Vals();
  });
}

void PersistentGemm::open() {
  // With few rows, a kernel does little but wait for its weights.
  if (&kindOf(k.problem) == &kDense && k.schedule.getCluster() == 1 &&
      (k.problem.hasFewRows() || parts != 1))
    withItem(queue.first, {}, [&](const Item &item, const Vals &) {
      prefetchWeights(item);
      return Vals();
    });
  queue.open();
}

/// The pipe runs on from one tile into the next.
void PersistentGemm::produce() {
  Vals end = queue.produce({pipe.start()}, [&](Val number, const Vals &from) {
    return withItem(number, from, [&](const Item &item, const Vals &at) {
      return Vals{load(item, at[0])};
    });
  });
  pipe.drain(end[0]);
}
