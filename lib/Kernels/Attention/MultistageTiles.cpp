// The cost model of multistage attention: the tile shape and split-KV.

#include "MultistageTiles.h"

#include "Common/CrossBlockSplit.h"
#include "Common/RowGroups.h"
#include "Emit/Algorithm.h"
#include "OnlineSoftmax.h"
#include "Visibility.h"

#include "raddle/Kernels/Registry.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kLeastStages = AttentionGeometry::kLeastStages;
static constexpr int64_t kMostStages = 8;
static constexpr int64_t kMaxHeadSize = 576;
/// What warps exchange for the softmax of 16 rows, at most.
static constexpr int64_t kSoftmaxBytes = 1024;
static constexpr int64_t kTypicalCache = 8192;

AttentionGeometry::AttentionGeometry(SdpaOp sdpa, SizeAnalysis &sizes,
                                     Point warps)
    : bytes(elementBytes(sdpa.getQuery())), keyBytes(bytes), valueBytes(bytes) {
  Type element = sdpa.getQuery().getType().getElementType();
  scores = {element, !element.isF32() || sdpa.getTf32(), warps};
  values = {weightTypeOf(sdpa), scores.usesTensorCores, warps};
  auto padded = [&](Value tensor, int64_t multiple) {
    int64_t bound = sizes.sizesOf(tensor).back().range().upper;
    return roundUp(std::clamp<int64_t>(bound, 1, kMaxHeadSize + 1),
                   std::max<int64_t>(multiple, 16));
  };
  keySize = padded(sdpa.getKey(), scores.stepK());
  valueSize = padded(sdpa.getValue(), scores.granule()[kCols]);
}

/// Whether the values are the first whole panels of the keys' memory.
static bool areValuesKeys(Problem &problem, const AttentionGeometry &geometry) {
  constexpr int64_t kPanel = 64;
  StreamedOperands operands = operandsOf(problem);
  const StreamedOperand &key = operands.all[1], &value = operands.all[2];
  if (geometry.bytes != 2 || operands.dimK.extent != geometry.keySize ||
      geometry.valueSize > geometry.keySize || geometry.keySize % kPanel != 0 ||
      geometry.valueSize % kPanel != 0)
    return false;
  Exprs index = value.index;
  index.back() = operands.dimK.variable;
  std::optional<Copy> first =
      findCopy(problem.sizes, problem.op, key.tensor, key.index);
  std::optional<Copy> second =
      findCopy(problem.sizes, problem.op, value.tensor, index);
  return first && second && first->bounds.empty() && second->bounds.empty() &&
         first->access.tensor == second->access.tensor &&
         first->access.offset == second->access.offset &&
         walksMemory(first->access.offset, operands.dimK.variable);
}

AttentionGeometry::AttentionGeometry(Problem &problem, Point warps)
    : AttentionGeometry(cast<SdpaOp>(problem.root()), problem.sizes, warps) {
  valuesAreKeys = areValuesKeys(problem, *this);
  values.element = weightTypeOf(problem);
  StreamedOperands operands = operandsOf(problem);
  if (auto narrow = findNarrowSource(problem, operands.all[1], kCols)) {
    keyBytes = 1;
    keysAreCast = narrow->isCast;
  }
  if (findNarrowSource(problem, operands.all[2], kRows)) {
    valueBytes = 1;
    valueSize = roundUp(valueSize, 2 * values.granule()[kCols]);
  }
}

int64_t AttentionGeometry::sharedBytes(Point tile, int64_t stages) const {
  int64_t weightBytes =
      keepsWeightsInRegisters() ? 0 : tile::bytesOf(values.element);
  int64_t queryBytes = hasHalfQueries(tile) ? 2 * bytes : bytes;
  return tile[kRows] * (keySize * queryBytes + tile[kCols] * weightBytes) +
         stages * stageBytes(tile);
}

Point raddle::warpsOf(ScheduleAttr schedule) {
  ArrayRef<int64_t> warps = schedule.getWarps();
  return {warps.front(), warps.size() > 1 ? warps.back() : 1};
}

bool raddle::isDecoding(Problem &problem) {
  Exprs sizes = problem.sizes.sizesOf(problem.root()->getResult(0));
  bool packsHeads = problem.space->row.extent != sizes.end()[-2];
  return problem.hasFewRows() ||
         (problem.isTuned() && (packsHeads || problem.space->group));
}

int64_t raddle::fixedKeys(Problem &problem) {
  AttentionGeometry geometry(problem, {4, 1});
  Point tile = {geometry.leastTile()[kRows],
                geometry.isHalf() && geometry.headSize() <= 128 ? 64 : 32};
  while (tile[kCols] > geometry.leastTile()[kCols] &&
         geometry.sharedBytes(tile) > problem.chip.sharedBytesPerBlock)
    tile[kCols] /= 2;
  return tile[kCols];
}

