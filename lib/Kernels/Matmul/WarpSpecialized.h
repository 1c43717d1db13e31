// The warp-specialized GEMM: a producer loads by TMA, and consumers multiply by
// wgmma, or by `mma.sync` on a chip without it.

#pragma once

#include "GemmCost.h"
#include "PersistentGemm.h"

namespace raddle {

/// How a schedule with `tma` divides its tile. Consumers divide `axis`. A
/// *slab* is what one wgmma computes: 64 elements along `axis`, and the whole
/// tile across it.
struct TmaTiling : BlockTiling {
  TmaTiling(const Problem &problem, ScheduleAttr schedule);

  /// With `spare` registers beside the accumulators.
  KernelBuilder::Roles roles(int64_t spare = 64) const {
    return {groups, accumulators + spare, slab[1 - axis], producerRegisters};
  }

  /// Split-K takes a tile that is one accumulator.
  bool allowsSplitK() const { return cluster == slab && groups == 1; }

  /// The consumers of a block, and those of them that share a tile.
  int64_t groups, consumers;
  int64_t slabsEach;
  /// `share` is what one consumer computes.
  Point slab, share;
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
