#pragma once

#include "KernelBuilder.h"

namespace raddle {

/// One way to write the kernels of a family: a main loop, and how to schedule
/// it. Algorithms.def lists them all.
struct Algorithm {
  /// The name that reports show.
  llvm::StringLiteral name;
  /// Whether a schedule, be it pinned or chosen, is meant for this algorithm.
  bool (*handles)(const Chip &, ScheduleAttr);
  /// The cost model's choice. Null leaves the kernel to the next algorithm.
  ScheduleAttr (*choose)(Problem &);
  /// What is wrong with a pinned schedule; empty if nothing is.
  std::string (*check)(Problem &, ScheduleAttr);
  void (*emit)(KernelBuilder &);
  /// Optional: gives a remark if the kernel misses a faster path.
  void (*remark)(Problem &) = nullptr;
  /// Optional: schedules that beat the chosen one at some dynamic sizes.
  llvm::SmallVector<ScheduleAttr> (*alternatives)(Problem &,
                                                  ScheduleAttr) = nullptr;
  /// With `alternatives`: 0 for the calls that `own` should take. `all` has the
  /// chosen schedule and its alternatives.
  Expr (*excess)(Problem &, ScheduleAttr own,
                 llvm::ArrayRef<ScheduleAttr> all) = nullptr;
};

// For `handles`.
inline bool withTma(const Chip &, ScheduleAttr schedule) {
  return schedule.getTma();
}
inline bool withTensorMemory(const Chip &chip, ScheduleAttr schedule) {
  return schedule.getTma() && chip.mma == Mma::TensorMemory;
}
inline bool withoutTma(const Chip &, ScheduleAttr schedule) {
  return !schedule.getTma();
}

// For `alternatives` and `excess`, where a tile is [rows, elements of a row].

/// Tiles of several short rows, if the rows may be many and far shorter than
/// those of `chosen`.
llvm::SmallVector<ScheduleAttr> tilesForShortRows(Problem &problem,
                                                  ScheduleAttr chosen);
/// By how much the rows are longer than the tile's.
Expr excessOfRows(Problem &problem, ScheduleAttr own,
                  llvm::ArrayRef<ScheduleAttr>);

// For `check`.

/// Checks the warps of a block in which all warps do the same work.
std::string checkWarps(ScheduleAttr schedule, bool mayHaveCluster = false);
/// Checks a tile of [rows, columns] in a blocked layout, and the warps.
std::string checkBlockedSchedule(Problem &problem, ScheduleAttr schedule);

} // namespace raddle
