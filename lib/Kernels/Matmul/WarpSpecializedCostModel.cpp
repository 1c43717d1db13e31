// The schedule checks and the cost model of the warp-specialized GEMM.

#include "Common/TmaEpilogue.h"
#include "WarpSpecialized.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

/// The registers that a consumer needs beside its accumulators.
static constexpr int64_t kSpareRegisters = 32;

/// What is wrong with `schedule`, whatever the operands' addresses.
static std::string checkTiling(const Problem &problem, ScheduleAttr schedule,
                               bool gathers) {
  ArrayRef<int64_t> tile = schedule.getTile();
  ArrayRef<int64_t> warps = schedule.getWarps();
  int64_t count = warps[kRows] * warps[kCols];
  if (!llvm::is_contained(warps, 1) || count % tile::kWarpgroup != 0 ||
      count > 3 * tile::kWarpgroup)
    return "with tma it takes 4, 8 or 12 warps, all along M or all along N";
  if (schedule.getCluster() > 2 ||
      (schedule.getCluster() > 1 && &kindOf(problem) != &kDense))
    return "only a dense product has clusters, and of 2 blocks";
  if (schedule.getPingpong() && count != 2 * tile::kWarpgroup)
    return "pingpong takes 8 warps";
  TmaTiling tiling(problem, schedule);
  if (problem.chip.mma == Mma::Warp &&
      (tiling.axis != kRows || schedule.getCluster() > 1))
    return "without wgmma, its warps lie along M, and it has no cluster";
  if (isa<MxMmOp>(problem.root()) &&
      (!llvm::all_of(tiling.block,
                     [](int64_t side) { return side == 64 || side == 128; }) ||
       !problem.chip.hasScaledMma || !MxScales::suit(problem, tiling.tileK)))
    return "with MX scales its tile has sides of 64 or 128, and a step takes "
           "whole tiles of scales from memory";
  if (schedule.getSplit() > 1 && !tiling.allowsSplitK())
    return "with tma, split takes 4 warps, a tile of 64 along them and no "
           "cluster";
  if (gathers &&
      (schedule.getStages() < 3 || (tiling.axis == kCols && tiling.groups > 1)))
    return "gathered rows take 3 or more stages, and no two consumers may "
           "share them";
  int64_t bytes = elementBytes(factorsOf(problem.root()).front());
  bool isPacked = !problem.quantized.empty();
  if (isPacked && (tiling.axis != kCols || schedule.getPingpong() ||
                   !WeightReader::suits(problem, tile[2], tile[1])))
    return "with tma, packed weights take warps along N, a K of 64, 128 or "
           "256, and no pingpong";
  Point granule;
  granule[tiling.axis] = tiling.consumers * tile::kWgmmaRows;
  granule[1 - tiling.axis] = 8 * schedule.getCluster();
  if (tile[0] % granule[kRows] != 0 || tile[1] % granule[kCols] != 0 ||
      std::max(tile[0], tile[1]) > tile::kWgmmaMostCols ||
      (!isPacked && !llvm::is_contained({32, 64, 128, 256}, tile[2] * bytes)))
    return llvm::formatv(
        "with tma its tile must be a multiple of [{0}, {1}] up to [256, 256], "
        "and 32, 64, 128 or 256 bytes deep",
        granule[kRows], granule[kCols]);
  // With two panels along K, a consumer's rows would not be adjacent.
  if (!isPacked && tile[2] * bytes > tile::kWgmmaPanelBytes &&
      (tiling.groups > 1 || bytes == 1))
    return "a step of 256 bytes takes 4 warps, and no fp8";
  if (!tiling.roles(kSpareRegisters).fit(1))
    return llvm::formatv("a thread cannot hold {0} accumulators",
                         tiling.accumulators);
  return checkBlockScales(problem, schedule);
}

/// Without wgmma, the consumers only multiply what TMA has brought, by
/// `mma.sync`.
static bool allowsWarpSpecialization(Problem &problem) {
  return allowsTma(problem) &&
         (problem.chip.mma == Mma::Warpgroup ||
          (problem.chip.mma == Mma::Warp && problem.quantized.empty() &&
           !copiesRows(problem)));
}

std::string raddle::checkWarpSpecializedGemm(Problem &problem,
                                             ScheduleAttr schedule) {
  if (std::string fault = checkGemmFields(schedule); !fault.empty())
    return fault;
  if (!allowsWarpSpecialization(problem))
    return "tma needs sm_90a, sm_100f or sm_120f, tensor cores, and operands "
           "that are not empty and lie in memory in aligned rows; those of fp8 "
           "or f32 along K";
  if (std::string fault = checkTiling(problem, schedule, copiesRows(problem));
      !fault.empty())
    return fault;
  Point granule = findTmaGranule(problem);
  for (int64_t axis : {kRows, kCols})
    if (schedule.getTile()[axis] % granule[axis] != 0)
      return "with tma its tile must be a multiple of 16 along an operand's "
             "contiguous dimension, and for integers";
  return "";
}

