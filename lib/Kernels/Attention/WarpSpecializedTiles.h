#pragma once

#include "Common/Pipe.h"
#include "OnlineSoftmax.h"

namespace raddle {

/// The sizes that follow from an op and its schedule with `tma`.
struct WarpSpecializedGeometry {
  WarpSpecializedGeometry(Problem &problem, ScheduleAttr schedule);

  /// What a thread holds: the scores, and unless they lie in tensor memory, the
  /// output and the previous weights.
  int64_t accumulators() const {
    return inTensorMemory
               ? tile[kCols]
               : valueSize / 2 + tile[kCols] * (2 + pieces.count) / 4;
  }
  /// Those of tensor memory.
  int64_t columns() const { return consumers * (tile[kCols] + valueSize); }
  /// The warps that release the keys and the values, and those that may widen
  /// them.
  Pipe::Warps cacheWarps() const;
  bool widens() const { return hasNarrowKeys || hasNarrowValues; }
  /// With `spare` registers beside the accumulators.
  KernelBuilder::Roles roles(int64_t spare = 64) const;
  int64_t sharedBytes() const;

  mutable SdpaOp sdpa;
  WeightPieces pieces;
  Point tile;
  bool inTensorMemory;
  /// The queries of one consumer.
  int64_t rows;
  int64_t stages, consumers, keySize, valueSize;
  /// In which the queries and the keys are multiplied.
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
ScheduleAttr chooseTensorMemoryAttention(Problem &problem);
std::string checkTensorMemoryAttention(Problem &problem, ScheduleAttr schedule);

} // namespace raddle
