#include "Machine/Cluster.h"

namespace raddle::sim {

/// A loop around a test of an mbarrier may do something else in the end, so it
/// counts as stuck only after this many turns in which nothing has changed.
constexpr unsigned maxIdleRounds = 4096;

Cluster::Cluster(Launch &launch) : launch(launch) {
  for (unsigned rank = 0; rank < volume(launch.cluster); ++rank)
    blocks.emplace_back(*this, rank);
}

void Cluster::run(uint64_t clusterIndex) {
  index = clusterIndex;
  clockEntries = blocks.size() * launch.warpsPerBlock();
  barrierPhase = 0;
  arrived = completed = {};
  for (Block &block : blocks)
    block.reset();

  for (unsigned idleRounds = 0; !launch.stopped;) {
    uint64_t changesBefore = changes;
    bool progressed = false, live = false;
    for (Block &block : blocks) {
      progressed |= block.runWarps();
      live |= block.liveWarps != 0;
    }
    if (!live)
      return;
    completeBarrierIfFull();
    idleRounds = progressed || changes != changesBefore ? 0 : idleRounds + 1;
    if (idleRounds == maxIdleRounds)
      reportDeadlock();
  }
}

void Cluster::enlist(Agent &agent, const Warp &warp, const Instruction &at) {
  if (agent.entry)
    return;
  if (clockEntries * warpSize > UINT16_MAX)
    warp.fault("invalid_operand", at, firstLane(warp.live),
               "the simulator cannot follow this many mbarriers and threads "
               "with bulk copies");
  agent.entry = clockEntries++;
}

void Cluster::arrive(Warp &warp, const Instruction &at) {
  if (warp.clusterArrivals++ != warp.clusterWaits)
    warp.fault(
        "barrier_divergence", at, firstLane(warp.live),
        "the warp arrives at the cluster's barrier again without a wait");
  if (launch.checks == Checks::Off)
    return;
  if (at.modes.order == Order::Relaxed)
    arrived.seen.join(warp.order.release(warp.live, at.modes).block);
  else
    warp.order.arrive(arrived);
}

void Cluster::wait(Warp &warp, const Instruction &at) {
  warp.waitUntil(at, [this, &warp] {
    if (barrierPhase == warp.clusterWaits)
      return false;
    warp.order.depart(completed);
    ++warp.clusterWaits;
    return true;
  });
}

/// A warp that has exited counts as having arrived.
void Cluster::completeBarrierIfFull() {
  for (const Block &block : blocks)
    for (const Warp &warp : block.warps)
      if (warp.live && warp.clusterArrivals == barrierPhase)
        return;
  completed = arrived;
  ++barrierPhase;
}

void Cluster::visit(Block &owner, const Warp &warp, const Instruction &at,
                    unsigned lane) const {
  if (launch.checks == Checks::Off)
    return;
  if (!owner.liveWarps || (launch.checks == Checks::Strict && !barrierPhase))
    warp.fault("absent_block_access", at, lane,
               concat("access to the shared memory of the block of rank ",
                      owner.rank,
                      owner.liveWarps ? ", which may not have started before "
                                        "the first barrier.cluster"
                                      : ", which has exited"));
  owner.visits[warp.clockEntry] = {warp.event(at, lane, Event::Read),
                                   warp.clusterArrivals};
}

std::vector<Block *> Cluster::receivers(uint32_t mask, const Warp &warp,
                                        const Instruction &at, unsigned lane) {
  if (!mask || mask >> blocks.size())
    warp.fault("invalid_operand", at, lane,
               concat("the multicast mask is ", hex(mask),
                      ", but the cluster has ", blocks.size(), " blocks"));
  std::vector<Block *> found;
  for (unsigned rank : LanesOf{mask}) {
    found.push_back(&blocks[rank]);
    if (rank != warp.block.rank)
      visit(blocks[rank], warp, at, lane);
  }
  return found;
}

void Cluster::reportDeadlock() const {
  const Block &block = *std::ranges::find_if(blocks, &Block::liveWarps);
  const Warp &warp = *std::ranges::find_if(block.warps, &Warp::live);
  std::string details = "every warp that has not exited is waiting";
  for (const Block &member : blocks) {
    if (blocks.size() > 1)
      details += concat("; in the block of rank ", member.rank);
    details += member.describeWaits();
  }
  warp.fault("deadlock", warp.blockedAt ? *warp.blockedAt : *warp.stalledAt,
             firstLane(warp.live), details);
}

} // namespace raddle::sim
