// The schedule checks and the cost model of the multistage GEMM.

#include "Multistage.h"
#include "WeightReader.h"

using namespace mlir;
using namespace raddle;

/// Estimates, not measurements: a block's first trip to memory, and what a step
/// loses at its barrier.
static constexpr double kStartClocks = 500;
static constexpr double kBarrierClocks = 60;

bool raddle::allowsWarpgroups(Problem &problem) {
  // wgmma would truncate TF32 operands, which must be rounded.
  return problem.chip.mma == Mma::Warpgroup && problem.isTuned() &&
         problem.quantized.empty() &&
         !TiledMma::of(problem, {1, 1}).element.isF32() &&
         !findSlowOperand(problem).first;
}

bool raddle::suitsWarpgroups(ScheduleAttr schedule, int64_t elementBytes) {
  ArrayRef<int64_t> tile = schedule.getTile();
  ArrayRef<int64_t> warps = schedule.getWarps();
  return warps[kRows] % tile::kWarpgroup == 0 && warps[kCols] == 1 &&
         schedule.getStages() >= 3 && tile[1] <= tile::kWgmmaMostCols &&
         tile[1] % 64 == 0 && tile[2] * elementBytes == tile::kWgmmaPanelBytes;
}

namespace {

class CostModel {
public:
  explicit CostModel(Problem &problem)
      : problem(problem), chip(problem.chip), space(*problem.space),
        unit(TiledMma::of(problem, {1, 1})), isSparse(kindOf(problem).isSparse),
        isFast(problem.isTuned() && !isa<MxMmOp>(problem.root()) &&
               !findSlowOperand(problem).first),
        hasWarpgroups(allowsWarpgroups(problem)),
        products(std::ssize(space.roots())),
        bytes(elementBytes(factorsOf(problem.root()).front())),
        isPacked(!problem.quantized.empty()),
        columnBytes(isPacked ? WeightReader::bytesPerWeight(problem)
                             : 1.0 * products * bytes),
        dimK(operandsOf(problem).dimK) {}

  GemmCosts list() {
    for (int64_t rows : rowChoices())
      for (int64_t cols : {512, 256, 128, 64, 32})
        for (Point warps : {Point{2, 2}, Point{1, 4}, Point{4, 1}, Point{2, 4},
                            Point{4, 2}, Point{8, 1}, Point{1, 2}, Point{1, 1}})
          consider({rows, cols}, warps);
    return candidates;
  }

  GemmCost costOf(ScheduleAttr schedule) const {
    Point shape = {schedule.getTile()[kRows], schedule.getTile()[kCols]};
    Point warps = {schedule.getWarps()[kRows], schedule.getWarps()[kCols]};
    int64_t tileK = schedule.getTile()[2];
    Expr parts = countSplitK(problem, schedule);
    int64_t sharers = estimate(parts);
    // The number of stored blocks in a row depends on the data; take a typical
    // one.
    int64_t steps = llvm::divideCeilSigned(
        llvm::divideCeilSigned(estimate(dimK.extent), tileK) *
            (isSparse ? 8 : 1),
        sharers);
    double blocks =
        1.0 * sharers * estimate(space.batch.extent) *
        llvm::divideCeilSigned(estimateRows(problem), shape[kRows]) *
        llvm::divideCeilSigned(estimate(space.col.extent), shape[kCols]);
    // A second block on the SM hides half of the barrier stalls.
    bool isPaired = warps[kRows] * warps[kCols] <= 4 &&
                    blocks >= 2.0 * chip.multiprocessors;
    bool inWarpgroups = hasWarpgroups && suitsWarpgroups(schedule, bytes);
    double step = kBarrierClocks / (isPaired ? 2 : 1) +
                  tileK * clocksPerK(shape, warps, inWarpgroups);
    double sumBytes =
        1.0 * sizeof(float) * products * shape[kRows] * shape[kCols];
    double epilogue = parts == 1 ? 2 * sumBytes / kSharedBytesPerClock
                                 : 2 * kStartClocks + sharers * sumBytes /
                                                          chip.l2BytesPerClock;
    return {schedule, shape, sharers, /*start=*/0,
            kStartClocks + steps * step + epilogue};
  }

private:
  SmallVector<int64_t> rowChoices() const {
    int64_t granule = unit.granule()[kRows];
    SmallVector<int64_t> choices;
    if (isSparse && space.row.extent.asConstant())
      choices.push_back(
          roundUp(std::min<int64_t>(estimate(space.row.extent), 128), granule));
    for (int64_t rows = isSparse ? 32 : 256; rows >= granule; rows /= 2)
      choices.push_back(rows);
    return choices;
  }

  int64_t stageBytes(Point shape, int64_t tileK) const {
    return std::llround((shape[kRows] * bytes + shape[kCols] * columnBytes) *
                        tileK);
  }