Expr raddle::countQueryTiles(const KernelSpace &space, int64_t rows) {
  return space.batch.extent * countRowTiles(space, rows);
}

/// How many blocks to plan for on an SM. Its registers hold two of four warps.
static int64_t residentBlocks(Problem &problem, ScheduleAttr schedule) {
  Point warps = warpsOf(schedule);
  Point tile = {schedule.getTile()[0], schedule.getTile()[1]};
  int64_t bytes =
      AttentionGeometry(problem, warps).sharedBytes(tile, schedule.getStages());
  bool fitsTwo = warps[kRows] * warps[kCols] <= 4 &&
                 2 * (bytes + kDriverSharedBytes) <=
                     problem.chip.sharedBytesPerMultiprocessor;
  return fitsTwo ? 2 : 1;
}

int64_t raddle::blocksInWave(Problem &problem, ScheduleAttr schedule) {
  return residentBlocks(problem, schedule) * problem.chip.multiprocessors;
}

Expr raddle::mostKeyParts(Problem &problem, ScheduleAttr schedule) {
  ExprContext &exprs = problem.exprs();
  if (!isDecoding(problem) || problem.fixesOrder())
    return exprs.constant(1);
  Point tile = {schedule.getTile()[0], schedule.getTile()[1]};
  Expr visited = mostVisitedKeys(problem);
  // With more splits, the last block would read more partial results than keys.
  AttentionGeometry geometry(problem, warpsOf(schedule));
  double cacheBytes = static_cast<double>(estimate(visited, kTypicalCache)) *
                      static_cast<double>(geometry.stageBytes({1, 1}));
  auto partialBytes = static_cast<double>(
      std::min(estimate(problem.space->row.extent), tile[kRows]) *
      geometry.valueSize * sizeof(float));
  auto most =
      static_cast<int64_t>(std::ceil(std::sqrt(cacheBytes / partialBytes)));
  Expr parts =
      floorDiv(ceilDiv(visited, tile[kCols]), exprs.constant(kLeastKeySteps));
  return max(min(parts, exprs.constant(most)), exprs.constant(1));
}

Expr raddle::countKeyParts(Problem &problem, ScheduleAttr schedule) {
  if (schedule.getCluster() > 1)
    return problem.exprs().constant(schedule.getCluster());
  Expr most = mostKeyParts(problem, schedule);
  Expr tiles = problem.space->batch.extent *
               expectRowTiles(*problem.space, schedule.getTile()[kRows]);
  return most == 1 ? most
                   : countParts(tiles, blocksInWave(problem, schedule), most,
                                /*leastSteps=*/1);
}

std::string raddle::whyNotFused(SdpaOp sdpa, SizeAnalysis &sizes,
                                const Chip &chip) {
  AttentionGeometry geometry(sdpa, sizes, /*warps=*/{2, 1});
  if (geometry.isWide()) {
    // Wide tiles have few rows, so GEMMs are faster for plain attention with
    // many queries.
    bool gains =
        sdpa.getLengths() || sdpa.getEnds() || isBatchInvariant(sdpa) ||
        geometry.keySize > geometry.valueSize ||
        sizes.sizesOf(sdpa).end()[-2].range().upper <= Problem::kFewRows;
    if (geometry.headSize() > kMaxHeadSize || geometry.bytes != 2 || !gains)
      return llvm::formatv("its head sizes are not known to be at most 256, or "
                           "at most {0} in 16 bits with few queries",
                           kMaxHeadSize);
    geometry = {sdpa, sizes, /*warps=*/{1, 2}};
  }
  if (geometry.sharedBytes(geometry.leastTile()) +
          kSoftmaxBytes * geometry.isWide() >
      chip.sharedBytesPerBlock)
    return llvm::formatv("its heads do not fit the shared memory of {0}",
                         chip.name);
  return "";
}

/// The warps of a row divide its keys for the scores, and its columns for the
/// output.
static ScheduleAttr chooseWide(Problem &problem, int64_t rows) {
  rows = roundUpToPowerOfTwo(
      std::clamp<int64_t>(rows, 16, problem.isTuned() ? 64 : 16));
  auto fits = [&](Point tile, Point warps, int64_t stages) {
    return AttentionGeometry(problem, warps).sharedBytes(tile, stages) +
               kSoftmaxBytes * tile[kRows] / 16 <=
           problem.chip.sharedBytesPerBlock;
  };
  Point tile = {rows, 32}, warps = {1, 4};
  if (!fits({16, tile[kCols]}, warps, kLeastStages))
    std::tie(tile[kCols], warps[kCols]) = std::pair(16, 2);
  while (tile[kRows] > 16 &&
         (warps[kCols] < 4 || !fits(tile, warps, kLeastStages)))
    tile[kRows] /= 2;
  warps[kRows] = tile[kRows] > 16 ? 2 : 1;
  int64_t stages = kLeastStages;
  while (stages < 4 && fits(tile, warps, stages + 1))
    ++stages;
  return ScheduleAttr::get(problem.op.getContext(), tile, warps, stages);
}

