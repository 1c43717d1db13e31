#include "WarpSpecialized.h"
#include "BlockScaler.h"
#include "Common/TmaEpilogue.h"
#include "GatheredRows.h"

using namespace mlir;
using namespace raddle;

TmaTiling::TmaTiling(const Problem &problem, ScheduleAttr schedule)
    : BlockTiling(schedule, schedule.getWarps()[kRows] == 1 ? kCols : kRows),
      groups(schedule.getWarps()[axis] / tile::kWarpgroup),
      consumers(schedule.getPingpong() ? 1 : groups),
      slabsEach(block[axis] / (consumers * tile::kWgmmaRows)), slab(block),
      share(block), stageBytes(roomForStep(problem, block)),
      producerRegisters(problem.space->group ? 40 : kProducerRegisters) {
  slab[axis] = tile::kWgmmaRows;
  share[axis] /= consumers;
  int64_t products = std::ssize(problem.space->roots());
  accumulators =
      (slabsEach * products + (promotesAccumulators(problem) ? 1 : 0)) *
      slab[1 - axis] / 2;
  // The widened weights of a step wait in registers.
  if (!problem.quantized.empty())
    accumulators += slabsEach * products * tileK / 4;
}

/// The shared memory of one consumer's gathered rows, for each stage.
static int64_t gatheredBytes(const Problem &problem, const TmaTiling &tiling) {
  return copiesRows(problem) ? tiling.roomFor(problem, tiling.share[kRows]) : 0;
}

/// Whether a consumer needs a step's registers back before the next step.
/// Another consumer keeps the tensor cores busy meanwhile.
static bool awaitsEachStep(const Problem &problem) {
  return promotesAccumulators(problem) || !problem.quantized.empty() ||
         problem.chip.mma == Mma::Warp;
}

namespace {

class WarpSpecializedGemm : PersistentGemm {
public:
  WarpSpecializedGemm(KernelBuilder &k, const TmaTiling &tiling);
  void emit();

private:
  tile::LayoutAttr layoutOf(Point shape) const {
    return tile::wgmmaLayout(k.getContext(), shape, tiling.axis);
  }

  Val startProduct(Val lhs, Val rhs, Val accumulator);
  Vals multiplyStage(TileOrigin origin, Val stage, Val ownRows, Val group,
                     const Vals &accumulators);
  Vals multiplyPacked(Val stage, Val ownRows, Val group, Vals accumulators);
  TileOrigin shareOf(TileOrigin origin, Val consumer) const;
  Vals multiply(Val consumer, const Item &item, Val &position,
                const GatheredRows *rows = nullptr,
                function_ref<void()> whenStarted = nullptr);
  void consumeTogether(Val group);
  void consumeInTurns(Val group);
  void store(Val group, const Item &item, const Vals &accumulators);

  const TmaTiling tiling;
  const bool hasWgmma = k.problem.chip.mma == Mma::Warpgroup;
  /// What one group of products computes: one slab, if each step's sums or
  /// weights take registers.
  Point chunk;
  /// The shared memory of one consumer's gathered rows.
  int64_t ringBytes, firstRing = 0;
  /// A split-K tile is stored by whichever block finishes it.
  std::optional<TmaEpilogue> epilogue;
  StepTables tables;
  BlockScaler scaler;
};

} // namespace

WarpSpecializedGemm::WarpSpecializedGemm(KernelBuilder &k,
                                         const TmaTiling &tiling)
    : PersistentGemm(
          k, tiling,
          {.allowsSplitK = tiling.allowsSplitK(),
           .stageBytes = tiling.stageBytes -
                         tiling.groups * gatheredBytes(k.problem, tiling),
           .queueWarps = Pipe::Warps::ofConsumers(tiling.consumers),
           .stageWarps = Pipe::Warps::ofConsumers(tiling.consumers)}),
      tiling(tiling),
      chunk(promotesAccumulators(k.problem) || !k.problem.quantized.empty()
                ? tiling.slab
                : tiling.share),
      ringBytes(k.schedule.getStages() * gatheredBytes(k.problem, tiling)),
      tables(k, tile::kWarpgroup * kWarpSize, tiling.groups),
      scaler(k, tables, tiling.share) {
  firstRing = k.allocateShared(tiling.groups * ringBytes);
  addLoaders(tables, tiling.share[kCols]);
  if (parts == 1)
    epilogue.emplace(k, tiling.slab, tiling.axis, tiling.slabsEach,
                     tiling.groups);
  tables.allocate();
}

/// Where a consumer's share of the tile at `origin` starts.
TileOrigin WarpSpecializedGemm::shareOf(TileOrigin origin, Val consumer) const {
  Val &start = tiling.axis == kRows ? origin.row : origin.col;
  if (tiling.consumers == tiling.groups)
    start = start + consumer * tiling.share[tiling.axis];
  return origin;
}

/// Without an `accumulator`, the sums start from zero.
Val WarpSpecializedGemm::startProduct(Val lhs, Val rhs, Val accumulator) {
  if (hasWgmma)
    return k.startWgmma(lhs, rhs, layoutOf(chunk), accumulator);
  TiledMma mma = TiledMma::of(k.problem, {tile::kWarpgroup, 1});
  return mma.multiplyShared(lhs, rhs,
                            accumulator ? accumulator : mma.zeros(k, chunk));
}

