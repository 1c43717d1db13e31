#include "Machine/Block.h"

namespace raddle::sim {

Block::Block(Launch &launch)
    : launch(launch),
      shared(launch.kernel.dynamicSharedAddress() + launch.dynamicSharedBytes),
      shadow(shared.size() / ShadowPage::bytes + 1) {
  for (unsigned warp = 0; warp * warpSize < volume(launch.block); ++warp)
    warps.emplace_back(*this, warp);
}

void Block::run(uint64_t blockIndex) {
  index = blockIndex;
  std::ranges::fill(shared, poison);
  for (ShadowPage &page : shadow)
    page.clear();
  releases.clear();
  for (Barrier &barrier : barriers)
    if (barrier.arrived)
      barrier = {};
  retired = {};
  liveWarps = warps.size();
  for (Warp &warp : warps)
    warp.reset(warps.size());

  while (liveWarps && !launch.stopped) {
    bool progressed = false;
    for (Warp &warp : warps) {
      if (!warp.live || warp.blockedAt)
        continue;
      warp.run();
      progressed = true;
      if (!warp.live)
        retire(warp);
    }
    if (!progressed)
      reportDeadlock();
  }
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
  barrier = {};
}

void Block::retire(Warp &warp) {
  --liveWarps;
  if (launch.checks != Checks::Off && liveWarps)
    warp.order.arrive(retired);
  for (Barrier &barrier : barriers)
    if (barrier.arrived)
      completeIfFull(barrier);
}

void Block::reportDeadlock() const {
  const Warp &first = *std::ranges::find_if(
      warps, [](const Warp &warp) { return warp.blockedAt != nullptr; });
  std::string details = "every warp that has not exited is waiting";
  for (unsigned id = 0; id < barrierCount; ++id)
    if (const Barrier &barrier = barriers[id]; !barrier.waiting.empty())
      details += concat("; barrier ", id, " has ", barrier.arrived, " of ",
                        barrier.expected ? barrier.expected : liveWarps,
                        " warps (PTX line ",
                        barrier.waiting.front()->blockedAt->line, ")");
  first.fault("deadlock", *first.blockedAt, firstLane(first.live), details);
}

AllocationHistory &Block::historyOf(const Allocation &allocation) {
  AllocationHistory *&history = histories[&allocation];
  if (!history)
    history = &launch.historyOf(allocation);
  return *history;
}

} // namespace raddle::sim
