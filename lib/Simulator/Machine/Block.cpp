#include "Machine/Block.h"

#include "Machine/Checks/Races.h"
#include "Machine/Cluster.h"

#include <cstring>

namespace raddle::sim {

Block::Block(Cluster &cluster, unsigned rank)
    : launch(cluster.launch), cluster(cluster), rank(rank),
      shared(launch.kernel.dynamicSharedAddress() + launch.dynamicSharedBytes),
      shadow(shared.size() / ShadowPage::bytes + 1) {
  for (unsigned warp = 0; warp < launch.warpsPerBlock(); ++warp)
    warps.emplace_back(*this, warp);
}

void Block::reset() {
  index = launch.blockIndex(cluster.index, rank);
  std::ranges::fill(shared, poison);
  for (ShadowPage &page : shadow)
    page.clear();
  releases.clear();
  for (Barrier &barrier : barriers)
    if (barrier.arrived)
      barrier = {};
  retired = {};
  mbarriers.clear();
  visits.clear();
  if (launch.kernel.hasWarpgroupProducts)
    warpgroups.assign(warps.size() / Warpgroup::warps, {});
  spareRegisters = 0;
  tensorMemory.reset();
  liveWarps = warps.size();
  for (Warp &warp : warps)
    warp.reset();
}

bool Block::runWarps() {
  bool progressed = false;
  for (Warp &warp : warps) {
    if (warp.retry && warp.retry()) {
      warp.retry = nullptr;
      warp.blockedAt = nullptr;
    }
    if (!warp.live || warp.blockedAt)
      continue;
    warp.run();
    progressed |= !warp.stalledAt;
    if (!warp.live)
      retire(warp);
  }
  return progressed;
}

std::pair<uint32_t, uint32_t> Block::sharedRegion(uint32_t address) const {
  const Kernel &kernel = launch.kernel;
  if (address >= kernel.dynamicSharedAddress())
    return {kernel.dynamicSharedAddress(), launch.dynamicSharedBytes};
  return {Chip::reservedSharedBytes, kernel.staticSharedBytes};
}

void Block::checkBounds(const Warp &warp, const Instruction &at, unsigned lane,
                        uint32_t address, uint32_t bytes) const {
  auto [start, size] = sharedRegion(address);
  if (address < start || uint64_t(address - start) + bytes > size)
    warp.fault("shared_out_of_bounds", at, lane,
               concat("asynchronous access of ", bytes,
                      " bytes at shared address ", hex(address),
                      " is at offset ", int64_t(address) - start,
                      " of the nearest allocation, which has ", size, " bytes"),
               Status::IllegalAddress);
}

MBarrier &Block::mbarrierAt(uint32_t address, Warp &warp, const Instruction &at,
                            unsigned lane) {
  auto found = mbarriers.find(address);
  if (found == mbarriers.end() ||
      std::memcmp(&shared[address], &MBarrier::signature, sizeof(uint64_t)) !=
          0)
    warp.fault("invalid_mbarrier", at, lane,
               concat("the mbarrier at shared address ", hex(address),
                      " is not initialized, or has been overwritten"));
  const Event &initialization = found->second.initialization;
  if (launch.checks != Checks::Off &&
      !happensBefore(initialization, warp, lane))
    warp.fault("shared_race", at, lane,
               concat("use of the mbarrier at shared address ", hex(address),
                      " is not ordered with its initialization by ",
                      warp.describe(initialization)));
  return found->second;
}

void Block::arrive(Warp &warp, const Instruction &at, const Arrival &arrival) {
  Barrier &barrier = barriers[arrival.barrier];
  auto warpsIn = [&](unsigned count) { return count ? count : warps.size(); };
  if (barrier.arrived && warpsIn(barrier.expected) != warpsIn(arrival.expected))
    warp.fault("barrier_divergence", at, firstLane(warp.live),
               concat("barrier ", arrival.barrier, " is used for ",
                      warpsIn(arrival.expected) * warpSize, " threads while ",
                      warpsIn(barrier.expected) * warpSize, " are expected"));
  barrier.expected = arrival.expected;
  ++barrier.arrived;
  barrier.threads += std::popcount(warp.live);
  barrier.votes += std::popcount(arrival.votes);
  if (launch.checks != Checks::Off)
    warp.order.arrive(barrier.knowledge);
  if (arrival.waits) {
    warp.blockedAt = &at;
    barrier.waiting.push_back(&warp);
  }
  completeIfFull(barrier);
}

void Block::completeIfFull(Barrier &barrier) {
  if (barrier.arrived < (barrier.expected ? barrier.expected : liveWarps))
    return;
  if (!barrier.expected)
    barrier.knowledge.join(retired);
  for (Warp *warp : barrier.waiting) {
    warp->order.depart(barrier.knowledge);
    warp->barrierThreads = barrier.threads;
    warp->barrierVotes = barrier.votes;
    warp->blockedAt = nullptr;
  }
  ++cluster.changes;
  barrier = {};
}

void Block::retire(Warp &warp) {
  --liveWarps;
  if (launch.checks != Checks::Off && (liveWarps || !visits.empty()))
    warp.order.arrive(retired);
  for (Barrier &barrier : barriers)
    if (barrier.arrived)
      completeIfFull(barrier);
  if (!liveWarps)
    finish(warp);
}

/// The block's shared memory goes away, so nothing may still be using it.
void Block::finish(const Warp &last) {
  const Instruction &end = launch.kernel.code.back();
  if (uint32_t columns = tensorMemory.allocatedColumns())
    last.fault("tensor_memory_not_freed", end, 0,
               concat("the block exits with ", columns,
                      " columns of tensor memory allocated"));
  bool copying = false;
  uint32_t clusterWaits = 0;
  for (const Warp &warp : warps) {
    clusterWaits = std::max(clusterWaits, warp.clusterWaits);
    for (const auto &[lane, queue] : warp.bulkStores) {
      copying |= !queue.stores.empty();
      for (const Transfer &transfer : queue.stores)
        transfer.store();
    }
  }
  for (const auto &[address, mbarrier] : mbarriers)
    copying |= !mbarrier.loads.empty();
  if (copying && launch.checks == Checks::Strict)
    last.fault("async_copy_not_awaited", end, 0,
               "the block exits while a bulk copy may use its shared memory");
  for (const auto &[entry, visit] : visits)
    if (visit.clusterArrivals >= clusterWaits &&
        !retired.seen.covers(visit.event))
      last.fault("absent_block_access", end, 0,
                 concat("the block may exit before the access to its shared "
                        "memory by ",
                        last.describe(visit.event)));
}

std::string Block::describeWaits() const {
  std::string text;
  for (unsigned id = 0; id < barrierCount; ++id)
    if (const Barrier &barrier = barriers[id]; !barrier.waiting.empty())
      text += concat("; barrier ", id, " has ", barrier.arrived, " of ",
                     barrier.expected ? barrier.expected : liveWarps,
                     " warps (PTX line ",
                     barrier.waiting.front()->blockedAt->line, ")");
  for (const Warp &warp : warps)
    if (warp.live && (warp.retry || !warp.blockedAt))
      text += concat("; warp ", warp.index, " is at PTX line ",
                     (warp.retry ? warp.blockedAt : warp.stalledAt)->line);
  for (const auto &[address, mbarrier] : mbarriers)
    if (mbarrier.pending != mbarrier.expected || mbarrier.pendingBytes)
      text += concat("; phase ", mbarrier.phase, " of the mbarrier at ",
                     hex(address), " lacks ", mbarrier.pending,
                     " arrivals and ", mbarrier.pendingBytes, " bytes");
  return text;
}

AllocationHistory &Block::historyOf(const Allocation &allocation) {
  AllocationHistory *&history = histories[&allocation];
  if (!history)
    history = &launch.historyOf(allocation);
  return *history;
}

} // namespace raddle::sim
