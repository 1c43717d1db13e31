// Bulk copies in flight, and the mbarriers and groups that complete them.

#pragma once

#include "Machine/Checks/Ordering.h"
#include "Support/TensorMap.h"

namespace raddle::sim {

/// A bulk copy, cut into pieces of shared memory.
struct Transfer {
  struct Piece {
    /// The other end of the copy, which has only the first `bytes`.
    std::byte *far;
    uint32_t address, bytes;
  };
  /// The shared memory that the pieces lie in.
  std::byte *shared = nullptr;
  std::vector<Piece> pieces;
  /// The bytes of each piece that count.
  uint32_t payload = pieceBytes;
  /// What a load puts in the rest of a piece.
  std::byte fill = {};
  /// What an `st.async` puts at its one piece's address, instead of a piece.
  std::vector<std::byte> words;
  /// Whether a load rounds each word.
  bool roundsToTf32 = false;
  /// The bulk group of a store.
  uint32_t group = 0;

  size_t bytes() const {
    return words.empty() ? pieces.size() * payload : words.size();
  }
  void load() const;
  void store() const;
};

struct MBarrier {
  /// What a valid mbarrier holds in shared memory.
  static constexpr uint64_t signature = 0x7265697272616240;
  static constexpr int32_t maxCount = (1 << 20) - 1;

  /// Ends the phase if it lacks nothing.
  void advanceIfComplete();
  /// Lands as many loads as the phase needs, once it lacks nothing else.
  void landLoads();

  Event initialization;
  /// A `fence.mbarrier_init` has followed the initialization.
  bool fenced = false;
  int32_t expected = 0, pending = 0;
  int64_t pendingBytes = 0;
  uint32_t phase = 0;
  /// What has been released so far, and what had been when a phase last ended.
  Clock released, completed;

  std::deque<Transfer> loads;
  /// The agent's time counts the loads that have landed.
  Agent agent;
};

/// The bulk stores of one thread. The agents' times count groups.
struct BulkStores {
  std::deque<Transfer> stores;
  uint32_t committed = 0;
  Agent reader, writer;
};

} // namespace raddle::sim
