// Choosing the tile of a reduction. Its speed is that of its loads, so each
// form keeps many bytes in flight and several blocks on an SM.

#include "ReductionTiles.h"

#include "Emit/Algorithm.h"
#include "KeptSteps.h"
#include "Reducer.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

/// The threads of a block, unless its rows are short.
static constexpr int64_t kThreads = 256;
/// The shared memory that a block with stages leaves to its reductions and to
/// the driver.
static constexpr int64_t kSharedBesideStages = 2048 + kDriverSharedBytes;
/// The columns of a stage are a multiple of this, so that copies are aligned.
static constexpr int64_t kStageGranule = 16;
/// The neighbours that a thread takes if the order of sums is fixed, whatever
/// their type and alignment.
static constexpr int64_t kFixedRun = 8;

int64_t raddle::residentRowBlocks(const Chip &chip, int64_t elements,
                                  int64_t threads, int64_t sharedBytes) {
  // The stages hide the memory's latency, and this many elements hide the
  // latency of the reductions. More threads would have fewer than 80 registers
  // each.
  constexpr int64_t kEnoughElements = 12 << 10, kMostThreads = 768;
  constexpr int64_t kMostBlocks = 16;
  return std::max<int64_t>(
      std::min({llvm::divideCeilSigned(kEnoughElements, elements),
                kMostThreads / threads, kMostBlocks,
                chip.sharedBytesPerMultiprocessor /
                    (sharedBytes + kSharedBesideStages)}),
      1);
}

Orientation::Orientation(Problem &problem, bool mayAssumeSizes) {
  const KernelSpace &space = *problem.space;
  SmallVector<Access> accesses;
  for (Operation *root : space.roots()) {
    auto reduce = cast<ReduceOp>(root);
    accesses.append(
        problem.loadsOf(reduce.getInput(), space.inputIndex(reduce)));
  }
  accesses = problem.largest(accesses);
  for (const Access &access : accesses)
    bytes = std::max(bytes, elementBytes(access.tensor));
  auto walks = [&](const Dimension &dimension) {
    return llvm::any_of(accesses, [&](const Access &access) {
      return walksMemory(access.offset, dimension.variable);
    });
  };
  // Neighbouring windows are closer in memory than the rows of one window.
  constexpr int64_t kSmallWindow = 64;
  isPooling = !problem.op.getBody()->getOps<WindowOp>().empty() &&
              space.col.extent.range().upper <= kSmallWindow;
  // The rows of a transposed matrix would become contiguous if there were one.
  auto first = cast<ReduceOp>(problem.root());
  bool staysAlong = problem.fixesOrder() && first.reduces(1) &&
                    first.getInput().getType().getRank() == 2;
  axis = isPooling || (!walks(space.col) && walks(space.row) && !staysAlong)
             ? kRows
             : kCols;
  run =
      problem.runFor(accesses, (axis == kRows ? space.row : space.col).variable,
                     mayAssumeSizes ? Problem::Assume::AlignmentAndSizes
                                    : Problem::Assume::Alignment);
  if (problem.fixesOrder() && axis == kCols)
    run = std::gcd(kFixedRun, space.col.extent.asConstant().value_or(0));
  constexpr int64_t kMostPooled = 100;
  if (isPooling)
    run = std::min(
        run, roundDownToPowerOfTwo(kMostPooled / estimate(space.col.extent)));
  // A run of rows multiplies the states that a thread holds and exchanges.
  constexpr int64_t kMostRowsPerThread = 4;
  if (axis == kRows && llvm::any_of(space.roots(), [](Operation *root) {
        return Reducer::stateSize(cast<ReduceOp>(root)) > 1;
      }))
    run = std::min(run, kMostRowsPerThread);
}

namespace {

class Chooser {
public:
  explicit Chooser(Problem &problem)
      : problem(problem), space(*problem.space), orientation(problem),
        run(orientation.run), rows(estimate(space.row.extent)),
        cols(std::max<int64_t>(space.col.extent.range().upper, 1)),
        isFixed(problem.fixesOrder()),
        mostHeld(run > 1 ? 32 : (problem.isTuned() || isFixed ? 16 : 8)) {}

