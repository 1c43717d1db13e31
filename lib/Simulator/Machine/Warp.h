// A warp: its registers, and the scheduling of its divergent lanes.

#pragma once

#include "Machine/TensorMemory.h"
#include "Machine/Transfer.h"
#include "Machine/Warpgroup.h"
#include "Support/Error.h"

#include <functional>

namespace raddle::sim {

class Block;

/// A `cp.async` that has been issued. Its bytes move when it is waited for.
struct PendingCopy {
  PendingCopy(Mask lanes, unsigned bytes) : lanes(lanes), bytes(bytes) {}

  Mask lanes;
  unsigned bytes;
  /// For each lane: its group, its shared address and how many bytes it reads.
  Row groups, destinations, sourceBytes;
  std::array<const std::byte *, warpSize> sources;
};

class Warp {
public:
  Warp(Block &block, unsigned index);
  void reset();

  /// Runs until the warp exits, blocks or has spun for a while.
  void run();
  /// Blocks the warp until `attempt` succeeds.
  void waitUntil(const Instruction &at, std::function<bool()> attempt);
  /// A test of an mbarrier has failed, so other warps should run.
  void stall(const Instruction &at) {
    stalledAt = &at;
    patience = 0;
  }

  const Row *input(const Instruction &instruction, unsigned position) const {
    return &rows[instruction.inputs[position]];
  }
  Row *output(const Instruction &instruction, unsigned position) {
    return &rows[instruction.outputs[position]];
  }
  unsigned thread(unsigned lane) const { return index * warpSize + lane; }

  /// An access by `lane`, now.
  Event event(const Instruction &at, unsigned lane, unsigned flags) const;
  /// The block, thread, PTX line and source line of an event.
  std::string describe(const Event &event) const;
  [[noreturn]] void fault(std::string_view kind, const Instruction &at,
                          unsigned lane, std::string_view details,
                          Status status = Status::LaunchFailed) const;

  Block &block;
  const Kernel &kernel;
  /// Within the block, and within the cluster.
  const unsigned index, clockEntry;
  /// The lanes that have not exited.
  Mask live = 0;
  /// The instruction that the whole warp waits in, or null.
  const Instruction *blockedAt = nullptr;
  /// What `waitUntil` is waiting for.
  std::function<bool()> retry;
  /// The test of an mbarrier that ended the last run, or null.
  const Instruction *stalledAt = nullptr;
  /// The tally of the last barrier.
  unsigned barrierThreads = 0, barrierVotes = 0;
  /// The warp has read something that another thread may be about to change.
  bool polled = false;
  /// Each lane's frame, one after the other.
  std::vector<std::byte> local;
  WarpOrder order;
  std::vector<PendingCopy> copies;
  Row committedGroups;
  /// By lane.
  std::map<unsigned, BulkStores> bulkStores;
  ProductQueue products;
  TensorWork tensorWork;
  /// How often it has arrived at the cluster's barrier, and waited there.
  uint32_t clusterArrivals = 0, clusterWaits = 0;
  /// For each thread, as `setmaxnreg` counts them.
  unsigned registers = 0;

private:
  /// Lanes that are at the same instruction.
  struct Path {
    uint32_t pc;
    Mask lanes;
    /// The lanes that it waits for.
    Mask awaited = 0;
    /// It has spun, and lets the other paths go first.
    bool yielded = false;
  };

  Mask guarded(const Instruction &instruction, Mask lanes) const {
    if (instruction.guard == noSlot)
      return lanes;
    Mask holds = trueLanes(rows[instruction.guard]);
    return lanes & (instruction.guardNegated ? ~holds : holds);
  }
  void execute(const Instruction &instruction, Mask lanes);
  void trackWrites(const Instruction &instruction, Mask lanes);

  void checkWatchdog(const Instruction &at, Mask lanes) const;
  void park(const Path &path);
  std::optional<Path> pickPath();
  void runPath(Path path);
  bool branch(Path &path, const Instruction &instruction, Mask taken);
  void branchIndexed(Path path, const Instruction &instruction, Mask taken);
  bool meet(Path &path, const Instruction &instruction, Mask active);
  bool meetAcrossPaths();
  [[noreturn]] void reportDivergence() const;

  std::vector<Row> rows;
  /// For each row, the lanes that have written it. Empty unless strict.
  std::vector<Mask> written;
  std::vector<Path> paths;
  int patience = 0;
  /// Whether instructions on tracked registers need a closer look.
  const bool tracking;
};

} // namespace raddle::sim
