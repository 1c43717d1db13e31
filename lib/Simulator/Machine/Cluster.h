// The blocks that run together and can reach each other's shared memory. In a
// launch without clusters, each block is a cluster of its own.

#pragma once

#include "Machine/Block.h"

namespace raddle::sim {

/// A host thread keeps one of these and runs cluster after cluster in it.
class Cluster {
public:
  explicit Cluster(Launch &launch);
  void run(uint64_t clusterIndex);

  /// Gives `agent` its place in the clocks, if it has none yet.
  void enlist(Agent &agent, const Warp &warp, const Instruction &at);
  /// `barrier.cluster`
  void arrive(Warp &warp, const Instruction &at);
  void wait(Warp &warp, const Instruction &at);
  /// Notes an access to another block, which must be running.
  void visit(Block &owner, const Warp &warp, const Instruction &at,
             unsigned lane) const;
  /// Visits the blocks of a multicast's `mask`, and returns them.
  std::vector<Block *> receivers(uint32_t mask, const Warp &warp,
                                 const Instruction &at, unsigned lane);

  Launch &launch;
  uint64_t index = 0;
  /// By rank.
  std::deque<Block> blocks;
  /// Counts the changes to mbarriers, any of which may end a wait loop.
  uint64_t changes = 0;

private:
  void completeBarrierIfFull();
  [[noreturn]] void reportDeadlock() const;

  unsigned clockEntries = 0;
  uint32_t barrierPhase = 0;
  Knowledge arrived, completed;
};

} // namespace raddle::sim
