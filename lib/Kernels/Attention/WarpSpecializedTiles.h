#pragma once

#include "OnlineSoftmax.h"

namespace raddle {

/// The sizes that follow from an op and its schedule with `tma`.
struct WarpSpecializedGeometry {
  WarpSpecializedGeometry(Problem &problem, ScheduleAttr schedule);

  /// A thread holds the output accumulators, the scores and the previous
  /// weights.
  int64_t accumulators() const {
    return valueSize / 2 + tile[kCols] * (2 + pieces.count) / 4;
  }
  bool widens() const { return hasNarrowKeys || hasNarrowValues; }
  /// With `spare` registers beside the accumulators.
  KernelBuilder::Roles roles(int64_t spare = 64) const;
  int64_t sharedBytes() const;

  mutable SdpaOp sdpa;
  WeightPieces pieces;
  Point tile;
  int64_t stages, consumers, keySize, valueSize;
  /// In which wgmma multiplies the queries and the keys.
  mlir::Type scoreElement;
  /// Whether the keys and the values lie in memory in 8 bits.
  bool hasNarrowKeys, hasNarrowValues;
  /// Whether the producer finds pages or packed sequences. Three consumers
  /// would leave it too few registers for that.
  bool looksUp;
};

/// Null if `tma` is not possible.
ScheduleAttr chooseWarpSpecializedAttention(Problem &problem);
std::string checkWarpSpecializedAttention(Problem &problem,
                                          ScheduleAttr schedule);

} // namespace raddle
