// What the GEMMs with a producer share: the order of their tiles, and the TMA
// loads of each step.

#pragma once

#include "Common/Tma.h"
#include "Common/WorkQueue.h"
#include "MxScales.h"
#include "WeightReader.h"

namespace raddle {

/// How a schedule with `tma` divides the result among blocks.
struct BlockTiling {
  BlockTiling(ScheduleAttr schedule, int64_t axis)
      : axis(axis), tileK(schedule.getTile()[2]),
        block{schedule.getTile()[kRows], schedule.getTile()[kCols]},
        cluster(block) {
    cluster[axis] *= schedule.getCluster();
  }

  /// The shared memory of `lines` rows or columns of an operand.
  int64_t roomFor(const Problem &problem, int64_t lines) const;
  /// That of a step, in which the block holds the operands for `result`.
  int64_t roomForStep(const Problem &problem, Point result) const;

  /// The axis that the blocks of a cluster divide.
  int64_t axis;
  int64_t tileK;
  Point block, cluster;
};

/// What the tile's M and N must be multiples of. An operand that is contiguous
/// along M or N comes in panels of 32 bytes or more.
Point findTmaGranule(Problem problem);
/// The K of a step on operands that are not packed.
int64_t chooseTmaTileK(const Problem &problem);
/// Roughly, for each accumulator.
double countEpilogueInstructions(const Problem &problem);

class PersistentGemm {
protected:
  struct Plan {
    bool allowsSplitK;
    int64_t stageBytes;
    /// Those that take the work items, and those of the operands' pipe.
    Pipe::Warps queueWarps, stageWarps;
    /// Whether each block of a cluster holds half of their common operand.
    bool isPair = false;
  };
  PersistentGemm(KernelBuilder &k, const BlockTiling &tiling, const Plan &plan);

  /// Makes the loaders. If the weights stay packed, the threads of `tables`
  /// read `ownCols` columns of them.
  void addLoaders(StepTables &tables, int64_t ownCols);
  /// Readies the pipes. Call it just before the warps specialize.
  void open();
  void produce();

  /// The result's axis that comes from this operand: M or N.
  static int64_t axisOf(size_t operand) { return operand == 0 ? kRows : kCols; }
  Point shapeOf(size_t operand, Point result) const {
    result[1 - axisOf(operand)] = blocks.tileK;
    return result;
  }

  /// One work item, for this block.
  struct Item {
    const CrossBlockSplit &split;
    TileOrigin origin;
    const Steps &steps;
  };
  using Work = llvm::function_ref<Vals(const Item &, const Vals &carried)>;
  Vals withItem(Val number, const Vals &carried, Work work);
  /// For a role beside the producer. It skips the items without rows.
  Vals forEachItem(const Vals &initial, Work work);

  KernelBuilder &k;
  const GemmKind kind;
  const BlockTiling blocks;
  const bool isPair;
  StreamedOperands operands;
  /// 1 if threads copy the left operand, which then has no loader.
  const size_t firstLoaded;
  const Expr tiles, parts;
  WorkQueue queue;
  const Pipe pipe;
  llvm::SmallVector<TmaTile, 3> loaders;
  /// One for each right operand, if those stay packed.
  llvm::SmallVector<WeightReader, 2> readers;
  /// They follow the operands in each stage.
  std::optional<MxScales> mxScales;

private:
  std::pair<Val, Val> cornerOf(size_t operand, TileOrigin origin,
                               Val from) const;
  Val load(const Item &item, Val position);
  void prefetchWeights(const Item &item);
};

} // namespace raddle
