// A thread block: its warps, shared memory and barriers.

#ifndef RADDLE_SIMULATOR_MACHINE_BLOCK_H
#define RADDLE_SIMULATOR_MACHINE_BLOCK_H

#include "Machine/Launch.h"
#include "Machine/Warp.h"

namespace raddle::sim {

/// A host thread keeps one of these and runs block after block in it.
class Block {
public:
  static constexpr unsigned barrierCount = 16;

  struct Arrival {
    unsigned barrier;
    /// How many warps complete the barrier; 0 for all that have not exited.
    unsigned expected;
    bool waits;
    /// The lanes that vote true in a `bar.red`.
    Mask votes;
  };

  explicit Block(Launch &launch);
  void run(uint64_t blockIndex);

  void arrive(Warp &warp, const Instruction &at, const Arrival &arrival);
  /// `Launch::historyOf`, without its lock.
  AllocationHistory &historyOf(const Allocation &allocation);

  Launch &launch;
  uint64_t index = 0;
  /// Indexed by shared address.
  std::vector<std::byte> shared;
  Shadow shadow;
  ReleaseTable releases;
  Counters counters;

private:
  struct Barrier {
    unsigned expected = 0, arrived = 0;
    unsigned threads = 0, votes = 0;
    std::vector<Warp *> waiting;
    Knowledge knowledge;
  };

  void completeIfFull(Barrier &barrier);
  void retire(Warp &warp);
  [[noreturn]] void reportDeadlock() const;

  std::deque<Warp> warps;
  unsigned liveWarps = 0;
  std::array<Barrier, barrierCount> barriers;
  /// What the exited warps did; a barrier counts them as having arrived.
  Knowledge retired;
  std::unordered_map<const Allocation *, AllocationHistory *> histories;
};

} // namespace raddle::sim

#endif
