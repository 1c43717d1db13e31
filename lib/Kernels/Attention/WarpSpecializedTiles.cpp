// The schedule checks and the cost models of attention with `tma`.

#include "WarpSpecializedTiles.h"
#include "Common/TensorMemory.h"
#include "Common/TmaEpilogue.h"
#include "MultistageTiles.h"
#include "TmaCache.h"

using namespace mlir;
using namespace raddle;

using tile::kWgmmaRows;

static constexpr int64_t kHalfBytes = 2;
static constexpr const char *kTmaNeeds =
    "tma needs sm_90a or, without f32_weights, sm_100f; f16, bf16 or fp8 "
    "operands that lie in memory in aligned rows or in pages of a multiple of "
    "16; and heads that cannot be empty";

WarpSpecializedGeometry::WarpSpecializedGeometry(Problem &problem,
                                                 ScheduleAttr schedule)
    : sdpa(cast<SdpaOp>(problem.root())), pieces(problem),
      tile{schedule.getTile()[0], schedule.getTile()[1]},
      inTensorMemory(problem.chip.mma == Mma::TensorMemory),
      rows(inTensorMemory ? tile::kLanes : kWgmmaRows),
      stages(schedule.getStages()), consumers(tile[kRows] / rows) {
  auto padded = [&](Value tensor) {
    return roundUp(problem.sizes.sizesOf(tensor).back().range().upper, 16);
  };
  keySize = padded(sdpa.getKey());
  valueSize = padded(sdpa.getValue());
  Problem trial = problem;
  StreamedOperands operands = operandsOf(trial);
  CacheView keys = CacheView::of(trial, operands.all[1], kCols).value();
  CacheView values = CacheView::of(trial, operands.all[2], kRows).value();
  scoreElement = keys.operand.element();
  if (isFp8(scoreElement))
    scoreElement = Float16Type::get(sdpa.getContext());
  hasNarrowKeys = keys.narrow.has_value();
  hasNarrowValues = values.narrow.has_value();
  looksUp = sdpa.getEnds() || keys.gathered || values.gathered;
}

Pipe::Warps WarpSpecializedGeometry::cacheWarps() const {
  // There, one helper issues all products.
  return {inTensorMemory ? 1 : consumers * tile::kWarpgroup,
          tile::SpecializeOp::kHelpers - inTensorMemory};
}

KernelBuilder::Roles WarpSpecializedGeometry::roles(int64_t spare) const {
  if (inTensorMemory)
    return {consumers, accumulators() + spare, 2 * tile[kCols],
            /*producerRegisters=*/64,
            TensorMemory::kColumns / TensorMemory::roomFor(columns())};
  // The producer needs more registers for an index mask and lengths, and its
  // warpgroup still more for lookups and for widening.
  bool isBusy = sdpa.getLengths() || (consumers == 2 && sdpa.getMask());
  int64_t producer = isBusy ? 40 : kProducerRegisters;
  if (consumers == 3)
    producer = 32;
  else if (looksUp || widens())
    producer = 56;
  return {consumers, accumulators() + spare, std::max(valueSize, tile[kCols]),
          producer};
}

int64_t WarpSpecializedGeometry::sharedBytes() const {
  auto room = [](int64_t elements) {
    return roundUp(elements * kHalfBytes, tile::kSwizzleAlignment);
  };
  auto stageRoom = [&](int64_t size, bool isNarrow) {
    return room(tile[kCols] * size) +
           (isNarrow ? room(tile[kCols] * size / 2) : 0);
  };
  return tile::kSwizzleAlignment +
         consumers * (room(rows * keySize) + TmaEpilogue::kMostBytes) +
         stages * (stageRoom(keySize, hasNarrowKeys) +
                   stageRoom(valueSize, hasNarrowValues));
}

/// TMA has no map of an empty head.
static bool allowsWarpSpecialization(Problem problem, Mma mma) {
  auto sdpa = cast<SdpaOp>(problem.root());
  StreamedOperands operands = operandsOf(problem);
  auto hasColumns = [&](Value cache) {
    return problem.sizes.sizesOf(cache).back().range().lower > 0;
  };
  // Widened fp8 is summed in another order than an MMA on fp8 takes.
  bool isNarrow = isFp8(operands.all[0].element()) && !problem.fixesOrder();
  return problem.chip.mma == mma &&
         (mma == Mma::Warpgroup || !sdpa.getF32Weights()) &&
         problem.isTuned() &&
         (isNarrow || operands.all[0].element().isFloat(16)) &&
         !AttentionGeometry(problem, {4, 1}).isWide() &&
         hasColumns(sdpa.getKey()) && hasColumns(sdpa.getValue()) &&
         (sdpa.getEnds() || isNarrow ||
          TmaView::of(problem, operands.all[0])) &&
         CacheView::of(problem, operands.all[1], kCols) &&
         CacheView::of(problem, operands.all[2], kRows);
}

static bool prefills(Problem &problem) {
  const KernelSpace &space = *problem.space;
  return space.group ? rowsOfSequence(space).range().upper > kWgmmaRows
                     : !isDecoding(problem);
}

/// Smaller tiles spread a small problem over more of the chip.
static bool fillsChip(Problem &problem, int64_t consumers, int64_t rows) {
  int64_t queries = estimate(problem.space->row.extent);
  int64_t height = consumers * rows;
  return consumers == 1 ||
         (2.0 * estimate(problem.space->batch.extent, 8) * queries >=
              height * problem.chip.multiprocessors &&
          roundUp(queries, height) * 8 <= roundUp(queries, rows) * 9);
}

