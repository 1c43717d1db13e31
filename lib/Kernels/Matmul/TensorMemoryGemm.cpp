#include "TensorMemoryGemm.h"
#include "BlockScaler.h"
#include "Common/TensorMemory.h"
#include "Common/TmaEpilogue.h"

using namespace mlir;
using namespace raddle;

using tile::kLanes;
using tile::kWarpgroup;

static constexpr int64_t kDepth = WeightReader::kDepth;

TensorMemoryTiling::TensorMemoryTiling(const Problem &problem,
                                       ScheduleAttr schedule, bool gathers)
    : BlockTiling(schedule,
                  schedule.getWarps()[kRows] == kWarpgroup ? kRows : kCols),
      isPair(schedule.getCluster() > 1), gathers(gathers),
      widens(!problem.quantized.empty()),
      promotes(promotesAccumulators(problem)),
      consumers(schedule.getWarps()[1 - axis]), share(block) {
  int64_t products = std::ssize(problem.space->roots());
  share[1 - axis] /= consumers;
  accumulatorColumns = products * block[1 - axis];
  allowsSplitK = !isPair && consumers == 1 && accumulatorColumns <= 128;
  Point held = block;
  held[1 - axis] /= schedule.getCluster();
  stageBytes = roomForStep(problem, held);
  if (widens) {
    const QuantizedWeights &weights = problem.quantized.front();
    // Codes that are packed across the rows of memory take more to pick apart.
    wideningRegisters = weights.packedAxis == weights.contiguousAxis ? 64 : 112;
    slotColumns = products * kDepth / 2;
    int64_t room = TensorMemory::roomFor(columns() + 2 * slotColumns);
    slots = std::min<int64_t>((room - columns()) / slotColumns, 4);
  } else if (int64_t count = MxScales::countTiles(problem, block, tileK)) {
    slots = schedule.getStages();
    slotColumns = 4 * count;
    tiles = accumulatorColumns < 256 ? 2 : 1;
  }
}

KernelBuilder::Roles TensorMemoryTiling::roles() const {
  int64_t held = accumulatorColumns / consumers;
  int64_t loaded = std::min<int64_t>(held, 64);
  return {.consumers = consumers + gathers + widens,
          .registers =
              std::max((promotes ? held : 0) + loaded + 64, wideningRegisters),
          .widest = 2 * loaded,
          .producerRegisters = 40,
          .mostResident =
              TensorMemory::kColumns / TensorMemory::roomFor(columns())};
}

namespace {

/// Beside the consumers, one warpgroup may copy gathered rows, and one may
/// widen packed weights into tensor memory.
class TensorMemoryGemm : PersistentGemm {
public:
  TensorMemoryGemm(KernelBuilder &k, const TensorMemoryTiling &tiling);
  void emit();

private:
  tile::LayoutAttr layoutOf(Point shape) const {
    return tile::laneLayout(k.getContext(), shape, tiling.axis);
  }
  Val sumsOf(Val position, size_t root) const {
    return sums.number(position) * tiling.accumulatorColumns +
           static_cast<int64_t>(root) * tiling.block[1 - tiling.axis];
  }
  Val weightsOf(Val position, size_t root) const {
    return weights->number(position) * tiling.slotColumns +
           (tiling.firstOperandColumn() +
            static_cast<int64_t>(root) * kDepth / 2);
  }
  /// Where the left operand lies. Gathered rows follow what TMA brings.
  Val rowsOf(Val position) const {
    return pipe.stage(position) +
           (tiling.gathers ? tiling.stageBytes -
                                 tiling.roomFor(k.problem, tiling.block[kRows])
                           : 0);
  }
  Val sharedRows(Val offset, int64_t depth) const {
    return k.shared(tile::SharedType::get(k.getContext(), tiling.block[kRows],
                                          depth, operands.all[0].element(),
                                          kCols, kVectorBytes),
                    offset);
  }