  ScheduleAttr choose() {
    if (isFixed)
      return inFixedOrder();
    bool isLong = cols > (run > 1 ? 512 : 256) * mostHeld;
    if (orientation.axis == kRows) {
      // Blocks that each take whole contiguous rows would be too few.
      bool isNarrow = rows < 64 && cols > 2 * kHeldByBlock;
      return isNarrow && suitsCluster() ? inCluster(/*width=*/1) : alongRows();
    }
    // A loop's states take fewer registers, and argmax or argmin fewer
    // instructions.
    bool prefersLoop = cols > kThreads * mostHeld && !needsSecondPass();
    if (!isLong && !prefersLoop)
      return persistent().value_or(inRegisters(/*mayBeWide=*/false));
    return suitsCluster() ? inCluster(run) : keptOnChip().value_or(inLoop());
  }

private:
  ScheduleAttr schedule(ArrayRef<int64_t> tile, int64_t threads,
                        int64_t cluster = 1, int64_t stages = 1) const {
    return ScheduleAttr::get(problem.op.getContext(), tile, threads / kWarpSize,
                             stages, /*tma=*/false, cluster);
  }

  /// Only the length of a row decides which thread takes which of its elements.
  ScheduleAttr inFixedOrder() const {
    constexpr int64_t kAlong = 8, kAcross = kThreads / kAlong, kFewCols = 16;
    if (orientation.axis == kRows) {
      if (orientation.isPooling || cols <= kFewCols)
        return schedule({kThreads / 2 * run, cols}, kThreads / 2);
      return schedule(
          {kAlong * run, std::min(roundUp(cols, kAcross), 4 * kAcross)},
          kThreads);
    }
    if (cols <= 2 * kThreads * mostHeld)
      return persistent().value_or(inRegisters(/*mayBeWide=*/true));
    bool isStatic = space.col.extent.asConstant().has_value();
    if (isStatic && suitsCluster())
      return inCluster(run);
    int64_t threads = isStatic ? kThreads : kThreads / 2;
    return schedule({1, threads * perStep()}, threads);
  }

  /// The elements of a thread in one step of a loop: 64 bytes, unless the row
  /// may be short or the states of many reductions take the registers.
  int64_t perStep() const {
    if (isFixed)
      return 2 * kFixedRun;
    int64_t elements = std::min<int64_t>(64 / orientation.bytes, 32);
    if (!space.col.extent.asConstant())
      elements = std::min<int64_t>(elements, 16);
    if (!problem.isTuned())
      elements = std::min(elements, mostHeld / 2);
    int64_t pairs = llvm::divideCeilSigned(std::ssize(space.roots()), 2);
    return std::max(run, elements / roundUpToPowerOfTwo(pairs));
  }

  /// Whether the elements are needed again after a reduction over them.
  bool needsSecondPass() const {
    return llvm::any_of(space.roots(),
                        [&](Operation *root) {
                          return space.find(root->getOperand(0));
                        }) ||
           llvm::any_of(problem.results(), [&](Value result) {
             return !problem.placementOf(result)->perRow;
           });
  }

  bool suitsCluster() const {
    return problem.chip.clusterBlocks > 1 && cols <= Guard::kSmall &&
           problem.variant != Variant::Short && needsSecondPass();
  }

  ScheduleAttr alongRows() const {
    int64_t along = std::min(
        roundUpToPowerOfTwo(llvm::divideCeilSigned(rows, run)), kThreads);
    if (orientation.isPooling)
      along = std::min(along, kThreads / 2);
    if (orientation.isPooling || cols <= mostHeld / run)
      return schedule({along * run, cols}, std::max(along, kWarpSize));
    // Take 128 bytes of each contiguous row; the other threads take other rows.
    along = std::min<int64_t>(along, run > 1 ? 8 : 32);
    int64_t across = kThreads / along;
    int64_t step = cols <= across * mostHeld / run ? roundUp(cols, across)
                                                   : across * perStep() / run;
    return schedule({along * run, step}, kThreads);
  }