/// `accumulators` has each chunk's accumulators, one for each right operand.
/// `ownRows` is the offset of the gathered rows, if there are any.
Vals WarpSpecializedGemm::multiplyStage(TileOrigin origin, Val stage,
                                        Val ownRows, Val group,
                                        const Vals &accumulators) {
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
      if (mxScales) {
        next.push_back(
            mxScales->multiply(shared[0], rhs, earlier, offset, origin));
        continue;
      }
      if (!promotesAccumulators(k.problem)) {
        next.push_back(startProduct(shared[0], rhs, earlier));
        continue;
      }
      Val fresh = startProduct(shared[0], rhs, {});
      if (hasWgmma)
        fresh = k.awaitWgmmas(0, {fresh})[0];
      Point corner = {};
      corner[tiling.axis] = line;
      next.push_back(scaler.add(earlier, fresh,
                                next.size() % (shared.size() - 1), corner));
    }
  }
  // One lane releases the stage for its warp.
  if (!hasWgmma)
    tile::WarpBarrierOp::create(k);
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
  tile::WarpBarrierOp::create(k);
  return k.awaitWgmmas(0, accumulators);
}

/// `whenStarted` runs once the last wgmma is in flight.
Vals WarpSpecializedGemm::multiply(Val consumer, const Item &item,
                                   Val &position, const GatheredRows *rows,
                                   function_ref<void()> whenStarted) {
  const Steps &steps = item.steps;
  bool isAwaited = awaitsEachStep(k.problem);
  Val group = k.schedule.getPingpong() ? k.index(0) : consumer;
  Val zero = k.index(0);
  size_t ofRing = rows ? GatheredRows::kCarried : 0;
  auto multiplyStep = [&](Val step, const Vals &carried) {
    auto [current, before] = std::pair(carried[0], carried[1]);
    ArrayRef<Val> ring = ArrayRef(carried).slice(2, ofRing);
    tables.enter(step, steps, shareOf(item.origin, consumer), consumer);
    Val ownRows = rows ? rows->await(ring) : Val();
    pipe.await(current);
    Vals accumulators(llvm::drop_begin(carried, 2 + ofRing));
    accumulators =
        readers.empty()
            ? multiplyStage(shareOf(item.origin, consumer), pipe.stage(current),
                            ownRows, group, accumulators)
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
               k.broadcast(k.constant(k.getZeroAttr(tile::sumTypeOf(
                               TiledMma::of(k.problem, {1, 1}).element))),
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

void WarpSpecializedGemm::store(Val group, const Item &item,
                                const Vals &accumulators) {
  if (!epilogue)
    return emitSplitEpilogue(
        k, item.split, item.origin, accumulators,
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
  epilogue->store(group, shareOf(item.origin, group), tiling.cluster, slabs,
                  kind.finish);
}

void WarpSpecializedGemm::consumeTogether(Val group) {
  forEachItem({pipe.start()}, [&](const Item &item, Vals position) {
    std::optional<GatheredRows> rows;
    if (firstLoaded != 0)
      rows.emplace(k, operands.all.front(), shapeOf(0, tiling.share),
                   group * ringBytes + firstRing,
                   item.origin.row + group * tiling.share[kRows], item.steps);
    store(group, item,
          multiply(group, item, position[0], rows ? &*rows : nullptr));
    return position;
  });
}

/// Ping-pong: a consumer starts its tile when the other has started its last
/// wgmma, so that each epilogue overlaps the other's main loop.
void WarpSpecializedGemm::consumeInTurns(Val group) {
  k.nameForm("ping-pong");
  Val steps = k.size(ceilDiv(operands.dimK.extent, tiling.tileK));
  Val total = k.size(tiles);
  auto work = [&](Val number, const Vals &carried) {
    return withItem(number, carried, [&](const Item &item, Vals position) {
      k.when(queue.first < number, [&] {
        tile::PingPongWaitOp::create(k, group.value);
        return Vals();
      });
      Vals accumulators = multiply(group, item, position[0], nullptr, [&] {
        k.when(number + queue.clusters < total, [&] {
          tile::PingPongSignalOp::create(k, (k.index(1) - group).value);
          return Vals();
        });
      });
      store(group, item, accumulators);
      return Vals{pipe.after(position[0], steps)};
    });
  };
  Val first = queue.first + group * queue.clusters;
  Val stride = queue.clusters * 2;
  k.loop(first, total, stride, {pipe.after(pipe.start(), group * steps)}, work);
}

void WarpSpecializedGemm::emit() {
  open();
  auto consume = [&](Val group) {
    for (WeightReader &reader : readers)
      reader.prepare();
    k.schedule.getPingpong() ? consumeInTurns(group) : consumeTogether(group);
    if (epilogue)
      epilogue->drain();
  };
  k.specialize(tiling.roles(), [&] { produce(); }, consume);
}

namespace raddle {
extern const Algorithm kWarpSpecializedGemm =
    withCostModel<listWarpSpecializedGemms, costOfWarpSpecializedGemm>(
        {.name = "warp-specialized GEMM",
         .handles = withTma,
         .check = checkWarpSpecializedGemm,
         .emit = [](KernelBuilder &k) {
           leaveFewRowsOut(k.problem);
           WarpSpecializedGemm(k, {k.problem, k.schedule}).emit();
         }});
} // namespace raddle