/// With many rows, one block takes about as long to combine the partial results
/// as the others took to make them. A cluster divides that work, so it serves
/// wherever it gives enough blocks.
static ScheduleAttr withCluster(Problem &problem, ScheduleAttr schedule) {
  constexpr int64_t kManyRows = 16;
  constexpr int64_t kLeastCluster = 8;
  ArrayRef<int64_t> tile = schedule.getTile();
  int64_t tiles = countQueryTiles(*problem.space, tile[0]).range().upper;
  int64_t steps = estimate(mostVisitedKeys(problem), kTypicalCache) / tile[1];
  // Clusters do not pack a full wave, and only one that fits 8 SMs is sure to
  // launch.
  int64_t room =
      residentBlocks(problem, schedule) *
      std::min<int64_t>(
          problem.chip.multiprocessors / 2 / std::max<int64_t>(tiles, 1), 8);
  int64_t cluster = roundDownToPowerOfTwo(
      std::min({problem.chip.clusterBlocks, room, steps / 2}));
  if (estimate(problem.space->row.extent) < kManyRows || problem.fixesOrder() ||
      cluster < kLeastCluster)
    return schedule;
  bool fillsChip = 10 * tiles * cluster >= 9 * problem.chip.multiprocessors;
  if (!fillsChip &&
      cluster < estimate(countKeyParts(problem, schedule), kTypicalCache))
    return schedule;
  return ScheduleAttr::get(schedule.getContext(), tile, schedule.getWarps(),
                           schedule.getStages(), /*tma=*/false, cluster);
}

/// Decoding is bound by memory, so its tile holds all the rows that share a KV
/// head, as far as registers allow, and is deeply pipelined. Null if that does
/// not fit.
static ScheduleAttr chooseDecoding(Problem &problem, int64_t rows) {
  AttentionGeometry plain(problem, {4, 1});
  if (plain.isWide())
    return chooseWide(problem, rows);
  int64_t headSize = plain.headSize();
  rows = roundUpToPowerOfTwo(
      std::clamp<int64_t>(rows, 16, headSize <= 128 ? 256 : 128));
  // With up to 32 rows the warps divide the keys, or else each would read all
  // keys.
  Point warps = rows <= 32 ? Point{1, 4} : Point{4, 1};
  constexpr int64_t kMostAccumulators = 128;
  if (rows * std::max<int64_t>(headSize, 128) >
      kMostAccumulators * 4 * kWarpSize)
    warps = {8, 1};
  Point tile = {rows, rows <= 64 && headSize <= 128 ? 64 : 32};
  // A narrow cache has twice the keys in the same bytes.
  if (warps[kCols] > 1 && plain.keyBytes + plain.valueBytes == 2)
    tile[kCols] *= 2;
  if (problem.fixesOrder()) {
    tile[kCols] = fixedKeys(problem);
    warps = {std::min<int64_t>(rows / 16, 8), 1};
    if (rows > 128)
      return {};
  }
  AttentionGeometry geometry(problem, warps);

  // Two blocks on an SM hide each other's barrier stalls.
  constexpr int64_t kReserved = kDriverSharedBytes + 128;
  const Chip &chip = problem.chip;
  int64_t scratch = warps[kCols] > 1 ? 64 * rows : 0;
  for (int64_t room : {chip.sharedBytesPerMultiprocessor / 2 - kReserved,
                       chip.sharedBytesPerMultiprocessor - kReserved})
    for (int64_t stages : {4, 3, 2})
      if (geometry.sharedBytes(tile, stages) + scratch <= room)
        return ScheduleAttr::get(problem.op.getContext(), tile,
                                 ArrayRef(warps).drop_back(warps[kCols] == 1),
                                 stages);
  return {};
}

Expr raddle::rowsOfSequence(const KernelSpace &space) {
  if (!space.group)
    return space.row.extent;
  Expr one = space.row.extent.context().constant(1);
  return ceilDiv(space.row.extent, max(space.group->extent, one));
}

