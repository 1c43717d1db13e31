// The schedule checks and the cost model of the tensor-memory GEMM.

#include "Common/TensorMemory.h"
#include "Common/TmaEpilogue.h"
#include "TensorMemoryGemm.h"

using namespace mlir;
using namespace raddle;

using tile::kLanes;
using tile::kWarpgroup;

/// The N of a product is a multiple of this.
static constexpr int64_t kLeastWidth = 16;

namespace {

class CostModel {
public:
  explicit CostModel(Problem &problem)
      : problem(problem), chip(problem.chip), space(*problem.space),
        isSparse(kindOf(problem).isSparse), gathers(copiesRows(problem)),
        isPacked(!problem.quantized.empty()),
        isScaled(isa<MxMmOp>(problem.root())),
        bytes(elementBytes(factorsOf(problem.root()).front())),
        granule(findTmaGranule(problem)) {}

  std::string check(ScheduleAttr schedule) const {
    ArrayRef<int64_t> warps = schedule.getWarps();
    if (std::ranges::max(warps) != kWarpgroup || std::ranges::min(warps) > 2 ||
        schedule.getPingpong())
      return "with tma it takes 4 warps along M or N, 1 or 2 along the other, "
             "and no pingpong";
    if (schedule.getCluster() > (isSparse || gathers || isPacked ? 1 : 2))
      return "its cluster is a pair, which has no sparse, gathered or packed "
             "operand";
    TensorMemoryTiling tiling(problem, schedule, gathers);
    int64_t across = 1 - tiling.axis;
    int64_t multiple = std::max(kLeastWidth * tiling.consumers,
                                granule[across] * schedule.getCluster());
    if (tiling.block[tiling.axis] != kLanes ||
        tiling.block[across] % multiple != 0 ||
        tiling.columns() > TensorMemory::kColumns)
      return llvm::formatv(
          "with tma its tile must have 128 along the 4 warps and a multiple of "
          "{0} across, and fit tensor memory twice",
          multiple);
    if (isPacked
            ? tiling.axis != kCols ||
                  !WeightReader::suits(problem, tiling.tileK, kLanes)
            : !llvm::is_contained({32, 64, 128, 256}, tiling.tileK * bytes))
      return "with tma a step is 32, 64, 128 or 256 bytes deep; packed weights "
             "take 4 warps along N, and a K of 64, 128 or 256";
    if (isScaled &&
        (!llvm::is_contained({64, 128, 256}, tiling.block[across]) ||
         !MxScales::suit(problem, tiling.tileK)))
      return "with MX scales its tile has 64, 128 or 256 across, and a step "
             "takes whole tiles of scales from memory";
    if (schedule.getSplit() > 1 && !tiling.allowsSplitK)
      return "with tma, split takes 4 warps, at most 128 accumulators for each "
             "thread, and no cluster";
    if (tiling.promotes && !tiling.roles().fit(1))
      return "a thread cannot hold its sums of scaled blocks";
    return checkBlockScales(problem, schedule);
  }

  GemmCosts list() {
    // With few rows, loading the weights dominates, so take the narrowest tile.
    if (problem.hasFewRows() && !isSparse) {
      consider(
          kCols,
          roundUp(estimateRowsOfTile(problem), isScaled ? 64 : kLeastWidth), 1,
          1);
      if (!candidates.empty())
        return candidates;
    }
    for (int64_t axis : {kRows, kCols})
      for (int64_t across = 256; across >= kLeastWidth; across -= kLeastWidth)
        for (int64_t consumers : {2, 1})
          for (int64_t cluster : {2, 1})
            consider(axis, across, consumers, cluster);
    return candidates;
  }