  Val gatherRows(const Item &item, Val position);
  Vals widenWeights(const Item &item, const Vals &positions);
  void multiplyStage(const Item &item, Val position, Val sumsAt, Val adds);
  Val multiplyPacked(Val position, Val sumsAt, Val adds, Val slot);
  Vals issue(const Item &item, const Vals &positions);
  Vals loadSums(Val position, Val group, int64_t from, Point shape);
  Val finish(const Item &item, Val group, Val position);
  Val promoteAndFinish(const Item &item, Val group, Val position);
  void storeSplit(const Item &item, const Vals &accumulators);
  TileOrigin shareOf(TileOrigin origin, Val group, int64_t from = 0) const;
  void playRole(Val group);

  const TensorMemoryTiling tiling;
  const size_t products = operands.all.size() - 1;
  /// The tiles of accumulators. While one is read, the other is filled.
  const Pipe sums;
  std::optional<Pipe> weights;
  TensorMemory memory;
  /// A split-K tile is stored by whichever block finishes it.
  std::optional<TmaEpilogue> epilogue;
  StepTables tables;
  BlockScaler scaler;
};

} // namespace

TensorMemoryGemm::TensorMemoryGemm(KernelBuilder &k,
                                   const TensorMemoryTiling &tiling)
    : PersistentGemm(k, tiling,
                     {.allowsSplitK = tiling.allowsSplitK,
                      .stageBytes = tiling.stageBytes,
                      .queueWarps = {tiling.roles().consumers * kWarpgroup + 1},
                      // Each thread that gathers arrives on its own.
                      .stageWarps = {1, 1 + (tiling.gathers ? kLanes : 0)},
                      .isPair = tiling.isPair}),
      tiling(tiling),
      sums(k, tiling.tiles, 0, Pipe::Warps::ofConsumers(tiling.consumers),
           k.schedule.getCluster()),
      memory(k, tiling.columns(), tiling.isPair),
      tables(k, kLanes, tiling.promotes ? tiling.consumers : 1),
      scaler(k, tables, tiling.share) {
  addLoaders(tables, kLanes);
  if (tiling.widens)
    weights.emplace(k, tiling.slots, 0, Pipe::Warps{1, kWarpgroup});
  if (parts == 1)
    epilogue.emplace(k, tiling.share, tiling.axis, 1, tiling.consumers);
  tables.allocate();
}

Val TensorMemoryGemm::gatherRows(const Item &item, Val position) {
  OperandLoader loader(k, operands.all.front(), shapeOf(0, tiling.block));
  loader.settle(item.origin.row);
  auto copyStep = [&](Val step, const Vals &at) -> Vals {
    auto [source, from] = item.steps.locate(step, step);
    pipe.awaitEmpty(at[0]);
    loader.fetch(k.shared(loader.type(), rowsOf(at[0])), item.origin.row, from,
                 source);
    tile::CopyArriveOp::create(k, pipe.fullBarrier(at[0]).value);
    return {pipe.after(at[0])};
  };
  return k.repeat(item.steps.count, {position}, copyStep)[0];
}

/// `positions` are those of the stages and of the weights' slots.
Vals TensorMemoryGemm::widenWeights(const Item &item, const Vals &positions) {
  Val zero = k.index(0);
  tile::LayoutAttr layout =
      tile::laneFragmentLayout(k.getContext(), {kDepth, kLanes}, kCols);
  auto widenStep = [&](Val step, const Vals &at) -> Vals {
    tables.enter(step, item.steps, item.origin, zero);
    pipe.await(at[0]);
    Val slot = at[1];
    for (int64_t from = 0; from < tiling.tileK; from += kDepth) {
      Val offset = pipe.stage(at[0]) + (firstLoaded ? 0 : loaders[0].room());
      for (auto [root, reader] : llvm::enumerate(readers)) {
        Val widened = reader.read(offset, from, zero, 0, layout);
        if (root == 0)
          memory.awaitEmpty(*weights, slot);
        memory.store(widened, weightsOf(slot, root));
        offset = offset + reader.type().getBytes();
      }
      // The stage is released after the last product, and one lane signals for
      // all that have read its codes.
      if (from + kDepth == tiling.tileK)
        tile::WarpBarrierOp::create(k);
      memory.signal(*weights, slot);
      slot = weights->after(slot);
    }
    return {pipe.after(at[0]), slot};
  };
  return k.repeat(item.steps.count, positions, widenStep);
}

