// The multistage GEMM, in which all warps both copy and multiply.

#include "Multistage.h"

#include "BlockScaler.h"
#include "Common/StageRing.h"
#include "Common/Tma.h"
#include "MxScales.h"
#include "WeightReader.h"

using namespace mlir;
using namespace raddle;

namespace {

/// The stages in shared memory, each with a tile of every operand.
class Stages {
public:
  Stages(KernelBuilder &k, const TiledMma &mma,
         const StreamedOperands &operands)
      : k(k), mma(mma), shape{k.schedule.getTile()[0], k.schedule.getTile()[1]},
        tables(k, k.threads), scaler(k, tables, shape) {
    int64_t tileK = k.schedule.getTile()[2];
    loaders.emplace_back(k, operands.all.front(), Point{shape[kRows], tileK});
    if (WeightReader::suits(k.problem, tileK, shape[kCols]))
      for (const QuantizedWeights &weights : k.problem.quantized)
        readers.emplace_back(k, weights, tables, shape[kCols], shape[kCols]);
    else
      for (const StreamedOperand &rhs : llvm::drop_begin(operands.all))
        loaders.emplace_back(k, rhs, Point{tileK, shape[kCols]});
    for (const OperandLoader &loader : loaders)
      stageBytes += loader.bytes();
    for (const WeightReader &reader : readers)
      wordOffsets.push_back(
          std::exchange(stageBytes, stageBytes + reader.type().getBytes()));
    first = k.allocateShared(stageBytes * k.schedule.getStages());
    tables.allocate();
  }

  void settle(TileOrigin origin) { loaders.front().settle(origin.row); }

  StageRing filled(int64_t ahead) const {
    return {k, first, stageBytes, ahead};
  }

  void fill(Val current, TileOrigin origin, const StepSource &source,
            Val from) {
    Vals shared = tilesOf(current);
    loaders.front().fetch(shared.front(), origin.row, from, source);
    for (auto [loader, tile] : llvm::drop_begin(llvm::zip(loaders, shared)))
      loader.fetch(tile, from, origin.col, source);
    for (auto [reader, offset] : llvm::zip_equal(readers, wordOffsets))
      reader.fetch(current + offset, from, origin.col, source);
    k.commit();
  }

  /// One fragment of each operand.
  Vals read(Val current, int64_t from) {
    Vals shared = tilesOf(current);
    Vals fragments = {mma.readLhs(shared.front(), shape, k.index(from))};
    for (Val rhs : llvm::drop_begin(shared))
      fragments.push_back(mma.readRhs(rhs, shape, k.index(from)));
    return fragments;
  }

  Vals tilesOf(Val offset) {
    Vals tiles;
    for (const OperandLoader &loader : loaders) {
      tiles.push_back(k.shared(loader.type(), offset));
      offset = offset + loader.bytes();
    }
    return tiles;
  }

  /// Adds the sums of one step to the promoted accumulators.
  Vals promote(const Vals &earlier, const Vals &fresh) const {
    Vals sums;
    for (size_t number : llvm::seq(fresh.size()))
      sums.push_back(scaler.add(earlier[number], fresh[number], number));
    return sums;
  }

  KernelBuilder &k;
  const TiledMma &mma;
  const Point shape;
  StepTables tables;
  /// If the weights stay packed, these stand in for their loaders.
  SmallVector<WeightReader, 2> readers;
  SmallVector<int64_t, 2> wordOffsets;

private:
  BlockScaler scaler;
  SmallVector<OperandLoader, 3> loaders;
  int64_t stageBytes = 0;
  int64_t first = 0;
};

/// Keeps the copies of a main loop `ahead` steps before its MMAs.
class Prefetcher {
public:
  Prefetcher(Stages &stages, TileOrigin origin, const Steps &steps,
             int64_t ahead)
      : stages(stages), ring(stages.filled(ahead)), origin(origin),
        steps(steps) {}