  ScheduleAttr inRegisters(bool mayBeWide) const {
    int64_t runs = llvm::divideCeilSigned(cols, run);
    int64_t along = std::min(roundUpToPowerOfTwo(runs), kWarpSize);
    // Two blocks of many threads would each get too few registers.
    int64_t mostThreads = mayBeWide || rows <= problem.chip.multiprocessors
                              ? 2 * kThreads
                              : kThreads;
    while (roundUp(runs, along) / along * run > mostHeld && along < mostThreads)
      along *= 2;
    runs = roundUp(runs, along);
    int64_t threads = std::max<int64_t>(along, 128);
    int64_t height = threads / std::gcd(threads, runs);
    // Short rows leave a thread little to load, so give it more rows.
    while (2 * height * runs * run <= threads * mostHeld / 2 &&
           rows / height >= 8 * problem.chip.multiprocessors)
      height *= 2;
    return schedule({height, runs * run}, threads);
  }

  /// Many rows that share inputs: each block loads those once, and takes one
  /// tile after another.
  std::optional<ScheduleAttr> persistent() const {
    constexpr int64_t kStages = 4, kLeastTurns = 4, kMostCommonRegisters = 64;
    ScheduleAttr once = inRegisters(/*mayBeWide=*/true);
    ArrayRef<int64_t> tile = once.getTile();
    int64_t threads = once.getWarps().front() * kWarpSize;
    RowInputs inputs(problem, run);
    if (!problem.isTuned() || inputs.own.empty() || inputs.common.empty() ||
        inputs.commonRegisters * mostHeld > kMostCommonRegisters ||
        tile[kCols] % kStageGranule != 0)
      return std::nullopt;
    const Chip &chip = problem.chip;
    int64_t elements = tile[kRows] * tile[kCols];
    int64_t resident =
        residentRowBlocks(chip, elements, threads, /*sharedBytes=*/0);
    int64_t stages =
        std::min(kStages, (chip.sharedBytesPerMultiprocessor / resident -
                           kSharedBesideStages) /
                              (elements * inputs.ownBytes));
    if (stages < 2 ||
        rows / tile[kRows] < kLeastTurns * resident * chip.multiprocessors)
      return std::nullopt;
    return schedule(tile, threads, /*cluster=*/1, stages);
  }

  /// A long row that is needed again, of which half or more fits shared memory
  /// and registers.
  std::optional<ScheduleAttr> keptOnChip() const {
    RowInputs inputs(problem, run);
    if (!problem.isTuned() || !needsSecondPass() || inputs.own.empty() ||
        !space.col.extent.asConstant())
      return std::nullopt;
    int64_t room = problem.chip.sharedBytesPerMultiprocessor;
    if (cols > 2 * (room + KeptSteps::kRegisterBytes) / inputs.ownBytes)
      return std::nullopt;
    bool fitsTwice = 2 * (cols * inputs.ownBytes + kSharedBesideStages) <= room;
    int64_t threads = fitsTwice ? kThreads : 2 * kThreads;
    int64_t step = threads * perStep();
    int64_t stages =
        std::min(llvm::divideCeilSigned(cols, step),
                 (room - kSharedBesideStages) / (step * inputs.ownBytes));
    if (stages < 2)
      return std::nullopt;
    return schedule({1, step}, threads, /*cluster=*/1, stages);
  }

  ScheduleAttr inLoop() const {
    int64_t threads =
        space.col.extent.asConstant() || rows < 64 ? kThreads : kThreads / 2;
    return schedule({1, threads * perStep()}, threads);
  }

