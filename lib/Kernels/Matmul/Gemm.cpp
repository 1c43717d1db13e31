#include "Gemm.h"

using namespace mlir;
using namespace raddle;

const GemmKind &raddle::kindOf(const Problem &problem) {
  if (problem.space->group)
    return kGrouped;
  return problem.space->family == Family::BlockSparse ? kBlockSparse : kDense;
}

bool raddle::promotesAccumulators(const Problem &problem) {
  // These instructions sum fp8 products as they do those of f16.
  if (problem.chip.mma == Mma::TensorMemory || isa<MxMmOp>(problem.root()))
    return BlockScales::of(problem.root()).has_value();
  auto scaled = dyn_cast<Fp8RowwiseMmOp>(problem.root());
  return isFp8(
             tensorType(factorsOf(problem.root()).front()).getElementType()) &&
         !llvm::all_of(problem.space->roots(), [&](Operation *root) {
           return scaled && !BlockScales::of(root) &&
                  root->getAttr(scaled.getFastAccumAttrName());
         });
}

bool raddle::showsNarrowAccumulators(Problem &problem) {
  return problem.chip.mma == Mma::Warpgroup && promotesAccumulators(problem) &&
         llvm::any_of(problem.results(), [](Value result) {
           return tensorType(result).getElementType().isF32();
         });
}

int64_t raddle::estimateRows(const Problem &problem) {
  int64_t rows = estimate(problem.space->row.extent);
  return problem.hasFewRows() ? std::min(rows, Problem::kFewRows) : rows;
}

Expr raddle::extentOfK(const Problem &problem) {
  return problem.sizes.sizesOf(factorsOf(problem.root()).front()).back();
}

bool raddle::hasShortKernel(const Problem &problem) {
  // Below this K, split-K gains less than one more kernel costs.
  constexpr int64_t kLeastK = 1024;
  const KernelSpace &space = *problem.space;
  return problem.isTuned() && !problem.hasFewRows() &&
         !kindOf(problem).isSparse && space.batch.extent == 1 &&
         space.row.extent.range().lower <= Problem::kFewRows &&
         extentOfK(problem).range().lower >= kLeastK;
}

void raddle::leaveFewRowsOut(Problem &problem) {
  if (hasShortKernel(problem))
    problem.guard.large.emplace_back(problem.space->row.extent,
                                     Problem::kFewRows);
}

Expr raddle::countSplitK(Problem &problem, ScheduleAttr schedule) {
  ArrayRef<int64_t> tile = schedule.getTile();
  if (kindOf(problem).isSparse || !problem.hasFewRows() ||
      schedule.getSplit() > 1 || problem.fixesOrder())
    return problem.exprs().constant(schedule.getSplit());
  return countParts(
      expectTiles(*problem.space, {tile[0], tile[1]}),
      2 * problem.chip.multiprocessors, ceilDiv(extentOfK(problem), tile[2]),
      // Those take longer steps.
      problem.quantized.empty() ? kLeastSplitSteps : kLeastSplitSteps / 2);
}

std::string raddle::checkBlockScales(const Problem &problem,
                                     ScheduleAttr schedule) {
  return BlockScales::of(problem.root()) &&
                 kScaleBlock % schedule.getTile()[2] != 0
             ? "with block scales, the K of its tile must divide 128"
             : "";
}

std::string raddle::checkGemmFields(ScheduleAttr schedule,
                                    int64_t leastStages) {
  if (schedule.getTile().size() != 3 || schedule.getWarps().size() != 2 ||
      schedule.getStages() < leastStages || schedule.getStages() > 16)
    return llvm::formatv(
        "it takes three tile sizes, two numbers of warps and {0} to 16 stages",
        leastStages);
  if (schedule.getSplit() > 64 ||
      (schedule.getPingpong() && !schedule.getTma()))
    return "its split is at most 64, and pingpong needs tma";
  return "";
}

std::string raddle::checkGemm(Problem &problem, ScheduleAttr schedule,
                              int64_t leastStages) {
  ArrayRef<int64_t> tile = schedule.getTile();
  ArrayRef<int64_t> warps = schedule.getWarps();
  for (std::string fault :
       {checkWarps(schedule), checkGemmFields(schedule, leastStages)})
    if (!fault.empty())
      return fault;
  TiledMma mma = TiledMma::of(problem, {warps[0], warps[1]});
  auto [rows, cols] = mma.granule();
  if (tile[0] % rows != 0 || tile[1] % cols != 0 || tile[2] % mma.stepK() != 0)
    return llvm::formatv("its tile must be a multiple of [{0}, {1}, {2}]", rows,
                         cols, mma.stepK());
  int64_t threads = warps[0] * warps[1] * kWarpSize;
  if (tile[0] * tile[1] * std::ssize(problem.space->roots()) >
          kMaxAccumulators * threads ||
      (tile[0] + tile[1] / (problem.quantized.empty() ? 1 : 2)) * tile[2] >
          2 * kMaxAccumulators * threads)
    return llvm::formatv(
        "a thread would hold more than {0} accumulators, or load "
        "more than twice as many elements in a step",
        kMaxAccumulators);
  return checkBlockScales(problem, schedule);
}

void raddle::emitGemm(KernelBuilder &k, MainLoop mainLoop) {
  const GemmKind &kind = kindOf(k.problem);
  StreamedOperands operands = operandsOf(k.problem);
  leaveFewRowsOut(k.problem);
  ArrayRef<int64_t> warps = k.schedule.getWarps();
  TiledMma mma = TiledMma::of(k.problem, {warps[0], warps[1]});
  Point shape = {k.schedule.getTile()[0], k.schedule.getTile()[1]};
  CrossBlockSplit split(k, countTiles(*k.problem.space, shape),
                        countSplitK(k.problem, k.schedule));
  TileOrigin origin = locateTile(k, shape, split.tile);
  auto multiply = [&] {
    Vals accumulators =
        mainLoop(mma, operands, origin, kind.stepsOf(k, operands, split));
    if (split.parts == 1)
      emitEpilogue(k, mma, origin, accumulators, kind.finish);
    else
      emitSplitEpilogue(
          k, split, origin, accumulators,
          {Vals(accumulators.size(), accumulators[0].like(0)), addEach},
          kind.finish);
    return Vals();
  };
  k.rowGroup.exists ? k.when(k.rowGroup.exists, multiply) : multiply();
}