  /// Starts the first steps. Returns what the loop must carry: the stage to
  /// read, the stage to fill, and what was looked up for the latter.
  Vals start() {
    Vals lookedUp;
    for (int64_t step : llvm::seq_inclusive<int64_t>(0, ring.ahead))
      lookedUp.push_back(steps.lookUp(stages.k.index(step)));
    ring.start([&](int64_t step, Val stage) {
      fill(stages.k.index(step), lookedUp[step], stage);
    });
    Vals carried = ring.firstStages();
    carried.push_back(lookedUp.back());
    return carried;
  }
  static constexpr size_t kCarried = 3;

  /// Starts one more step, and returns what to carry from `step` to the next.
  Vals advance(Val step, const Vals &carried) {
    fill(step + ring.ahead, carried[2], carried[1]);
    return {ring.after(carried[0]), ring.after(carried[1]),
            steps.lookUp(step + (ring.ahead + 1))};
  }

  void wait() { ring.wait(); }

private:
  void fill(Val step, Val lookedUp, Val stage) {
    auto [source, from] = steps.locate(step, lookedUp);
    stages.fill(stage, origin, source, from);
  }

  Stages &stages;
  StageRing ring;
  TileOrigin origin;
  const Steps &steps;
};

} // namespace

static Vals multiplyInWarps(Stages &stages, TileOrigin origin,
                            const Steps &steps, size_t products) {
  KernelBuilder &k = stages.k;
  const TiledMma &mma = stages.mma;
  int64_t tileK = k.schedule.getTile()[2];
  Prefetcher copies(stages, origin, steps, k.schedule.getStages() - 1);
  Vals state = copies.start();
  copies.wait();
  k.barrier();
  state.append(products, mma.zeros(k, stages.shape));
  state.append(stages.read(state[0], 0));

  auto runStep = [&](Val step, const Vals &carried) {
    ArrayRef<Val> rest = ArrayRef(carried).drop_front(Prefetcher::kCarried);
    Vals earlier(rest.take_front(products));
    Vals fragments(rest.drop_front(products));
    bool promotes = promotesAccumulators(k.problem);
    Vals accumulators =
        promotes ? Vals(products, mma.zeros(k, stages.shape)) : earlier;
    // The last barrier came after all reads of the stage that this fills.
    Vals next = copies.advance(step, carried);
    stages.tables.enter(step, steps, origin, k.index(0));
    auto multiply = [&](const Vals &current) {
      for (auto [sum, rhs] :
           llvm::zip_equal(accumulators, llvm::drop_begin(current)))
        sum = mma.multiply(current.front(), rhs, sum);
    };
    // Each fragment is read while the previous one is multiplied. If a step has
    // only one fragment, that would cost a move for each register.
    for (int64_t from = mma.stepK(); from < tileK; from += mma.stepK())
      multiply(std::exchange(fragments, stages.read(carried[0], from)));
    bool isOnly = tileK == mma.stepK();
    if (isOnly)
      multiply(fragments);
    copies.wait();
    k.barrier();
    Vals last = std::exchange(fragments, stages.read(next[0], 0));
    if (!isOnly)
      multiply(last);
    next.append(promotes ? stages.promote(earlier, accumulators)
                         : accumulators);
    next.append(fragments);
    return next;
  };
  state = k.repeat(steps.count, state, runStep);
  return Vals(ArrayRef<Val>(state).slice(Prefetcher::kCarried, products));
}

static Vals multiplyPacked(Stages &stages, TileOrigin origin,
                           const Steps &steps, size_t products) {
  KernelBuilder &k = stages.k;
  const TiledMma &mma = stages.mma;
  tile::LayoutAttr fragment = mma.layouts(stages.shape).rhs;
  SmallVector<tile::Digit> registers(fragment.getRegisters());
  registers.push_back(
      tile::rows(WeightReader::kDepth / mma.stepK(), mma.stepK()));
  tile::LayoutAttr layout =
      tile::makeLayout(k.getContext(), registers, fragment.getThreads());
  Prefetcher copies(stages, origin, steps, k.schedule.getStages() - 1);
  Vals state = copies.start();
  state.append(products, mma.zeros(k, stages.shape));
  for (WeightReader &reader : stages.readers)
    reader.prepare();

  auto runStep = [&](Val step, const Vals &carried) {
    Val zero = k.index(0), lhs = stages.tilesOf(carried[0]).front();
    stages.tables.enter(step, steps, origin, zero);
    copies.wait();
    k.barrier();
    Vals next = copies.advance(step, carried);
    Vals sums(llvm::drop_begin(carried, Prefetcher::kCarried)),
        weights(products);
    for (int64_t from = 0; from < k.schedule.getTile()[2];
         from += mma.stepK()) {
      int64_t within = from % WeightReader::kDepth;
      Val left = mma.readLhs(lhs, stages.shape, k.index(from));
      for (auto [reader, offset, own, sum] :
           llvm::zip_equal(stages.readers, stages.wordOffsets, weights, sums)) {
        if (within == 0)
          own = reader.read(carried[0] + offset, from, zero, 0, layout);
        sum = mma.multiply(left, k.slice(own, {within, 0}, fragment), sum);
      }
    }
    next.append(sums);
    return next;
  };
  return Vals(llvm::drop_begin(k.repeat(steps.count, state, runStep),
                               Prefetcher::kCarried));
}