  /// Smaller shares of a row let more blocks overlap their loads, but not every
  /// GPU has room for a cluster above the portable size.
  ScheduleAttr inCluster(int64_t width) const {
    constexpr int64_t kPortableCluster = 8;
    auto blocksFor = [&](int64_t share) {
      return roundUpToPowerOfTwo(llvm::divideCeilSigned(cols, share));
    };
    int64_t blocks = std::min(blocksFor(kThreads * mostHeld), kPortableCluster);
    int64_t needed = blocksFor(2 * kThreads * mostHeld);
    if (!(problem.isTuned() || isFixed) || needed > problem.chip.clusterBlocks)
      return schedule({1, kThreads * perStep()}, kThreads, blocks);
    blocks = std::max(blocks, needed);
    int64_t share =
        roundUp(llvm::divideCeilSigned(cols, blocks), kThreads * width);
    return schedule({1, share}, kThreads, blocks);
  }

  Problem &problem;
  const KernelSpace &space;
  Orientation orientation;
  int64_t run, rows, cols;
  bool isFixed;
  /// The elements of a whole row that a thread holds with ease.
  int64_t mostHeld;
};

} // namespace

ScheduleAttr raddle::chooseReductionSchedule(Problem &problem) {
  return Chooser(problem).choose();
}

SmallVector<ScheduleAttr>
raddle::listReductionAlternatives(Problem &problem, ScheduleAttr chosen) {
  if (Orientation(problem).axis != kCols)
    return {};
  SmallVector<ScheduleAttr> tiles = tilesForShortRows(problem, chosen);
  Interval length = problem.space->col.extent.range();
  auto add = [&](Point tile) {
    if (!tiles.empty() && length.lower <= tile[kCols] &&
        tile[kCols] < 2 * length.upper)
      tiles.push_back(ScheduleAttr::get(chosen.getContext(), tile,
                                        /*warps=*/4, /*stages=*/1));
  };
  // Tiles of several rows take the odd lengths that the others leave.
  if (!problem.guard.divisible.empty())
    for (int64_t width : {512, 1024})
      add({2, width});
  if (length.upper > kHeldByBlock)
    add({1, 4096});
  std::ranges::sort(tiles, {}, [](ScheduleAttr each) {
    return std::pair(each.getTile()[kCols], each.getTile()[kRows]);
  });
  return tiles;
}

std::string raddle::checkReductionSchedule(Problem &problem,
                                           ScheduleAttr schedule) {
  if (std::string fault = checkWarps(schedule, /*mayHaveCluster=*/true);
      !fault.empty())
    return fault;
  ArrayRef<int64_t> tile = schedule.getTile();
  if (tile.size() != 2 || schedule.getWarps().size() != 1)
    return "it takes two tile sizes and one number of warps";
  int64_t cluster = schedule.getCluster();
  Orientation orientation(problem);
  if (schedule.getStages() > 1) {
    Expr cols = problem.space->col.extent;
    if (schedule.getStages() > 64)
      return "it takes at most 64 stages";
    if (cluster > 1 || orientation.axis != kCols ||
        tile[kCols] % kStageGranule != 0)
      return "stages need contiguous rows, a multiple of 16 columns and no "
             "cluster";
    if (cols.range().upper > tile[kCols] && !cols.asConstant())
      return "stages need rows that fit the tile, or whose length is static";
  }
  if (cluster > 1 && tile[kRows] != 1)
    return "a block of a cluster takes one row";
  if (!llvm::isPowerOf2_64(cluster) || cluster > problem.chip.clusterBlocks)
    return llvm::formatv(
        "a cluster on {0} has a power of two of blocks up to {1}",
        problem.chip.name, problem.chip.clusterBlocks);
  // Threads divide the tile's runs by powers of two.
  int64_t elements = tile[kRows] * tile[kCols];
  int64_t runs = elements / std::gcd(orientation.run, tile[orientation.axis]);
  int64_t holders = std::gcd(runs, kWarpSize * schedule.getWarps().front());
  return elements / holders > 256 ? "a thread would hold more than 256 elements"
                                  : "";
}