ScheduleAttr raddle::chooseWarpSpecializedAttention(Problem &problem) {
  const KernelSpace &space = *problem.space;
  if (!prefills(problem) || !allowsWarpSpecialization(problem, Mma::Warpgroup))
    return {};
  auto sdpa = cast<SdpaOp>(problem.root());
  // A mask or a score function takes registers for each score.
  bool isPlain = hasPlainScores(sdpa) && !sdpa.getMask();
  for (int64_t consumers : {3, 2, 1}) {
    int64_t height = consumers * kWgmmaRows;
    if (!fillsChip(problem, consumers, kWgmmaRows))
      continue;
    for (int64_t keys : {128, 96, 64, 32}) {
      auto schedule = ScheduleAttr::get(
          sdpa.getContext(), {height, keys}, consumers * tile::kWarpgroup,
          /*stages=*/2, /*tma=*/true, /*cluster=*/1);
      WarpSpecializedGeometry geometry(problem, schedule);
      int64_t spare = 32 + (isPlain ? 0 : keys / 2) +
                      (geometry.pieces.count > 1 ? 8 : 0) +
                      (space.group ? 32 : 0);
      // A tile that is wider than high would waste more along a diagonal.
      bool suits = problem.fixesOrder()
                       ? keys == fixedKeys(problem)
                       : (consumers < 3 || keys == 128) &&
                             (keys <= height || !sdpa.getCausal());
      if (suits && (keys != 96 || geometry.widens()) &&
          (consumers < 3 || !(geometry.looksUp || geometry.widens())) &&
          geometry.roles(spare).fit(1) &&
          geometry.sharedBytes() <= problem.chip.sharedBytesPerBlock)
        return schedule;
    }
  }
  return {};
}

std::string raddle::checkWarpSpecializedAttention(Problem &problem,
                                                  ScheduleAttr schedule) {
  if (std::string fault = checkAttentionFields(schedule); !fault.empty())
    return fault;
  if (!allowsWarpSpecialization(problem, Mma::Warpgroup))
    return kTmaNeeds;
  WarpSpecializedGeometry geometry(problem, schedule);
  auto [queries, keys] = geometry.tile;
  if (queries % kWgmmaRows != 0 || geometry.consumers > 3 ||
      schedule.getWarps() !=
          ArrayRef<int64_t>(geometry.consumers * tile::kWarpgroup) ||
      keys % 16 != 0 || keys > tile::kWgmmaMostCols ||
      schedule.getCluster() != 1)
    return "with tma it takes 64, 128 or 192 queries with a warp for every 16, "
           "a multiple of 16 keys up to 256, and no cluster";
  if (!geometry.roles(/*spare=*/24).fit(1))
    return llvm::formatv("a thread cannot hold {0} accumulators",
                         geometry.accumulators());
  return "";
}

ScheduleAttr raddle::chooseTensorMemoryAttention(Problem &problem) {
  // Its threads would add up the weights in another order than for decoding.
  if (!prefills(problem) || problem.fixesOrder() ||
      !allowsWarpSpecialization(problem, Mma::TensorMemory))
    return {};
  auto sdpa = cast<SdpaOp>(problem.root());
  // A mask or a score function takes registers for each score.
  bool isPlain = hasPlainScores(sdpa) && !sdpa.getMask();
  // With one consumer, the tensor cores would idle during its softmax.
  for (int64_t consumers : {2, 1})
    for (int64_t keys : {128, 64, 32})
      for (int64_t stages : {3, 2}) {
        auto schedule = ScheduleAttr::get(
            sdpa.getContext(), {consumers * tile::kLanes, keys},
            consumers * tile::kWarpgroup, stages, /*tma=*/true, /*cluster=*/1);
        WarpSpecializedGeometry geometry(problem, schedule);
        if (fillsChip(problem, consumers, tile::kLanes) &&
            (consumers == 1 || keys > 32) &&
            geometry.roles(64 + (isPlain ? 0 : keys)).fit(1) &&
            geometry.sharedBytes() <= problem.chip.sharedBytesPerBlock)
          return schedule;
      }
  return {};
}

std::string raddle::checkTensorMemoryAttention(Problem &problem,
                                               ScheduleAttr schedule) {
  if (std::string fault = checkAttentionFields(schedule); !fault.empty())
    return fault;
  if (!allowsWarpSpecialization(problem, Mma::TensorMemory))
    return kTmaNeeds;
  WarpSpecializedGeometry geometry(problem, schedule);
  auto [queries, keys] = geometry.tile;
  if (queries % tile::kLanes != 0 || geometry.consumers > 2 ||
      schedule.getWarps() !=
          ArrayRef<int64_t>(geometry.consumers * tile::kWarpgroup) ||
      keys % 16 != 0 || keys > 128 || schedule.getCluster() != 1)
    return "with tma it takes 128 or 256 queries with a warp for every 32, a "
           "multiple of 16 keys up to 128, and no cluster";
  if (geometry.columns() > TensorMemory::kColumns)
    return llvm::formatv("its scores and outputs take {0} columns of tensor "
                         "memory, which has {1}",
                         geometry.columns(), TensorMemory::kColumns);
  return "";
}