SmallVector<ScheduleAttr> raddle::listDecodingTiles(Problem &problem,
                                                    ScheduleAttr chosen) {
  SmallVector<ScheduleAttr> tiles;
  const KernelSpace &space = *problem.space;
  AttentionGeometry geometry(problem, {4, 1});
  if (!space.group || !geometry.isHalf() || findSlowOperand(problem).first)
    return tiles;
  for (int64_t rows : {16, 64})
    if (ScheduleAttr schedule = chooseDecoding(problem, rows);
        schedule && rows < chosen.getTile().front() &&
        rowsOfSequence(space).range().lower <= rows)
      tiles.push_back(schedule);
  return tiles;
}

Expr raddle::excessOfSequences(Problem &problem, ScheduleAttr own,
                               ArrayRef<ScheduleAttr>) {
  return max(rowsOfSequence(*problem.space) - own.getTile().front(),
             problem.exprs().constant(0));
}

ScheduleAttr raddle::chooseMultistageAttention(Problem &problem) {
  auto sdpa = cast<SdpaOp>(problem.root());
  const KernelSpace &space = *problem.space;
  int64_t warps = 4;
  AttentionGeometry geometry(problem, {warps, 1});
  bool isFast = problem.isTuned() && !findSlowOperand(problem).first;
  bool isHalf = geometry.isHalf();
  int64_t headSize = geometry.headSize();
  int64_t rows = rowsOfSequence(space).range().upper;
  if (geometry.isWide())
    return chooseWide(problem, rows);
  if (isFast && isHalf && isDecoding(problem) && (!space.group || rows <= 64))
    if (ScheduleAttr schedule = chooseDecoding(problem, rows))
      return space.group ? schedule : withCluster(problem, schedule);

  Point tile = {geometry.scores.usesTensorCores ? 64 : 32, 32};
  if (isFast && isHalf && headSize <= 128) {
    tile[kCols] = 64;
    // Doubling the queries halves the key traffic, if the GPU stays full.
    int64_t queries = estimate(space.row.extent);
    if (queries > 64 && (!space.group || rows >= 512) &&
        static_cast<double>(estimate(space.batch.extent, 8)) * queries >=
            128.0 * problem.chip.multiprocessors) {
      tile[kRows] = 128;
      // Two fragment rows per warp halve its reads, if the registers allow.
      warps = headSize <= 64 && !sdpa.getMask() && hasPlainScores(sdpa) ? 4 : 8;
    }
  }
  if (!isFast && headSize > 64)
    tile[kCols] = geometry.leastTile()[kCols];

  int64_t leastKeys = geometry.leastTile()[kCols];
  if (problem.fixesOrder())
    tile[kCols] = leastKeys = fixedKeys(problem);
  while (geometry.sharedBytes(tile) > problem.chip.sharedBytesPerBlock)
    tile[tile[kCols] > leastKeys ? kCols : kRows] /= 2;
  warps = std::min(warps, tile[kRows] * 4 / geometry.leastTile()[kRows]);
  return ScheduleAttr::get(sdpa.getContext(), tile, warps, kLeastStages);
}

std::string raddle::checkAttentionFields(ScheduleAttr schedule) {
  if (schedule.getTile().size() != 2 || schedule.getStages() < kLeastStages ||
      schedule.getStages() > kMostStages)
    return llvm::formatv("it takes two tile sizes and {0} to {1} stages",
                         kLeastStages, kMostStages);
  return "";
}

std::string raddle::checkMultistageAttention(Problem &problem,
                                             ScheduleAttr schedule) {
  for (std::string fault : {checkWarps(schedule, /*mayHaveCluster=*/true),
                            checkAttentionFields(schedule)})
    if (!fault.empty())
      return fault;
  ArrayRef<int64_t> tile = schedule.getTile();
  if (int64_t cluster = schedule.getCluster();
      cluster > problem.chip.clusterBlocks || !llvm::isPowerOf2_64(cluster) ||
      tile[0] % cluster != 0)
    return llvm::formatv("its cluster must be a power of two, up to {0} on "
                         "{1}, that divides its queries",
                         problem.chip.clusterBlocks, problem.chip.name);
  Point grid = warpsOf(schedule);
  int64_t warps = grid[kRows] * grid[kCols];
  AttentionGeometry geometry(problem, grid);
  auto [queries, keys] = geometry.leastTile();
  if (tile[0] % queries != 0 || tile[1] % keys != 0)
    return llvm::formatv("its tile must be a multiple of [{0}, {1}]", queries,
                         keys);
  int64_t widest = std::max(geometry.keySize, geometry.valueSize);
  if (tile[0] * (tile[1] + geometry.valueSize) > 224 * warps * kWarpSize ||
      std::max(tile[0], tile[1]) * widest > 512 * warps * kWarpSize)
    return "a thread would hold more than 224 accumulators, or load more than "
           "512 elements of a tile";
  return "";
}
