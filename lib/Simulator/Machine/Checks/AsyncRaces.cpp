#include "Machine/Checks/AsyncRaces.h"

#include "Machine/Checks/Races.h"

namespace raddle::sim {

bool isProxyFenced(const Clock &known, const Event &event) {
  return event.time < known.warps[event.warp()].proxied;
}

AsyncAccess::AsyncAccess(Warp &warp, const Instruction &at, unsigned lane,
                         const Clock &known, Agent agent, uint32_t time,
                         unsigned flags)
    : warp(warp), at(at), lane(lane), known(known),
      event(warp.event(at, lane, flags | Event::Async)) {
  event.thread = agent.entry * warpSize;
  event.time = time;
}

void AsyncAccess::report(std::string_view kind, Place place,
                         std::string_view problem) const {
  warp.fault(kind, at, lane,
             concat(nameOfAccess(event.flags), " at ", nameOf(place.space),
                    " address ", hex(place.address), " ", problem));
}

void AsyncAccess::reportConflict(const Event &earlier, Place place) const {
  report(kindOfConflict(earlier, place.space), place,
         concat("is not ordered with the ", nameOfAccess(earlier.flags), " by ",
                warp.describe(earlier)));
}

inline bool AsyncAccess::follows(const Event &earlier, Space space) const {
  if (space == Space::Global && earlier.block != event.block)
    return warp.block.launch.releases.covers(known, earlier);
  return known.covers(earlier) || (earlier.flags & Event::Collective &&
                                   earlier.warp() == warp.clockEntry);
}

inline void AsyncAccess::update(Cell &cell, Place place) const {
  const Event &write = cell.write;
  if (write.flags &&
      (write.flags & Event::Pending || !follows(write, place.space)))
    reportConflict(write, place);
  auto &[first, second] = cell.reads;
  if (event.flags & Event::Write) {
    for (const Event &read : cell.reads)
      if (read.flags && !follows(read, place.space))
        reportConflict(read, place);
    cell = {event};
    return;
  }
  bool replacesFirst =
      !first.flags || (first.block == event.block &&
                       (first.thread == event.thread || known.covers(first)));
  (replacesFirst ? first : second) = event;
}

void AsyncAccess::checkShared(Block &owner, uint32_t address,
                              unsigned bytes) const {
  Place place = {Space::Shared, address};
  bool reads = event.flags & Event::Read;
  for (Cell &cell :
       owner.shadow[address / ShadowPage::bytes].cellsOf(address, bytes)) {
    const Event write = cell.write;
    if (!write.flags && reads)
      report("uninitialized_shared_read", place, "finds bytes never written");
    update(cell, place);
    if (!write.flags || write.flags & Event::Async ||
        isProxyFenced(known, write))
      continue;
    if (owner.launch.checks == Checks::Strict ||
        (reads && !(write.flags & Event::Copied)))
      report("missing_proxy_fence", place,
             concat("has no fence.proxy.async between it and the write by ",
                    warp.describe(write)));
  }
}

void AsyncAccess::readMatrix(Block &owner, std::span<const uint32_t> pieces,
                             unsigned bytes) const {
  auto [low, high] = std::ranges::minmax(pieces);
  owner.checkBounds(warp, at, lane, low, high - low + pieceBytes);
  if (owner.launch.checks != Checks::Off)
    for (uint32_t address : pieces)
      checkShared(owner, address, bytes);
  owner.counters.sharedWavefronts += pieces.size() / 8;
  owner.counters.sharedWavefrontsIdeal += pieces.size() / 8;
}

void AsyncAccess::checkGlobal(Allocation &allocation, uint64_t offset,
                              unsigned bytes) const {
  Place place = {Space::Global, allocation.address + offset};
  bool writes = event.flags & Event::Write;
  if (!known.afterPrimary)
    checkAgainstPrimary(warp, at, lane, allocation, offset, bytes, writes);
  uint64_t position = allocation.address % maxAccessBytes + offset;
  ShadowPage &page =
      warp.block.historyOf(allocation).shadow[position / ShadowPage::bytes];
  PageLock lock;
  lock.moveTo(page);
  for (Cell &cell : page.cellsOf(position, bytes))
    update(cell, place);
  if (!allocation.written)
    return;
  if (writes)
    allocation.written->insert(offset, bytes);
  else if (!allocation.written->contains(offset, bytes))
    report("uninitialized_global_read", place, "finds bytes never written");
}

} // namespace raddle::sim
