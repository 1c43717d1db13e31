// A thread block: its warps, shared memory and barriers.

#pragma once

#include "Machine/Launch.h"
#include "Machine/Warp.h"

namespace raddle::sim {

class Cluster;

/// A shared address has a *tag* above this many bits: the rank of its block,
/// plus `firstTag`. Zero there means the block of the thread that uses it. As
/// on hardware, the lowest bit of the tag tells the blocks of a pair apart.
constexpr unsigned sharedAddressBits = 24, firstTag = 2;
constexpr uint32_t sharedAddressMask = (1U << sharedAddressBits) - 1;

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

  /// The last access by a warp of another block.
  struct Visit {
    Event event;
    uint32_t clusterArrivals;
  };

  Block(Cluster &cluster, unsigned rank);
  void reset();
  /// Gives each warp a turn. Returns whether any did more than wait.
  bool runWarps();
  /// The state of the barriers and mbarriers that are incomplete.
  std::string describeWaits() const;

  /// The start and size of the static or dynamic array nearest to `address`.
  std::pair<uint32_t, uint32_t> sharedRegion(uint32_t address) const;
  /// Faults unless the bytes are within one of those arrays.
  void checkBounds(const Warp &warp, const Instruction &at, unsigned lane,
                   uint32_t address, uint32_t bytes) const;
  /// The valid mbarrier at `address`, for use by a thread.
  MBarrier &mbarrierAt(uint32_t address, Warp &warp, const Instruction &at,
                       unsigned lane);

  void arrive(Warp &warp, const Instruction &at, const Arrival &arrival);
  /// `Launch::historyOf`, without its lock.
  AllocationHistory &historyOf(const Allocation &allocation);

  Launch &launch;
  Cluster &cluster;
  const unsigned rank;
  uint64_t index = 0;
  std::deque<Warp> warps;
  unsigned liveWarps = 0;
  std::vector<Warpgroup> warpgroups;
  /// By shared address.
  std::map<uint32_t, MBarrier> mbarriers;
  /// By the visitor's entry in the clocks.
  std::map<unsigned, Visit> visits;
  /// The registers that warps have given up, for each of their threads.
  unsigned spareRegisters = 0;
  /// Indexed by shared address.
  std::vector<std::byte> shared;
  Shadow shadow;
  TensorMemory tensorMemory;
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
  void finish(const Warp &last);

  std::array<Barrier, barrierCount> barriers;
  /// What the exited warps did; a barrier counts them as having arrived.
  Knowledge retired;
  std::unordered_map<const Allocation *, AllocationHistory *> histories;
};

} // namespace raddle::sim