namespace {

class CostModel {
public:
  explicit CostModel(Problem &problem)
      : problem(problem), chip(problem.chip), space(*problem.space),
        isSparse(kindOf(problem).isSparse), gathers(copiesRows(problem)),
        bytes(elementBytes(factorsOf(problem.root()).front())),
        granule(findTmaGranule(problem)) {}

  GemmCosts list() {
    // With few rows, loading the weights dominates, so take the narrowest tile,
    // which allows split-K.
    if (problem.hasFewRows() && !isSparse) {
      if (isa<MxMmOp>(problem.root()))
        consider(kRows, 64, {1, 1}, 1);
      else
        consider(kCols, roundUp(estimateRowsOfTile(problem), granule[kRows]),
                 {1, 1}, 1);
      // `mma.sync` has tiles of 16 rows, in the multistage kernel.
      if (!candidates.empty() || chip.mma == Mma::Warp)
        return candidates;
    }
    for (int64_t axis : {kRows, kCols})
      for (int64_t across = 256; across >= 8; across -= across > 16 ? 16 : 8)
        for (Shares shares : {Shares{2, 1},
                              {2, 2},
                              {1, 2},
                              {1, 1},
                              {1, 4},
                              {2, 1, true},
                              {2, 2, true}})
          for (int64_t cluster : {2, 1})
            consider(axis, across, shares, cluster);
    return candidates;
  }

  GemmCost costOf(ScheduleAttr schedule) const {
    TmaTiling tiling(problem, schedule);
    int64_t cluster = schedule.getCluster();
    int64_t sharers =
        tiling.allowsSplitK() ? estimate(countSplitK(problem, schedule)) : 1;
    int64_t steps = estimateSteps(problem, tiling.tileK, sharers);
    std::array<double, 2> lines = {
        static_cast<double>(tiling.block[kRows]),
        static_cast<double>(tiling.block[kCols] * std::ssize(space.roots()))};
    double own = lines[tiling.axis], common = lines[1 - tiling.axis];
    double rowBytes = tiling.tileK * bytes;
    double compute = own * common * rowBytes /
                     (chip.mma == Mma::Warp ? chip.tensorFlopsPerClock
                                            : chip.asyncFlopsPerClock);
    double l2 = (own + common / cluster) * rowBytes / chip.l2BytesPerClock;
    // Each wgmma reads its 64 rows again, also for each sibling.
    double wgmmas =
        1.0 * tiling.consumers * tiling.slabsEach * std::ssize(space.roots());
    double shared = wgmmas * (tile::kWgmmaRows + tiling.slab[1 - tiling.axis]) *
                    rowBytes / kSharedBytesPerClock;
    // With `mma.sync`, each warp reads its rows and all the columns.
    if (chip.mma == Mma::Warp)
      shared = (own + tiling.consumers * tile::kWarpgroup * common) * rowBytes /
               kSharedBytesPerClock;
    if (!problem.quantized.empty()) {
      double packed = tiling.block[kCols] * tiling.tileK *
                      WeightReader::bytesPerWeight(problem);
      l2 = (packed + common / cluster * rowBytes) / chip.l2BytesPerClock;
      shared = (packed + wgmmas * common * rowBytes) / kSharedBytesPerClock;
      double widen = own * tiling.tileK * WeightReader::kInstructions /
                     (tile::kWarpgroup * kWarpSize);
      // One consumer alone widens and multiplies by turns.
      bool overlaps = tiling.groups > 1 || residentBlocks(tiling) > 1;
      compute =
          overlaps ? std::max(compute, widen) + 0.1 * widen : compute + widen;
    }
    double loop =
        steps * (std::max({compute, l2, shared}) + 0.1 * (l2 + shared));

    // A quarter of an SM issues one instruction in a clock. The warp of one
    // consumer alone keeps it busy only half of the time.
    double epilogue = kEpilogueClocks + own * common * epilogueInstructions /
                                            (tile::kWarpgroup * kWarpSize) *
                                            (tiling.consumers == 1 ? 2 : 1);
    if (sharers > 1)
      epilogue += kSplitClocks + (sharers + 1) * sizeof(float) * own * common /
                                     chip.l2BytesPerClock;
    // The main loop of another consumer or block hides all but the last one.
    bool isHidden = schedule.getPingpong() || residentBlocks(tiling) > 1;
    double wave = schedule.getPingpong() ? std::max(loop, (loop + epilogue) / 2)
                                         : loop + epilogue / (isHidden ? 4 : 1);
    return {schedule, tiling.cluster, cluster * sharers,
            (cluster > 1 ? kClusterClocks : 0) + loop + epilogue - wave, wave};
  }

private:
  int64_t chooseTileK(Point shape) const {
    if (!problem.quantized.empty())
      return WeightReader::chooseTileK(problem, shape[kRows]);
    // The wgmmas of the smallest tile take hardly longer than its barriers.
    if (shape == Point{64, 64} && space.roots().size() == 1 && bytes > 1 &&
        !isSparse && !problem.hasFewRows() && chip.mma == Mma::Warpgroup &&
        roundUp(estimate(extentOfK(problem)) * bytes, 32) >=
            16 * tile::kWgmmaPanelBytes)
      return 2 * tile::kWgmmaPanelBytes / bytes;
    // Half the steps leave room for enough stages in 99 KiB.
    bool isTight = chip.mma == Mma::Warp && shape[kRows] + shape[kCols] > 128;
    if (auto scaled = dyn_cast<MxMmOp>(problem.root()))
      isTight &= scaled.codesPerByte() == 2;
    return std::min(chooseTmaTileK(problem), isTight ? 64 / bytes : 128);
  }

