// A block's tensor memory, and each warp's work in it.

#pragma once

#include "Machine/Checks/Shadow.h"

namespace raddle::sim {

/// Whole columns of some lanes.
struct TensorArea {
  uint32_t lane, lanes, column, columns;

  /// An address has its lane in the upper half, and its column in the lower.
  static TensorArea at(uint32_t address, uint32_t lanes, uint32_t columns) {
    return {address >> 16, lanes, address & 0xffff, columns};
  }
};

class TensorMemory {
public:
  static constexpr uint32_t lanes = 128, columns = 512, leastColumns = 32;
  /// No instruction tells lanes apart within a group of this size.
  static constexpr uint32_t groupLanes = 16;

  void reset();
  /// The first of `count` columns, or nothing if they are not free.
  std::optional<uint32_t> allocate(uint32_t count);
  /// False unless all the columns were allocated.
  bool free(uint32_t column, uint32_t count);
  bool contains(TensorArea area) const;
  uint32_t allocatedColumns() const {
    return std::popcount(allocated) * leastColumns;
  }

  /// The words of all lanes.
  uint32_t *column(uint32_t number) { return &words[size_t(number) * lanes]; }
  Cell &cell(uint32_t lane, uint32_t number) {
    return cells[size_t(lane / groupLanes) * columns + number];
  }

  /// The most columns that the next allocation may take.
  uint32_t permitted = columns;

private:
  static uint32_t unitsOf(uint32_t column, uint32_t count);

  /// A bit for every `leastColumns`.
  uint32_t allocated = 0;
  std::vector<uint32_t> words;
  std::vector<Cell> cells;
};

/// What one warp has under way in tensor memory.
struct TensorWork {
  /// A thread's `tcgen05.mma` and `tcgen05.cp`. The time of `issued` counts
  /// them, and its entry follows that of `done`.
  struct Issuer {
    Agent done, issued;
  };
  /// By lane.
  std::map<unsigned, Issuer> issuers;
  /// Their times count the waits for `tcgen05.ld` and for `tcgen05.st`.
  Agent loads, stores;
  /// What the warp knew at its last `tcgen05.fence::after_thread_sync`.
  Clock fenced;
};

} // namespace raddle::sim
