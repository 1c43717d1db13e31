#include "Decode/Draft.h"

#include "Machine/Warpgroup.h"

#include <queue>
#include <utility>

namespace raddle::sim {
namespace {

/// The first and last step at which a register is live.
struct Interval {
  uint32_t first = ~0U, last = 0;
  void include(uint32_t pc) {
    first = std::min(first, pc);
    last = std::max(last, pc);
  }
};

struct Liveness {
  std::vector<Interval> intervals;
  std::vector<bool> liveAtEntry;
};

Liveness analyzeLiveness(const Draft &draft,
                         const std::vector<BasicBlock> &blocks) {
  size_t count = draft.registers.size();
  Liveness result = {std::vector<Interval>(count), std::vector<bool>(count)};
  // By register: the blocks that overwrite it, and those that read it first.
  std::vector<std::vector<uint32_t>> writers(count), readers(count);
  auto endsWith = [](const std::vector<uint32_t> &list, uint32_t id) {
    return !list.empty() && list.back() == id;
  };
  for (uint32_t id = 0; id < blocks.size(); ++id) {
    for (uint32_t pc = blocks[id].begin; pc < blocks[id].end; ++pc) {
      const Step &step = draft.steps[pc];
      auto read = [&](Slot reg) {
        result.intervals[reg].include(pc);
        if (!draft.registers[reg].preset && !endsWith(writers[reg], id) &&
            !endsWith(readers[reg], id))
          readers[reg].push_back(id);
      };
      std::ranges::for_each(step.inputs, read);
      bool guarded = step.instruction.guard != noSlot;
      if (guarded)
        read(step.instruction.guard);
      for (Slot reg : step.outputs) {
        result.intervals[reg].include(pc);
        if (!guarded && !endsWith(writers[reg], id))
          writers[reg].push_back(id);
      }
    }
  }

  std::vector<Slot> overwrites(blocks.size(), noSlot), reached = overwrites;
  for (Slot reg = 0; reg < count; ++reg) {
    for (uint32_t id : writers[reg])
      overwrites[id] = reg;
    for (std::vector<uint32_t> &work = readers[reg]; !work.empty();) {
      uint32_t id = work.back();
      work.pop_back();
      if (std::exchange(reached[id], reg) == reg)
        continue;
      result.intervals[reg].include(blocks[id].begin);
      for (uint32_t predecessor : blocks[id].predecessors) {
        result.intervals[reg].include(blocks[predecessor].end - 1);
        if (overwrites[predecessor] != reg)
          work.push_back(predecessor);
      }
    }
    result.liveAtEntry[reg] = reached[0] == reg;
  }
  return result;
}

/// Extends `tracked` to whatever a tracked register is copied into.
void trackCopies(Draft &draft, std::vector<bool> &tracked) {
  auto isTracked = [&](Slot reg) { return bool(tracked[reg]); };
  for (bool changed = true; std::exchange(changed, false);) {
    for (Step &step : draft.steps) {
      bool readsTracked = std::ranges::any_of(step.inputs, isTracked);
      if (readsTracked && (step.instruction.reads == Reads::Copy ||
                           step.instruction.reads == Reads::Select)) {
        changed |= !std::ranges::all_of(step.outputs, isTracked);
        for (Slot reg : step.outputs)
          tracked[reg] = true;
      }
      step.instruction.tracked =
          readsTracked || std::ranges::any_of(step.outputs, isTracked);
    }
  }
}

} // namespace

std::vector<Slot> assignRows(Draft &draft,
                             const std::vector<BasicBlock> &blocks,
                             Kernel &kernel) {
  Liveness liveness = analyzeLiveness(draft, blocks);
  const std::vector<Interval> &intervals = liveness.intervals;
  std::vector<bool> tracked = std::move(liveness.liveAtEntry);
  // The registers of a `wgmma` stay in use after it, so they share no rows.
  for (const Step &step : draft.steps) {
    if (step.instruction.reads != Reads::Accumulate)
      continue;
    kernel.hasWarpgroupProducts = true;
    for (Slot reg : std::span(step.inputs).subspan(FirstOfA))
      if (!draft.registers[reg].preset && !draft.registers[reg].wide)
        tracked[reg] = true;
  }
  trackCopies(draft, tracked);

  std::vector<Slot> rows(draft.registers.size()), sharing;
  auto addRows = [&](Slot reg) {
    rows[reg] = kernel.rows;
    kernel.rows += 1 + draft.registers[reg].wide;
  };
  for (Slot reg = 0; reg < rows.size(); ++reg) {
    if (draft.registers[reg].preset || tracked[reg])
      addRows(reg);
    else
      sharing.push_back(reg);
    for (Slot row = rows[reg]; tracked[reg] && row < kernel.rows; ++row)
      kernel.trackedRows[row] = draft.registers[reg].name;
  }

  std::ranges::sort(sharing, {},
                    [&](Slot reg) { return intervals[reg].first; });
  using Expiry = std::pair<uint32_t, Slot>;
  std::priority_queue<Expiry, std::vector<Expiry>, std::greater<>> active;
  std::array<std::vector<Slot>, 2> freeByWidth;
  for (Slot reg : sharing) {
    for (; !active.empty() && active.top().first < intervals[reg].first;
         active.pop()) {
      Slot dead = active.top().second;
      freeByWidth[draft.registers[dead].wide].push_back(rows[dead]);
    }
    std::vector<Slot> &free = freeByWidth[draft.registers[reg].wide];
    if (free.empty()) {
      addRows(reg);
    } else {
      rows[reg] = free.back();
      free.pop_back();
    }
    active.emplace(intervals[reg].last, reg);
  }
  return rows;
}

} // namespace raddle::sim
