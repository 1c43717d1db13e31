// Blackwell's GEMM: a producer loads by TMA, one warp issues the products into
// tensor memory, and the consumers only run the epilogue.

#pragma once

#include "GemmCost.h"
#include "PersistentGemm.h"

namespace raddle {

/// How a schedule with `tma` divides its tile, which has the 128 lanes along
/// `axis`. The consumers divide the other axis.
struct TensorMemoryTiling : BlockTiling {
  TensorMemoryTiling(const Problem &problem, ScheduleAttr schedule,
                     bool gathers);

  /// The widened weights or the scales lie after the accumulators.
  int64_t firstOperandColumn() const { return tiles * accumulatorColumns; }
  int64_t columns() const { return firstOperandColumn() + slots * slotColumns; }
  KernelBuilder::Roles roles() const;

  bool isPair, gathers, widens;
  /// Whether the consumers add up the steps, each with its block scales.
  bool promotes;
  /// Split-K takes a tile that one consumer holds at once.
  bool allowsSplitK;
  int64_t consumers;
  /// What one consumer finishes.
  Point share;
  /// Those of all roots.
  int64_t accumulatorColumns;
  /// Of accumulators: two, unless scales leave room for only one.
  int64_t tiles = 2;
  /// A slot holds `WeightReader::kDepth` rows of all packed weights, or the
  /// scales of one stage.
  int64_t slots = 0, slotColumns = 0;
  int64_t wideningRegisters = 0;
  int64_t stageBytes;
};

/// Empty if `tma` is not possible.
GemmCosts listTensorMemoryGemms(Problem &problem);
GemmCost costOfTensorMemoryGemm(Problem &problem, ScheduleAttr schedule);
std::string checkTensorMemoryGemm(Problem &problem, ScheduleAttr schedule);

} // namespace raddle
