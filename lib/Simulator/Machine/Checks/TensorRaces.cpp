#include "Machine/Checks/TensorRaces.h"

#include "Machine/Cluster.h"

namespace raddle::sim {

TensorAccess::TensorAccess(Warp &warp, const Instruction &at, unsigned lane,
                           Kind kind)
    : warp(warp), at(at), lane(lane), kind(kind),
      strict(warp.block.launch.checks == Checks::Strict) {
  Cluster &cluster = warp.block.cluster;
  TensorWork &work = warp.tensorWork;
  if (cluster.launch.checks == Checks::Off)
    return;
  if (kind != Product && kind != Copy) {
    Agent &own = kind == Load ? work.loads : work.stores;
    cluster.enlist(own, warp, at);
    agent = own;
    known = warp.order.snapshot(allLanes);
    return;
  }
  auto &[done, issued] = work.issuers[lane];
  cluster.enlist(done, warp, at);
  cluster.enlist(issued, warp, at);
  agent = {done.entry, issued.time++};
  known = warp.order.snapshot(1U << lane);
  if (!strict)
    warp.order.learn(1U << lane, issued);
}

bool TensorAccess::follows(const Event &earlier, const Clock &clock) const {
  if (clock.covers(earlier))
    return true;
  for (Agent own : {warp.tensorWork.loads, warp.tensorWork.stores})
    if (earlier.warp() == own.entry)
      return earlier.time < own.time;
  // The tensor core takes its work in the order of issue.
  bool afterProduct = earlier.flags & Event::TensorProduct;
  if (!(earlier.flags & (Event::TensorProduct | Event::TensorCopy)) ||
      (kind != Product && (kind != Copy || (strict && afterProduct))))
    return false;
  Event issue = earlier;
  issue.thread += warpSize;
  return earlier.warp() == agent.entry || clock.covers(issue);
}

void TensorAccess::requireOrder(const Event &earlier, TensorArea place,
                                bool writes) const {
  bool needsFence = strict && kind != Release;
  if (!earlier.flags ||
      follows(earlier, needsFence ? warp.tensorWork.fenced : known))
    return;
  bool lacksFence = follows(earlier, known);
  warp.fault(lacksFence ? "missing_tcgen05_fence" : "tensor_memory_race", at,
             lane,
             concat(kind == Release ? "release"
                    : writes        ? "write"
                                    : "read",
                    " of column ", place.column, " from lane ", place.lane,
                    " of tensor memory ",
                    lacksFence ? "has no tcgen05.fence::after_thread_sync "
                                 "between it and the "
                               : "is not ordered with the ",
                    earlier.flags & Event::Write ? "write" : "read", " by ",
                    warp.describe(earlier)));
}

void TensorAccess::check(Block &owner, TensorArea area, bool writes) const {
  TensorMemory &memory = owner.tensorMemory;
  if (&owner != &warp.block)
    owner.cluster.visit(owner, warp, at, lane);
  uint32_t own = warp.index % Warpgroup::warps * warpSize;
  bool strays = (kind == Load || kind == Store) &&
                (area.lane < own || area.lane + area.lanes > own + warpSize);
  if (strays || !memory.contains(area))
    warp.fault("tensor_memory_out_of_bounds", at, lane,
               concat("access to ", area.columns, " columns from ", area.column,
                      ", in ", area.lanes, " lanes from ", area.lane,
                      strays ? concat(", leaves the warp's lanes from ", own)
                             : ", leaves the allocated tensor memory"),
               Status::IllegalAddress);
  if (area.lane % area.lanes)
    refuse(concat("an access to ", area.lanes,
                  " lanes of tensor memory cannot start at lane ", area.lane));
  if (owner.launch.checks == Checks::Off)
    return;

  Event event =
      warp.event(at, lane,
                 Event::Async | (writes ? Event::Write : Event::Read) |
                     (kind == Product ? Event::TensorProduct : 0) |
                     (kind == Copy ? Event::TensorCopy : 0));
  event.thread = agent.entry * warpSize;
  event.time = agent.time;
  for (uint32_t top = area.lane; top < area.lane + area.lanes;
       top += TensorMemory::groupLanes) {
    // Neighbouring columns mostly have the same history.
    Cell before, after;
    for (uint32_t i = 0; i < area.columns; ++i) {
      Cell &cell = memory.cell(top, area.column + i);
      if (i == 0 || cell != before) {
        before = after = cell;
        TensorArea place = {top, 0, area.column + i, 0};
        requireOrder(cell.write, place, writes);
        auto &[first, second] = after.reads;
        if (writes) {
          requireOrder(first, place, writes);
          requireOrder(second, place, writes);
          after = {event};
        } else {
          bool replacesFirst = !first.flags || first.thread == event.thread ||
                               known.covers(first);
          (replacesFirst ? first : second) = event;
        }
      }
      cell = after;
    }
  }
}

void TensorAccess::readShared(Block &owner, std::span<const uint32_t> pieces,
                              unsigned bytes) const {
  AsyncAccess(warp, at, lane, known, agent, agent.time, Event::Read)
      .readMatrix(owner, pieces, bytes);
}

} // namespace raddle::sim
