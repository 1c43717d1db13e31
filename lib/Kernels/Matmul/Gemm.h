// What the main loops of dense, grouped and block-sparse GEMMs share.

#pragma once

#include "Common/Epilogue.h"
#include "Common/Operands.h"
#include "Emit/Algorithm.h"

namespace raddle {

/// More accumulators would leave too few of a thread's 255 registers for the
/// fragments.
constexpr int64_t kMaxAccumulators = 128;

/// Whether the kernel stores f32 results of fp8 GEMMs, which would show that
/// wgmma accumulates in 14 bits even within a step.
bool showsNarrowAccumulators(Problem &problem);

/// The number of rows to plan for.
int64_t estimateRows(const Problem &problem);
Expr extentOfK(const Problem &problem);
/// Whether calls with few rows are left to the short kernel.
bool hasShortKernel(const Problem &problem);
/// Makes the guard leave them to it.
void leaveFewRowsOut(Problem &problem);

/// Fewer steps in a split-K part would not pay for the trip through the
/// workspace.
constexpr int64_t kLeastSplitSteps = 8;
/// The number of split-K parts for each tile of this schedule. With few rows,
/// it follows from the sizes unless the schedule has a `split`.
Expr countSplitK(Problem &problem, ScheduleAttr schedule);

/// Checks that the schedule's fields have the form that a GEMM needs.
std::string checkGemmFields(ScheduleAttr schedule, int64_t leastStages = 2);

std::string checkBlockScales(const Problem &problem, ScheduleAttr schedule);

/// The steps of a GEMM's main loop. Replacing this replaces the operand loader:
/// a step may take its tiles from anywhere.
struct Steps {
  Val count;
  /// May start a load whose result `locate` needs. It runs a step early, so
  /// that the copies never wait for it.
  std::function<Val(Val step)> lookUp = std::identity();
  /// Where the step's tiles are, and where they start along K.
  std::function<std::pair<StepSource, Val>(Val step, Val lookedUp)> locate;
};

/// What differs between dense, grouped and block-sparse GEMMs.
struct GemmKind {
  /// The steps of a block's part of its tile, whose batch is bound.
  Steps (*stepsOf)(KernelBuilder &, const StreamedOperands &,
                   const CrossBlockSplit &);
  Val (*finish)(ElementwiseEmitter &, mlir::Operation *root, Val accumulators);
  /// Whether the number of a tile's steps depends on the data.
  bool isSparse;
};

extern const GemmKind kDense, kGrouped, kBlockSparse;
const GemmKind &kindOf(const Problem &problem);

/// A main loop gives one accumulator for each right operand.
using MainLoop = llvm::function_ref<Vals(
    const TiledMma &, const StreamedOperands &, TileOrigin, const Steps &)>;
/// Writes a whole kernel in which each block computes one tile, or a split-K
/// part of it, and all warps do the same work.
void emitGemm(KernelBuilder &k, MainLoop mainLoop);
/// What is wrong with a schedule for such a kernel.
std::string checkGemm(Problem &problem, ScheduleAttr schedule,
                      int64_t leastStages = 2);

/// Whether each step's accumulators are added to separate f32 ones, because the
/// tensor core accumulates fp8 products with too few bits.
bool promotesAccumulators(const Problem &problem);

} // namespace raddle