  GemmCost costOf(ScheduleAttr schedule) const {
    // What the issuer needs for a step, however small it is.
    constexpr double kStepClocks = 100;
    TensorMemoryTiling tiling(problem, schedule, gathers);
    int64_t cluster = schedule.getCluster();
    int64_t sharers =
        tiling.allowsSplitK ? estimate(countSplitK(problem, schedule)) : 1;
    auto width = static_cast<double>(tiling.accumulatorColumns);
    double rowBytes = tiling.tileK * bytes;
    double compute = kLanes * width * rowBytes / chip.asyncFlopsPerClock;
    double l2 = 1.0 * tiling.stageBytes / chip.l2BytesPerClock;
    // Each root's product reads both its operands.
    double ownLines = isPacked ? 0 : kLanes * std::ssize(space.roots());
    double shared =
        (ownLines + width / cluster) * rowBytes / kSharedBytesPerClock;
    // The clocks of one instruction for each accumulator. The warp of one
    // consumer alone keeps its quarter of the SM busy only half of the time.
    double pass = width * (tiling.consumers == 1 ? 2 : 1);
    double threads = tiling.promotes ? pass : 0;
    if (isPacked)
      threads = tiling.tileK * std::ssize(space.roots()) *
                WeightReader::kInstructions;
    double loop = estimateSteps(problem, tiling.tileK, sharers) *
                  (std::max({compute, l2, shared, threads, kStepClocks}) +
                   0.1 * (l2 + shared));

    double epilogue = kEpilogueClocks + pass * epilogueInstructions;
    if (sharers > 1)
      epilogue += kSplitClocks + (sharers + 1) * sizeof(float) * kLanes *
                                     width / chip.l2BytesPerClock;
    // The next tile's main loop hides the epilogue.
    double wave = tiling.promotes || tiling.tiles == 1
                      ? loop + epilogue
                      : std::max(loop, epilogue);
    return {schedule, tiling.cluster, cluster * sharers,
            (cluster > 1 ? kClusterClocks : 0) + loop + epilogue - wave, wave};
  }

private:
  void consider(int64_t axis, int64_t across, int64_t consumers,
                int64_t cluster) {
    Point shape = {across, across}, warps = {consumers, consumers};
    shape[axis] = kLanes;
    warps[axis] = kWarpgroup;
    // A tile within one block of scales has one product of them for each row.
    std::optional<BlockScales> scales = BlockScales::of(problem.root());
    if ((scales && axis == kRows && scales->columns > 1 &&
         scales->columns % (across / consumers) != 0) ||
        (consumers > 1 && (across < 64 || isPacked)))
      return;
    int64_t tileK = isPacked ? WeightReader::chooseTileK(problem, shape[kRows])
                             : chooseTmaTileK(problem);
    auto scheduleWith = [&](int64_t stages, int64_t split) {
      return ScheduleAttr::get(
          problem.op.getContext(), {shape[kRows], shape[kCols], tileK}, warps,
          stages, /*tma=*/true, cluster, split, /*pingpong=*/false);
    };
    if (!check(scheduleWith(2, 1)).empty())
      return;
    TensorMemoryTiling tiling(problem, scheduleWith(2, 1), gathers);
    // A second block doubles the loads in flight, and starts the next launch
    // while this one ends.
    bool isShared = (problem.hasFewRows() || isSparse) && tiling.roles().fit(2);
    // The sum of the parts would spill with 128 accumulators.
    bool maySplit = tiling.allowsSplitK && tiling.accumulatorColumns < 128;
    for (int64_t split :
         maySplit ? listSplits(problem, tileK) : SmallVector<int64_t>{1}) {
      int64_t room = chip.sharedBytesPerMultiprocessor / (isShared ? 2 : 1) -
                     2 * tile::kSwizzleAlignment -
                     (split > 1 ? 128 : consumers * TmaEpilogue::kMostBytes);
      if (isPacked || scales)
        room -= consumers * kLanes * StepTables::kBytesPerThread;
      int64_t stages = std::min<int64_t>(room / tiling.stageBytes, 8);
      // Each stage has its own scales in tensor memory.
      if (isScaled)
        stages = std::min(stages, (TensorMemory::kColumns / (isShared ? 2 : 1) -
                                   tiling.firstOperandColumn()) /
                                      tiling.slotColumns);
      if (stages >= 3)
        candidates.push_back(costOf(scheduleWith(stages, split)));
    }
  }

  Problem &problem;
  const Chip &chip;
  const KernelSpace &space;
  bool isSparse, gathers, isPacked, isScaled;
  int64_t bytes;
  Point granule;
  double epilogueInstructions = countEpilogueInstructions(problem);
  GemmCosts candidates;
};

} // namespace

/// Only `sm_100a` has products of integers.
static bool allowsTensorMemory(Problem &problem) {
  return problem.chip.mma == Mma::TensorMemory && allowsTma(problem) &&
         !TiledMma::of(problem, {1, 1}).element.isInteger();
}

std::string raddle::checkTensorMemoryGemm(Problem &problem,
                                          ScheduleAttr schedule) {
  if (std::string fault = checkGemmFields(schedule); !fault.empty())
    return fault;
  if (!allowsTensorMemory(problem))
    return "tma needs tensor cores, and operands of floats that are not empty "
           "and lie in memory in aligned rows; those of fp8 or f32 along K";
  return CostModel(problem).check(schedule);
}

GemmCosts raddle::listTensorMemoryGemms(Problem &problem) {
  if (!allowsTensorMemory(problem) ||
      !TiledMma::of(problem, {1, 1}).usesTensorCores)
    return {};
  return CostModel(problem).list();
}

GemmCost raddle::costOfTensorMemoryGemm(Problem &problem,
                                        ScheduleAttr schedule) {
  return CostModel(problem).costOf(schedule);
}
