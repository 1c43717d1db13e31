// What the cost models of the GEMMs share: how an estimate follows from the
// sizes, and which schedules cover a dynamic size.

#pragma once

#include "Gemm.h"

namespace raddle {

/// A schedule takes `start` clocks, and `wave` more for each wave of blocks.
struct GemmCost {
  ScheduleAttr schedule;
  /// What `blocks` blocks compute together.
  Point tile;
  int64_t blocks;
  double start, wave;
};
using GemmCosts = llvm::SmallVector<GemmCost, 0>;

/// Estimates of what any epilogue waits for, of the two more trips to memory of
/// split-K, and of a cluster's start.
constexpr double kEpilogueClocks = 1000, kSplitClocks = 1500,
                 kClusterClocks = 500;

/// The steps of each of a tile's `parts`.
int64_t estimateSteps(const Problem &problem, int64_t tileK, int64_t parts);
/// With few rows, how many of them one tile should take.
int64_t estimateRowsOfTile(const Problem &problem);

/// The values of `split` that are worth trying.
llvm::SmallVector<int64_t> listSplits(const Problem &problem, int64_t tileK);

/// The fastest at the sizes to plan for; null if there is none.
ScheduleAttr chooseFastest(const Problem &problem, const GemmCosts &candidates);
/// A few `candidates` that, with `chosen`, come close to the fastest at every
/// dynamic size.
llvm::SmallVector<ScheduleAttr> coverSizes(const Problem &problem,
                                           const GemmCosts &candidates,
                                           ScheduleAttr chosen);
Expr clocksOf(const Problem &problem, const GemmCost &cost);

/// `algorithm`, with the fields that follow from a cost model.
template <GemmCosts (&list)(Problem &),
          GemmCost (&costOf)(Problem &, ScheduleAttr)>
constexpr Algorithm withCostModel(Algorithm algorithm) {
  algorithm.choose = [](Problem &problem) {
    return chooseFastest(problem, list(problem));
  };
  algorithm.alternatives = [](Problem &problem, ScheduleAttr chosen) {
    const KernelSpace &space = *problem.space;
    if (space.row.extent.asConstant() && space.col.extent.asConstant())
      return llvm::SmallVector<ScheduleAttr>();
    return coverSizes(problem, list(problem), chosen);
  };
  algorithm.excess = [](Problem &problem, ScheduleAttr own,
                        llvm::ArrayRef<ScheduleAttr> all) {
    // Every alternative asks, so one order lets them share the minimum.
    Expr least = clocksOf(problem, costOf(problem, all.front()));
    for (ScheduleAttr other : all.drop_front())
      least = min(least, clocksOf(problem, costOf(problem, other)));
    return clocksOf(problem, costOf(problem, own)) - least;
  };
  return algorithm;
}

} // namespace raddle