  /// One consumer alone would leave the tensor cores idle during its epilogue.
  static int64_t residentBlocks(const TmaTiling &tiling) {
    return tiling.groups == 1 && tiling.roles().fit(2) ? 2 : 1;
  }

  /// How a block's consumers divide its work.
  struct Shares {
    int64_t groups, slabs;
    bool pingpong = false;
  };

  void consider(int64_t axis, int64_t across, Shares shares, int64_t cluster) {
    auto [groups, slabs, pingpong] = shares;
    // With more accumulators than this an epilogue would spill. Warps lie along
    // N only for a small M, or to allow split-K.
    int64_t mostAccumulators = slabs <= 2                      ? 128
                               : promotesAccumulators(problem) ? 0
                                                               : 64;
    // The fragments of `mma.sync` take registers too.
    auto scaled = dyn_cast<MxMmOp>(problem.root());
    if (chip.mma == Mma::Warp && (promotesAccumulators(problem) ||
                                  (scaled && scaled.codesPerByte() == 1)))
      mostAccumulators = 64;
    if (across % granule[1 - axis] != 0 ||
        slabs * std::ssize(space.roots()) * across / 2 > mostAccumulators ||
        (space.group && pingpong) ||
        (axis == kCols && across > 96 && (isSparse || pingpong)) ||
        (isSparse &&
         (pingpong || !llvm::isPowerOf2_64(across / std::gcd(across, 3)))))
      return;
    Point shape = {across, across};
    Point warps = {1, 1};
    shape[axis] = (pingpong ? 1 : groups) * slabs * tile::kWgmmaRows;
    warps[axis] = groups * tile::kWarpgroup;
    // A tile within one block of scales has one product of them for each row.
    if (std::optional<BlockScales> scales = BlockScales::of(problem.root());
        scales && axis == kRows && scales->columns > 1 &&
        scales->columns % across != 0)
      return;
    int64_t tileK = chooseTileK(shape);
    auto scheduleWith = [&](int64_t stages, int64_t split) {
      return ScheduleAttr::get(
          problem.op.getContext(), {shape[kRows], shape[kCols], tileK}, warps,
          stages, /*tma=*/true, cluster, split, shares.pingpong);
    };
    if (!checkTiling(problem, scheduleWith(3, 1), gathers).empty())
      return;
    TmaTiling tiling(problem, scheduleWith(2, 1));
    for (int64_t split : tiling.allowsSplitK() ? listSplits(problem, tileK)
                                               : SmallVector<int64_t>{1}) {
      // A block that is sure to be alone on its SM takes all its memory, and so
      // does one with MX scales, whose steps are long.
      bool isAlone = !isSparse && !problem.hasFewRows() &&
                     countTiles(space, tiling.block).range().upper <=
                         chip.multiprocessors / split;
      int64_t room = chip.sharedBytesPerMultiprocessor /
                         (isAlone || scaled ? 1 : residentBlocks(tiling)) -
                     2 * tile::kSwizzleAlignment -
                     (split > 1 ? 128 : groups * TmaEpilogue::kMostBytes);
      if (!problem.quantized.empty() || BlockScales::of(problem.root()))
        room -=
            groups * tile::kWarpgroup * kWarpSize * StepTables::kBytesPerThread;
      if (int64_t stages = std::min<int64_t>(room / tiling.stageBytes, 8);
          stages >= (gathers  ? 4
                     : scaled ? 2
                              : 3))
        candidates.push_back(costOf(scheduleWith(stages, split)));
    }
  }

  Problem &problem;
  const Chip &chip;
  const KernelSpace &space;
  bool isSparse, gathers;
  int64_t bytes;
  Point granule;
  double epilogueInstructions = countEpilogueInstructions(problem);
  GemmCosts candidates;
};

} // namespace

GemmCosts raddle::listWarpSpecializedGemms(Problem &problem) {
  if (!allowsWarpSpecialization(problem) || showsNarrowAccumulators(problem) ||
      !TiledMma::of(problem, {1, 1}).usesTensorCores)
    return {};
  return CostModel(problem).list();
}

GemmCost raddle::costOfWarpSpecializedGemm(Problem &problem,
                                           ScheduleAttr schedule) {
  return CostModel(problem).costOf(schedule);
}
