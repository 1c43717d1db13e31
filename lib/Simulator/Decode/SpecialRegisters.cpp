#include "Decode/SpecialRegisters.h"

#include "Machine/Block.h"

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

const SpecialRegister dynamicSharedAddress = {
    "", [](const Warp &warp, unsigned) -> uint32_t {
      return warp.kernel.dynamicSharedAddress();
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