static Vals multiplyInWarpgroups(Stages &stages, TileOrigin origin,
                                 const Steps &steps, size_t products) {
  KernelBuilder &k = stages.k;
  bool promotes = promotesAccumulators(k.problem);
  // The previous step's wgmmas are still in flight at the next barrier, so the
  // stage to fill is the one before theirs.
  Prefetcher copies(stages, origin, steps,
                    k.schedule.getStages() - (promotes ? 1 : 2));
  Vals state = copies.start();
  state.append(products, stages.mma.zeros(k, stages.shape));

  auto runStep = [&](Val step, const Vals &carried) {
    stages.tables.enter(step, steps, origin, k.index(0));
    copies.wait();
    tile::FenceOp::create(k);
    k.barrier();
    Vals shared = stages.tilesOf(carried[0]);
    Vals earlier(llvm::drop_begin(carried, Prefetcher::kCarried));
    Vals accumulators;
    for (auto [sum, rhs] : llvm::zip_equal(earlier, llvm::drop_begin(shared)))
      accumulators.push_back(
          k.startWgmma(shared[0], rhs, sum.layout(), promotes ? Val() : sum));
    Vals next = copies.advance(step, carried);
    if (promotes)
      accumulators = stages.promote(earlier, k.awaitWgmmas(0, accumulators));
    else
      k.awaitWgmmas(std::ssize(accumulators), {});
    next.append(accumulators);
    return next;
  };
  state = k.repeat(steps.count, state, runStep);
  Vals accumulators(llvm::drop_begin(state, Prefetcher::kCarried));
  return promotes ? accumulators : k.awaitWgmmas(0, accumulators);
}

static void emitMultistageGemm(KernelBuilder &k) {
  emitGemm(k, [&](const TiledMma &mma, const StreamedOperands &operands,
                  TileOrigin origin, const Steps &steps) {
    if (isa<MxMmOp>(k.problem.root())) {
      k.nameForm("widening from global memory");
      return multiplyMxSlowly(k, mma, origin, steps);
    }
    Stages stages(k, mma, operands);
    stages.settle(origin);
    bool inWarpgroups = allowsWarpgroups(k.problem) &&
                        suitsWarpgroups(k.schedule, tile::bytesOf(mma.element));
    bool isPacked = !stages.readers.empty();
    k.nameForm(isPacked              ? "mma.sync on packed weights"
               : inWarpgroups        ? "wgmma"
               : mma.usesTensorCores ? "mma.sync"
                                     : "FMA");
    Vals accumulators = (isPacked       ? multiplyPacked
                         : inWarpgroups ? multiplyInWarpgroups
                                        : multiplyInWarps)(
        stages, origin, steps, operands.all.size() - 1);
    // The steps past the end still fill their stages with zeros.
    k.wait(0);
    return accumulators;
  });
}

namespace raddle {
extern const Algorithm kMultistageGemm =
    withCostModel<listMultistageGemms, costOfMultistageGemm>(
        {.name = "multistage GEMM",
         .handles = withoutTma,
         .check =
             [](Problem &problem, ScheduleAttr schedule) {
               return checkGemm(problem, schedule);
             },
         .emit = emitMultistageGemm,
         .remark = remarkOnLoads});
} // namespace raddle
