#include "Decode/SpecialRegisters.h"

#include "Machine/Cluster.h"

namespace raddle::sim {
namespace {

template <unsigned Axis>
uint32_t threadIndex(const Warp &warp, unsigned lane) {
  return coordinates(warp.thread(lane), warp.block.launch.block)[Axis];
}

template <unsigned Axis>
uint32_t blockSize(const Warp &warp, unsigned) {
  return warp.block.launch.block[Axis];
}

template <unsigned Axis>
uint32_t blockIndex(const Warp &warp, unsigned) {
  return coordinates(warp.block.index, warp.block.launch.grid)[Axis];
}

template <unsigned Axis>
uint32_t gridSize(const Warp &warp, unsigned) {
  return warp.block.launch.grid[Axis];
}

template <unsigned Axis>
uint32_t clusterIndex(const Warp &warp, unsigned) {
  const Cluster &cluster = warp.block.cluster;
  return coordinates(cluster.index, cluster.launch.clusterGrid())[Axis];
}

template <unsigned Axis>
uint32_t clusterCount(const Warp &warp, unsigned) {
  return warp.block.launch.clusterGrid()[Axis];
}

template <unsigned Axis>
uint32_t indexInCluster(const Warp &warp, unsigned) {
  return coordinates(warp.block.rank, warp.block.launch.cluster)[Axis];
}

template <unsigned Axis>
uint32_t clusterSize(const Warp &warp, unsigned) {
  return warp.block.launch.cluster[Axis];
}

uint32_t blockRank(const Warp &warp, unsigned) { return warp.block.rank; }

uint32_t clusterBlocks(const Warp &warp, unsigned) {
  return volume(warp.block.launch.cluster);
}

uint32_t isExplicitCluster(const Warp &warp, unsigned) {
  return -uint32_t(warp.block.launch.explicitCluster);
}

template <bool Below, bool Own, bool Above>
uint32_t laneMask(const Warp &, unsigned lane) {
  Mask own = 1U << lane;
  return (Below ? own - 1 : 0) | (Own ? own : 0) | (Above ? -own ^ own : 0);
}

uint32_t laneIndex(const Warp &, unsigned lane) { return lane; }
uint32_t warpIndex(const Warp &warp, unsigned) { return warp.index; }

uint32_t warpCapacity(const Warp &warp, unsigned) {
  return warp.block.launch.chip.threadsPerMultiprocessor / warpSize;
}

uint32_t multiprocessorCount(const Warp &warp, unsigned) {
  return warp.block.launch.chip.multiprocessors;
}

uint32_t multiprocessorIndex(const Warp &warp, unsigned) {
  return warp.block.index % warp.block.launch.chip.multiprocessors;
}

uint32_t dynamicSharedBytes(const Warp &warp, unsigned) {
  return warp.block.launch.dynamicSharedBytes;
}

uint32_t totalSharedBytes(const Warp &warp, unsigned) {
  return warp.block.launch.dynamicSharedBytes + warp.kernel.staticSharedBytes;
}

constexpr auto specialRegisters = std::to_array<SpecialRegister>({
    {"%tid.x", threadIndex<0>, false},
    {"%tid.y", threadIndex<1>, false},
    {"%tid.z", threadIndex<2>, false},
    {"%ntid.x", blockSize<0>},
    {"%ntid.y", blockSize<1>},
    {"%ntid.z", blockSize<2>},
    {"%ctaid.x", blockIndex<0>},
    {"%ctaid.y", blockIndex<1>},
    {"%ctaid.z", blockIndex<2>},
    {"%nctaid.x", gridSize<0>},
    {"%nctaid.y", gridSize<1>},
    {"%nctaid.z", gridSize<2>},
    {"%clusterid.x", clusterIndex<0>},
    {"%clusterid.y", clusterIndex<1>},
    {"%clusterid.z", clusterIndex<2>},
    {"%nclusterid.x", clusterCount<0>},
    {"%nclusterid.y", clusterCount<1>},
    {"%nclusterid.z", clusterCount<2>},
    {"%cluster_ctaid.x", indexInCluster<0>},
    {"%cluster_ctaid.y", indexInCluster<1>},
    {"%cluster_ctaid.z", indexInCluster<2>},
    {"%cluster_nctaid.x", clusterSize<0>},
    {"%cluster_nctaid.y", clusterSize<1>},
    {"%cluster_nctaid.z", clusterSize<2>},
    {"%cluster_ctarank", blockRank},
    {"%cluster_nctarank", clusterBlocks},
    {"%is_explicit_cluster", isExplicitCluster},
    {"%laneid", laneIndex, false},
    {"%lanemask_eq", laneMask<false, true, false>, false},
    {"%lanemask_lt", laneMask<true, false, false>, false},
    {"%lanemask_le", laneMask<true, true, false>, false},
    {"%lanemask_gt", laneMask<false, false, true>, false},
    {"%lanemask_ge", laneMask<false, true, true>, false},
    {"%warpid", warpIndex},
    {"%nwarpid", warpCapacity},
    {"%smid", multiprocessorIndex},
    {"%nsmid", multiprocessorCount},
    {"%dynamic_smem_size", dynamicSharedBytes},
    {"%total_smem_size", totalSharedBytes},
    {"WARP_SZ", [](const Warp &, unsigned) -> uint32_t { return warpSize; }},
});

} // namespace

const SpecialRegister *findSpecialRegister(std::string_view name) {
  const auto *found =
      std::ranges::find(specialRegisters, name, &SpecialRegister::name);
  return found == specialRegisters.end() ? nullptr : found;
}

const SpecialRegister sharedTag = {
    "", [](const Warp &warp, unsigned) -> uint32_t {
      const Block &block = warp.block;
      return block.launch.chip.sm >= 100 && volume(block.launch.cluster) > 1
                 ? (block.rank + firstTag) << sharedAddressBits
                 : 0;
    }};

const SpecialRegister dynamicSharedAddress = {
    "", [](const Warp &warp, unsigned lane) -> uint32_t {
      return warp.kernel.dynamicSharedAddress() | sharedTag.value(warp, lane);
    }};

bool isClock(std::string_view name) {
  return name == "%clock" || name == "%clock64" || name == "%globaltimer";
}

/// Time is the count of instructions, so a loop that waits for it ends.
void readClock(Warp &warp, const Instruction &instruction, Mask lanes) {
  for (unsigned lane : LanesOf{lanes})
    writeLane(warp.output(instruction, 0), lane,
              warp.block.counters.warpInstructions);
}

} // namespace raddle::sim
