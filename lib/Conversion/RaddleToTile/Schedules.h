#ifndef RADDLE_LIB_CONVERSION_RADDLETOTILE_SCHEDULES_H
#define RADDLE_LIB_CONVERSION_RADDLETOTILE_SCHEDULES_H

#include "KernelBuilder.h"

namespace raddle {

/// What a family of kernels provides.
struct FamilySchedule {
  /// The cost model's choice.
  ScheduleAttr (*choose)(Problem &);
  /// What is wrong with a pinned schedule; empty if nothing is.
  std::string (*check)(Problem &, ScheduleAttr);
  void (*emit)(KernelBuilder &);
};

extern const FamilySchedule kPointwise, kReduction, kScan, kMatmul,
    kBlockSparse, kAttention;

/// The schedule of `problem`'s variant: the pinned one, once checked, or the
/// cost model's.
mlir::FailureOr<ScheduleAttr> scheduleOf(Problem &problem);

// CostModel.cpp: for both kinds of product.
ScheduleAttr chooseProductSchedule(Problem &problem);
std::string checkProductSchedule(Problem &problem, ScheduleAttr schedule);
/// The first operand that misses the fast path, and why; null if none does.
std::pair<mlir::Value, llvm::StringRef> findSlowOperand(Problem &problem);

/// For the families whose tile is [rows, columns] in a blocked layout.
std::string checkBlockedSchedule(Problem &problem, ScheduleAttr schedule);

/// Reports an op that needs instructions which `chip` lacks.
mlir::LogicalResult checkRunsOn(mlir::Operation *op, const Chip &chip);

/// Why `sdpa` cannot be one kernel on `chip`; empty if it can.
std::string whyNotFused(SdpaOp sdpa, SizeAnalysis &sizes, const Chip &chip);

} // namespace raddle

#endif // RADDLE_LIB_CONVERSION_RADDLETOTILE_SCHEDULES_H
