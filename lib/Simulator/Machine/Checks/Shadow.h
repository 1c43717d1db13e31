// The last accesses to each part of a memory.

#pragma once

#include "Machine/Checks/Ordering.h"

#include <atomic>
#include <thread>

namespace raddle::sim {

/// The last write, and two of the reads since: the first that is still
/// unordered, and one from a thread as far from that as possible.
struct Cell {
  Event write;
  std::array<Event, 2> reads;

  bool operator==(const Cell &) const = default;
};

/// The cells of a page are as wide as the narrowest access to it, so vector
/// accesses cost one check each and byte accesses are still told apart.
class ShadowPage {
public:
  static constexpr unsigned bytes = 512;

  /// The cells of an access, which must not leave the page.
  std::span<Cell> cellsOf(uint64_t position, unsigned size) {
    unsigned offset = position % bytes;
    if (byWarp) [[unlikely]]
      splitByLane();
    if ((offset | size) & ((1U << shift) - 1)) [[unlikely]]
      refine(std::countr_zero(offset | size));
    return {cells.data() + (offset >> shift), size >> shift};
  }

  /// One cell for all 32 lanes of an aligned, contiguous access of `size` bytes
  /// in total. Its events are those of lane 0. Null if the page has seen
  /// another kind of access.
  Cell *cellOfWarp(uint64_t position, unsigned size) {
    if (cells.empty()) {
      refine(std::countr_zero(size));
      byWarp = true;
    }
    return byWarp && size == cellBytes() ? &cells[position % bytes >> shift]
                                         : nullptr;
  }

  unsigned cellBytes() const { return 1U << shift; }

  void clear() {
    cells.clear();
    shift = untouched;
    byWarp = false;
  }

  /// Held while a page of global memory is checked.
  std::atomic_flag busy;

private:
  static constexpr unsigned untouched = std::countr_zero(bytes);

  void refine(unsigned finer) {
    bool fresh = cells.empty();
    cells.resize(bytes >> finer);
    for (size_t i = cells.size(); !fresh && i-- > 0;)
      cells[i] = cells[i >> (shift - finer)];
    shift = finer;
  }

  void splitByLane() {
    refine(shift - std::countr_zero(warpSize));
    for (size_t i = 0; i < cells.size(); ++i)
      for (Event *event :
           {&cells[i].write, &cells[i].reads[0], &cells[i].reads[1]})
        event->thread += i % warpSize;
    byWarp = false;
  }

  bool byWarp = false;
  unsigned shift = untouched;
  std::vector<Cell> cells;
};

using Shadow = std::vector<ShadowPage>;

/// Holds one page of global memory at a time.
class PageLock {
public:
  ~PageLock() { release(); }
  void moveTo(ShadowPage &page) {
    if (held == &page)
      return;
    release();
    while (page.busy.test_and_set(std::memory_order_acquire))
      std::this_thread::yield();
    held = &page;
  }

private:
  void release() {
    if (held)
      held->busy.clear(std::memory_order_release);
  }
  ShadowPage *held = nullptr;
};

} // namespace raddle::sim