void TensorMemoryGemm::multiplyStage(const Item &item, Val position, Val sumsAt,
                                     Val adds) {
  Vals shared;
  if (tiling.gathers)
    shared.push_back(sharedRows(rowsOf(position), tiling.tileK));
  Val offset = pipe.stage(position);
  for (const TmaTile &loader : loaders) {
    shared.push_back(loader.at(offset));
    offset = offset + loader.room();
  }
  Vals scales;
  if (mxScales)
    llvm::append_range(
        scales, mxScales->copy(offset, item.origin,
                               memory.addressOf(pipe.number(position) *
                                                    tiling.slotColumns +
                                                tiling.firstOperandColumn())));
  for (size_t root : llvm::seq(products))
    memory.multiply(shared[0], shared[1 + root], sumsOf(sumsAt, root), adds,
                    tiling.axis, scales);
}

/// Returns the next slot of the weights.
Val TensorMemoryGemm::multiplyPacked(Val position, Val sumsAt, Val adds,
                                     Val slot) {
  for (int64_t from = 0; from < tiling.tileK; from += kDepth) {
    Val rows =
        sharedRows(rowsOf(position) + from * tiling.block[kRows] *
                                          elementBytes(operands.all[0].tensor),
                   kDepth);
    memory.await(*weights, slot);
    for (size_t root : llvm::seq(products))
      memory.multiply(rows, weightsOf(slot, root), sumsOf(sumsAt, root),
                      from == 0 ? adds : k.boolean(true), kCols);
    memory.releaseAfterProducts(*weights, slot);
    slot = weights->after(slot);
  }
  return slot;
}

/// `positions` are those of the stages, of the sums and of the weights' slots.
Vals TensorMemoryGemm::issue(const Item &item, const Vals &positions) {
  auto issueStep = [&](Val step, Vals at) {
    if (tiling.promotes)
      memory.awaitEmpty(sums, at[1]);
    memory.await(pipe, at[0]);
    if (tiling.gathers)
      tile::FenceOp::create(k);
    Val adds = tiling.promotes ? k.boolean(false) : k.index(0) < step;
    if (weights)
      at[2] = multiplyPacked(at[0], at[1], adds, at[2]);
    else
      multiplyStage(item, at[0], at[1], adds);
    memory.releaseAfterProducts(pipe, at[0]);
    at[0] = pipe.after(at[0]);
    if (tiling.promotes) {
      memory.signalAfterProducts(sums, at[1]);
      at[1] = sums.after(at[1]);
    }
    return at;
  };
  if (tiling.promotes)
    return k.repeat(item.steps.count, positions, issueStep);
  memory.awaitEmpty(sums, positions[1]);
  Vals next = k.repeat(item.steps.count, positions, issueStep);
  memory.signalAfterProducts(sums, positions[1]);
  next[1] = sums.after(positions[1]);
  return next;
}

/// Where the part from column `from` of a consumer's share starts.
TileOrigin TensorMemoryGemm::shareOf(TileOrigin origin, Val group,
                                     int64_t from) const {
  Val &start = tiling.axis == kRows ? origin.col : origin.row;
  start = start + group * tiling.share[1 - tiling.axis] + from;
  return origin;
}

/// One part of a consumer's share, for each root. The last one frees the tile.
Vals TensorMemoryGemm::loadSums(Val position, Val group, int64_t from,
                                Point shape) {
  int64_t width = tiling.share[1 - tiling.axis];
  Vals loaded;
  for (size_t root : llvm::seq(products))
    loaded.push_back(memory.load(sumsOf(position, root) + group * width + from,
                                 layoutOf(shape)));
  if (from + shape[1 - tiling.axis] == width)
    memory.release(sums, position);
  return loaded;
}

void TensorMemoryGemm::storeSplit(const Item &item, const Vals &accumulators) {
  emitSplitEpilogue(k, item.split, item.origin, accumulators,
                    {Vals(products, k.f32(0)), addEach}, kind.finish);
}

