#pragma once

#include "Common/TiledMma.h"

namespace raddle {

/// The sizes that follow from the op and the warps, for any tile shape.
struct AttentionGeometry {
  AttentionGeometry(SdpaOp sdpa, SizeAnalysis &sizes, Point warps);
  AttentionGeometry(Problem &problem, Point warps);

  /// Whether a warp cannot hold the outputs of whole rows.
  bool isWide() const { return headSize() > 256; }
  int64_t headSize() const { return std::max(keySize, valueSize); }
  bool isHalf() const { return !values.element.isF32(); }
  /// Only a half-precision accumulator of whole rows has the layout of a left
  /// operand.
  bool keepsWeightsInRegisters() const {
    return isHalf() && scores.warps[kCols] == 1;
  }
  Point leastTile() const {
    return {scores.granule()[kRows],
            std::max<int64_t>(scores.granule()[kCols], 16)};
  }
  /// Whether the queries have a copy in f16, for keys in fp8.
  bool hasHalfQueries(Point tile) const {
    return keysAreCast && scores.element.isBF16() && tile[kRows] <= 64;
  }
  int64_t stageBytes(Point tile) const {
    return tile[kCols] *
           (keyBytes * keySize + (valuesAreKeys ? 0 : valueBytes * valueSize));
  }
  static constexpr int64_t kLeastStages = 2;
  int64_t sharedBytes(Point tile, int64_t stages = kLeastStages) const;

  /// Of an element of the queries, the keys and the values in shared memory.
  int64_t bytes, keyBytes, valueBytes;
  TiledMma scores, values;
  int64_t keySize, valueSize;
  /// Whether each value is the start of its key, as in MLA, so that one tile
  /// serves as both.
  bool valuesAreKeys = false;
  /// Whether the keys are fp8 numbers that are only widened.
  bool keysAreCast = false;
};

/// Whether there are so few queries that split-KV may be needed.
bool isDecoding(Problem &problem);
/// For packed sequences, the mean.
Expr rowsOfSequence(const KernelSpace &space);
/// The keys in a tile of every algorithm, if the order of sums is fixed.
int64_t fixedKeys(Problem &problem);
/// Checks that the schedule's fields have the form that attention needs.
std::string checkAttentionFields(ScheduleAttr schedule);

/// The warps along the queries and along the keys.
Point warpsOf(ScheduleAttr schedule);
Expr countQueryTiles(const KernelSpace &space, int64_t rows);
int64_t blocksInWave(Problem &problem, ScheduleAttr schedule);
/// The fewest tiles of keys for which split-KV starts a block.
constexpr int64_t kLeastKeySteps = 2;
/// The most split-KV parts that a tile of queries gains from.
Expr mostKeyParts(Problem &problem, ScheduleAttr schedule);
/// The number of split-KV parts, for when the queries cannot fill the GPU.
Expr countKeyParts(Problem &problem, ScheduleAttr schedule);

ScheduleAttr chooseMultistageAttention(Problem &problem);
/// For packed sequences: the tiles for calls with few queries in each.
llvm::SmallVector<ScheduleAttr> listDecodingTiles(Problem &problem,
                                                  ScheduleAttr chosen);
Expr excessOfSequences(Problem &problem, ScheduleAttr own,
                       llvm::ArrayRef<ScheduleAttr>);
std::string checkMultistageAttention(Problem &problem, ScheduleAttr schedule);

} // namespace raddle