  /// The tile's K and the number of stages.
  std::pair<int64_t, int64_t> choosePipeline(Point shape, int64_t warps) const {
    // Four warps alone leave an SM idle at each barrier.
    int64_t room =
        warps > 4 ? chip.sharedBytesPerBlock
                  : chip.sharedBytesPerMultiprocessor / 2 - kDriverSharedBytes;
    if (isPacked || BlockScales::of(problem.root()))
      room -= StepTables::kBytesPerThread * warps * kWarpSize;
    if (isPacked) {
      int64_t tileK = WeightReader::chooseTileK(problem, shape[kRows]);
      while (tileK > WeightReader::kDepth &&
             3 * stageBytes(shape, tileK) > room)
        tileK /= 2;
      return {tileK, std::min<int64_t>(room / stageBytes(shape, tileK), 4)};
    }
    int64_t least = std::max(unit.stepK(), kVectorBytes / bytes);
    int64_t needed = roundUp(estimate(dimK.extent), least);
    int64_t tileK = unit.usesTensorCores ? 128 / bytes : 16;
    if (!isFast)
      tileK /= 2;
    auto wastes = [&] {
      return isSparse ? needed % tileK != 0 : 2 * needed <= tileK;
    };
    while (tileK > least && (wastes() || 3 * stageBytes(shape, tileK) > room))
      tileK /= 2;
    if (!isFast)
      return {tileK, 2};
    // Small stages pass quickly, so more of them must be in flight.
    int64_t stage = stageBytes(shape, tileK);
    return {tileK, std::min<int64_t>(room / stage, stage <= 8192 ? 5 : 4)};
  }

  /// Clocks that an SM spends on a tile for each unit of K.
  double clocksPerK(Point shape, Point warps, bool inWarpgroups) const {
    auto [rows, cols] =
        std::pair<double, double>(shape[kRows], products * shape[kCols]);
    int64_t halfFlops =
        inWarpgroups ? chip.asyncFlopsPerClock : chip.tensorFlopsPerClock;
    double flops =
        unit.usesTensorCores ? 2.0 * halfFlops / bytes : chip.fmaFlopsPerClock;
    // Where there is wgmma, mma.sync widens fp8 to f16.
    if (hasWarpgroups && !inWarpgroups && !unit.element.isInteger())
      flops = chip.tensorFlopsPerClock;
    // Each quarter of an SM needs a warp.
    flops *= std::min(1.0, 0.25 * warps[kRows] * warps[kCols]);
    double compute = 2 * rows * cols / flops;
    double rhsBytes = shape[kCols] * columnBytes;
    double l2 = (rows * bytes + rhsBytes) / chip.l2BytesPerClock;
    double rhsReads = inWarpgroups ? rows / 64 : warps[kRows];
    double shared =
        (rows * (warps[kCols] + 1) * bytes + rhsBytes * (rhsReads + 1)) /
        kSharedBytesPerClock;
    if (isPacked) {
      // Each row of warps widens all weights.
      double widen = cols * warps[kRows] * WeightReader::kInstructions /
                     kWarpSize /
                     std::min<int64_t>(warps[kRows] * warps[kCols], 4);
      compute = std::max(compute, widen) + 0.2 * widen;
    }
    // Compute, L2 and shared memory overlap, though never perfectly.
    return std::max({compute, l2, shared}) + 0.1 * (compute + l2 + shared);
  }

  void consider(Point shape, Point warps) {
    int64_t warpCount = warps[kRows] * warps[kCols];
    Point granule = TiledMma::of(problem, warps).granule();
    int64_t elements = products * shape[kRows] * shape[kCols];
    int64_t accumulators = elements / (warpCount * kWarpSize);
    // FMA fragments and promoted fp8 accumulators take more registers than the
    // rest.
    int64_t limit = kMaxAccumulators /
                    (unit.usesTensorCores && !isFp8(unit.element) ? 1 : 2);
    // A slow operand's loads are unrolled, and held in registers.
    int64_t perimeter = shape[kRows] + products * shape[kCols];
    if ((shape[kCols] > 256 && !isSparse) ||
        shape[kRows] % granule[kRows] != 0 ||
        shape[kCols] % granule[kCols] != 0 || accumulators > limit ||
        (!isFast && perimeter > 32 * warpCount + 32) ||
        (!isFast && warpCount > 4))
      return;
    auto [tileK, stages] = choosePipeline(shape, warpCount);
    if (stages < (isFast ? 3 : 2))
      return;

    auto schedule =
        ScheduleAttr::get(problem.op.getContext(),
                          {shape[kRows], shape[kCols], tileK}, warps, stages);
    if (!checkGemm(problem, schedule).empty())
      return;
    bool inWarpgroups = hasWarpgroups && suitsWarpgroups(schedule, bytes);
    // wgmma holds on to one more stage, and only it gains from 8 warps in a
    // column.
    if (inWarpgroups ? stages < 4 || showsNarrowAccumulators(problem)
                     : warps[kRows] == 8)
      return;
    for (int64_t split : listSplits(problem, tileK))
      candidates.push_back(costOf(ScheduleAttr::get(
          schedule.getContext(), schedule.getTile(), warps, stages,
          /*tma=*/false, /*cluster=*/1, split, /*pingpong=*/false)));
  }

  Problem &problem;
  const Chip &chip;
  const KernelSpace &space;
  /// The MMA of a single warp.
  TiledMma unit;
  bool isSparse, isFast, hasWarpgroups;
  int64_t products, bytes;
  bool isPacked;
  /// Of all right operands, for one k.
  double columnBytes;
  Dimension dimK;
  GemmCosts candidates;
};

} // namespace

GemmCosts raddle::listMultistageGemms(Problem &problem) {
  return CostModel(problem).list();
}

GemmCost raddle::costOfMultistageGemm(Problem &problem, ScheduleAttr schedule) {
  return CostModel(problem).costOf(schedule);
}
