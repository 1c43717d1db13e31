// Happens-before, as vector clocks.
//
// A warp has one time, which advances whenever its lanes publish their
// accesses. A clock says how far the accesses of each warp of one cluster are
// known. Other clusters are known through the release sequences that were
// acquired, so the size of a clock does not grow with the grid. Here a "block"
// is a whole cluster, whose threads and warps are numbered through.

#pragma once

#include "Machine/Kernel.h"

#include <deque>
#include <mutex>
#include <unordered_map>

namespace raddle::sim {

/// One thread's access to memory.
struct Event {
  enum Flags : uint16_t {
    Read = 1,
    Write = 2,
    /// Atomic, volatile or with a memory order.
    Strong = 4,
    BlockScope = 8,
    /// The write of an asynchronous copy that has not been waited for.
    Pending = 16,
    /// A read that the whole warp makes together.
    Collective = 32,
    /// One of several unordered writes of the same value.
    Repeated = 64,
    ReadOnlyCache = 128,
    /// By an `Agent`.
    Async = 256,
    /// The write of a `cp.async` that has been waited for.
    Copied = 512,
    /// By a `tcgen05.mma` or a `tcgen05.cp`, in tensor memory.
    TensorProduct = 1024,
    TensorCopy = 2048,
  };
  uint32_t block = 0, time = 0, pc = 0;
  uint16_t thread = 0;
  /// Zero if there was no access.
  uint16_t flags = 0;

  bool operator==(const Event &) const = default;
  unsigned warp() const { return thread / warpSize; }
};

/// A source of asynchronous accesses. It has an entry in the clocks, after
/// those of the warps, which the waits for its work advance.
struct Agent {
  /// Zero until it is needed.
  uint32_t entry = 0;
  uint32_t time = 0;
};

/// The known accesses of a warp: those of any lane before the time `all`, and
/// those of `lanes` before the time `some`.
struct Frontier {
  uint32_t all = 0, some = 0;
  Mask lanes = 0;
  /// The accesses before this time are behind a proxy fence.
  uint32_t proxied = 0;

  void join(const Frontier &other);
  bool covers(const Event &event) const {
    return event.time < all ||
           (event.time < some && hasLane(lanes, event.thread % warpSize));
  }
};

struct ReleaseSequence;

struct Clock {
  /// The first `length` releases of a sequence.
  struct Prefix {
    const ReleaseSequence *sequence;
    uint32_t length;
  };
  /// Missing entries know nothing.
  std::vector<Frontier> warps;
  std::vector<Prefix> acquired;
  /// A `griddepcontrol.wait` has happened.
  bool afterPrimary = false;

  bool empty() const {
    return warps.empty() && acquired.empty() && !afterPrimary;
  }
  /// Keeps only those accesses of this block that `other` knows too.
  void intersect(const Clock &other);
  void join(Agent agent);
  void join(const Clock &other);
  void join(Prefix prefix);
  bool covers(const Event &event) const {
    return event.warp() < warps.size() && warps[event.warp()].covers(event);
  }
};

/// A clock for the threads of this block, and one for those of other blocks.
struct ScopedClocks {
  Clock block, device;
  void join(const ScopedClocks &other);
};

/// The releases that a location has seen since it was last overwritten.
struct ReleaseSequence {
  struct Contribution {
    Clock withinBlock;
    /// What the block had released to the device, by position in the sequence.
    std::map<uint32_t, Clock> exported;
  };
  uint32_t length = 0;
  std::unordered_map<uint32_t, Contribution> blocks;
  /// The sequences that the releasing threads had acquired.
  Clock inherited;
};

/// The release sequences of the locations of one memory.
class ReleaseTable {
public:
  /// What a read of `address` by `block` would acquire.
  ScopedClocks read(uint64_t address, uint32_t block);
  /// A read-modify-write continues the sequence; a store starts a new one.
  void write(uint64_t address, uint32_t block, const ScopedClocks &released,
             bool continues);
  /// Whether `clock` knows an event of another block.
  bool covers(const Clock &clock, const Event &event);
  void clear();

private:
  std::mutex mutex;
  std::deque<ReleaseSequence> sequences;
  std::unordered_map<uint64_t, ReleaseSequence *> current;
};

/// What a barrier passes between the warps that meet at it.
struct Knowledge {
  Clock seen;
  /// What a relaxed write would release, thanks to an earlier fence.
  ScopedClocks fenced;
  /// What a fence would acquire, thanks to earlier relaxed reads.
  ScopedClocks observed;
  void join(const Knowledge &other);
};

/// What the lanes of one warp know.
class WarpOrder {
public:
  void reset(unsigned warp, unsigned warpCount, Mask lanes);
  uint32_t now() const { return time; }
  /// What every lane knows; it has an entry for each warp of the block.
  const Clock &common() const { return known.seen; }
  /// What `lane` knows beyond that, or null.
  const Clock *extra(unsigned lane) const {
    return hasLane(extraLanes, lane) ? &extraSeen : nullptr;
  }

  /// Whether `lane` knows an event of this warp from a sync of some lanes.
  bool syncedAfter(unsigned lane, const Event &event) const {
    return !laneTimes.empty() &&
           event.time < laneTimes[lane][event.thread % warpSize];
  }

  /// Adds all that the warp has done and knows to `barrier`.
  void arrive(Knowledge &barrier);
  void depart(const Knowledge &barrier) { known.join(barrier); }
  void syncLanes(Mask lanes, Mask live);
  void fence(Mask lanes, const Modes &modes);
  /// Takes in what a strong read found in a `ReleaseTable`.
  void observe(Mask lanes, const Modes &modes, const ScopedClocks &found);
  /// What a strong write puts into a `ReleaseTable`.
  ScopedClocks release(Mask lanes, const Modes &modes);
  void fenceProxy(Mask lanes);
  /// All that `lanes` have done and know.
  Clock snapshot(Mask lanes);
  void learn(Mask lanes, const Clock &clock);
  /// The lanes have waited for an agent's work up to its present time.
  void learn(Mask lanes, Agent agent);

private:
  void settle();
  void acquire(Mask lanes, const Modes &modes, const ScopedClocks &clocks);

  unsigned self = 0;
  Mask present = 0;
  uint32_t time = 0;
  Knowledge known;
  Clock extraSeen;
  Mask extraLanes = 0;
  /// For each lane, how far it knows each other one. Empty unless some lanes
  /// have met since the whole warp did.
  std::vector<Row> laneTimes;
};

} // namespace raddle::sim
