// The warp-specialized GEMM: a producer loads by TMA, and consumers multiply by
// wgmma.

#pragma once

#include "GemmCost.h"

namespace raddle {

/// How a schedule with `tma` divides its tile. A *slab* is what one wgmma
/// computes: 64 elements along `axis`, and the whole tile across it.
struct TmaTiling {
  TmaTiling(const Problem &problem, ScheduleAttr schedule);

  /// With `spare` registers beside the accumulators.
  KernelBuilder::Roles roles(int64_t spare = 64) const {
    return {groups, accumulators + spare, slab[1 - axis], producerRegisters};
  }

  /// Split-K takes a tile that is one accumulator.
  bool allowsSplitK() const { return cluster == slab && groups == 1; }

  /// The axis that consumers and the blocks of a cluster divide.
  int64_t axis;
  /// The consumers of a block, and those of them that share a tile.
  int64_t groups, consumers;
  int64_t slabsEach, tileK;
  /// `share` is what one consumer computes.
  Point slab, share, block, cluster;
  /// The number of accumulators in each thread.
  int64_t accumulators;
  int64_t stageBytes;
  /// Looking for a tile's group takes more than the least.
  int64_t producerRegisters;
};

/// Empty if `tma` is not possible, or is slower than copies by all warps.
GemmCosts listWarpSpecializedGemms(Problem &problem);
GemmCost costOfWarpSpecializedGemm(Problem &problem, ScheduleAttr schedule);
std::string checkWarpSpecializedGemm(Problem &problem, ScheduleAttr schedule);

} // namespace raddle