Val TensorMemoryGemm::finish(const Item &item, Val group, Val position) {
  Point part = epilogue ? epilogue->partShape() : tiling.share;
  // Without a step, nothing has cleared the accumulators.
  Val hasSteps = k.index(0) < item.steps.count;
  memory.await(sums, position);
  for (int64_t from = 0; from < tiling.share[1 - tiling.axis];
       from += part[1 - tiling.axis]) {
    Vals loaded = loadSums(position, group, from, part);
    loaded = k.when(
        negate(hasSteps),
        [&] { return Vals(products, k.broadcast(k.f32(0), layoutOf(part))); },
        loaded);
    if (epilogue)
      epilogue->storePart(group, shareOf(item.origin, group, from),
                          tiling.cluster, loaded, kind.finish);
    else
      storeSplit(item, loaded);
  }
  return sums.after(position);
}

Val TensorMemoryGemm::promoteAndFinish(const Item &item, Val group,
                                       Val position) {
  int64_t across = 1 - tiling.axis;
  Point part = TmaEpilogue::partOf(k.problem, tiling.share, tiling.axis);
  if (!epilogue)
    part = tiling.share;
  auto addStep = [&](Val step, const Vals &carried) {
    tables.enter(step, item.steps, shareOf(item.origin, group), group);
    memory.await(sums, carried[0]);
    Vals next = {sums.after(carried[0])};
    for (Point corner = {}; corner[across] < tiling.share[across];
         corner[across] += part[across])
      for (auto [root, fresh] :
           llvm::enumerate(loadSums(carried[0], group, corner[across], part)))
        next.push_back(scaler.add(carried[next.size()], fresh, root, corner));
    return next;
  };
  Vals state = {position};
  state.append(tiling.share[across] / part[across] * products,
               k.broadcast(k.f32(0), layoutOf(part)));
  state = k.repeat(item.steps.count, state, addStep);
  ArrayRef<Val> rest = ArrayRef(state).drop_front();
  if (!epilogue)
    storeSplit(item, Vals(rest));
  for (int64_t from = 0; epilogue && !rest.empty(); from += part[across]) {
    epilogue->storePart(group, shareOf(item.origin, group, from),
                        tiling.cluster, Vals(rest.take_front(products)),
                        kind.finish);
    rest = rest.drop_front(products);
  }
  return state[0];
}

void TensorMemoryGemm::playRole(Val group) {
  Val start = k.index(0);
  int64_t next = tiling.consumers;
  auto inNextGroup = [&](const Vals &initial, Work work) {
    k.when(equal(group, k.index(next++)), [&] {
      forEachItem(initial, work);
      return Vals();
    });
  };
  if (tiling.gathers)
    inNextGroup({start}, [&](const Item &item, const Vals &at) {
      return Vals{gatherRows(item, at[0])};
    });
  if (weights) {
    for (WeightReader &reader : readers)
      reader.prepare();
    inNextGroup({start, start}, [&](const Item &item, const Vals &at) {
      return widenWeights(item, at);
    });
  }
  auto consume = [&] {
    forEachItem({start}, [&](const Item &item, const Vals &at) {
      return Vals{tiling.promotes ? promoteAndFinish(item, group, at[0])
                                  : finish(item, group, at[0])};
    });
    if (epilogue)
      epilogue->drain();
    return Vals();
  };
  next == tiling.consumers ? consume()
                           : k.when(group < k.index(tiling.consumers), consume);
}

void TensorMemoryGemm::emit() {
  if (tiling.isPair)
    k.nameForm("pairs");
  open();
  memory.open();
  auto help = [&](Val helper) {
    Val zero = k.index(0);
    k.when(equal(helper + queue.rank, zero), [&] {
      forEachItem(
          Vals(weights ? 3 : 2, zero),
          [&](const Item &item, const Vals &at) { return issue(item, at); });
      return Vals();
    });
  };
  k.specialize(
      tiling.roles(), [&] { produce(); }, [&](Val group) { playRole(group); },
      help);
  memory.close();
}

namespace raddle {
extern const Algorithm kTensorMemoryGemm =
    withCostModel<listTensorMemoryGemms, costOfTensorMemoryGemm>(
        {.name = "tensor-memory GEMM",
         .handles = withTensorMemory,
         .check = checkTensorMemoryGemm,
         .emit = [](KernelBuilder &k) {
           leaveFewRowsOut(k.problem);
           TensorMemoryGemm(k, {k.problem, k.schedule, copiesRows(k.problem)})
               .emit();
         }});
} // namespace raddle
