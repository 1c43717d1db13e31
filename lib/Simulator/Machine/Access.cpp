#include "Machine/Access.h"

#include "Machine/Checks/Races.h"
#include "Machine/Cluster.h"

namespace raddle::sim {
namespace {

SIM_INLINE void computeAddresses(Request &request, const Row *base) {
  AddressMode mode = request.mode;
  // Addresses in a window have 32 bits, whatever register holds them.
  bool wide = mode.wide && mode.space <= Space::Global;
  for (unsigned lane = 0; lane < warpSize; ++lane)
    request.addresses[lane] =
        wide ? readLane<uint64_t>(base, lane) + int64_t(mode.offset)
             : uint32_t(base[0][lane] + mode.offset);
  request.sizes.fill(request.alignment);
}

/// The lanes whose accesses are aligned and within `bytes` of `begin`.
SIM_INLINE Mask placeLanes(Request &request, uint64_t begin, uint64_t bytes) {
  uint64_t low = request.alignment - 1;
  Row fits;
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    uint64_t address = request.addresses[lane], offset = address - begin;
    request.offsets[lane] = offset;
    fits[lane] = -uint32_t((offset < bytes) & !(address & low) &
                           (offset + request.sizes[lane] <= bytes));
  }
  return trueLanes(fits);
}

/// Sets the request's region to the one for `address`, and returns its size.
uint64_t findRegion(Request &request, uint64_t address) {
  Block &block = request.warp.block;
  const Launch &launch = block.launch;
  const Kernel &kernel = launch.kernel;
  request.start = 0;
  switch (request.space) {
  case Space::Shared: {
    request.owner = &block;
    if (uint64_t tag = address >> sharedAddressBits) [[unlikely]] {
      bool reaches = request.instruction.modes.remote ||
                     request.mode.space == Space::Generic;
      uint64_t rank = tag - firstTag;
      if (rank >= block.cluster.blocks.size() ||
          (!reaches && rank != block.rank))
        return 0;
      request.owner = &block.cluster.blocks[rank];
      request.start = tag << sharedAddressBits;
    }
    auto [start, bytes] = block.sharedRegion(address & sharedAddressMask);
    request.start += start;
    request.base = request.owner->shared.data() + start;
    return bytes;
  }
  case Space::Local:
    request.base = request.warp.local.data();
    return kernel.localBytes;
  case Space::Const:
    request.base = kernel.constants.data();
    return kernel.constants.size();
  case Space::Param:
    request.base = launch.parameters.data();
    return launch.parameters.size();
  default:
    Allocation *found = request.allocation = launch.memory.find(address);
    if (!found || (!found->isHost() && found->chip != &launch.chip))
      return 0;
    request.start = found->address;
    request.base = found->host;
    return found->bytes;
  }
}

[[noreturn]] void reportBadAddress(const Request &request, unsigned lane,
                                   uint64_t address, uint64_t regionBytes) {
  const Warp &warp = request.warp;
  std::string_view space = nameOf(request.space);
  std::string access = concat(request.flags & Event::Write ? "write" : "read",
                              " of ", request.sizes[lane], " bytes at ", space,
                              " address ", hex(address));
  if (address % request.alignment)
    warp.fault("misaligned_access", request.instruction, lane,
               concat(access, " is not aligned to ", request.alignment),
               Status::MisalignedAddress);

  uint64_t start = request.start;
  if (request.space == Space::Global) {
    const Allocation *nearest = warp.block.launch.memory.nearest(address);
    start = nearest ? nearest->address : 0;
    regionBytes = nearest ? nearest->bytes : 0;
    if (request.allocation && request.start != request.allocation->address)
      access += ", which belongs to another device,";
  }
  warp.fault(concat(space, "_out_of_bounds"), request.instruction, lane,
             concat(access, " is at offset ", int64_t(address - start),
                    " of the nearest allocation, which has ", regionBytes,
                    " bytes"),
             Status::IllegalAddress);
}

} // namespace

Request::Request(Warp &warp, const Instruction &instruction, unsigned position,
                 Mask lanes, unsigned bytes, unsigned flags)
    : warp(warp), instruction(instruction),
      mode(instruction.addresses[position]), alignment(bytes), flags(flags),
      remaining(lanes) {
  static const auto compute = vectorized<computeAddresses>();
  compute(*this, warp.input(instruction, position));
}

bool Request::next() {
  if (!remaining)
    return false;
  unsigned first = firstLane(remaining);
  bool generic = mode.space == Space::Generic;
  space = generic ? spaceOf(addresses[first]) : mode.space;
  uint64_t window = generic ? windowOf(space) : 0;
  uint64_t regionBytes = findRegion(*this, addresses[first] - window);

  static const auto place = vectorized<placeLanes>();
  lanes = remaining & place(*this, window + start, regionBytes);
  if (!hasLane(lanes, first))
    reportBadAddress(*this, first, addresses[first] - window, regionBytes);
  if (flags & Event::Write &&
      (space >= Space::Const ||
       (space == Space::Global && allocation->readOnly)))
    warp.fault("read_only_write", instruction, first,
               concat("write to read-only ", nameOf(space), " address ",
                      hex(address(first))),
               Status::IllegalAddress);
  if (space == Space::Local)
    for (unsigned lane = 0; lane < warpSize; ++lane)
      offsets[lane] += lane * regionBytes;
  if (space == Space::Shared && owner != &warp.block)
    warp.block.cluster.visit(*owner, warp, instruction, first);
  remaining &= ~lanes;
  return true;
}

void Request::record(const LaneBytes *stored) const {
  Block &block = warp.block;
  const Launch &launch = block.launch;
  if (space == Space::Shared) {
    if (launch.profilePath)
      block.counters.countShared(*this);
    if (launch.checks != Checks::Off)
      checkAccesses(*this, stored);
  } else if (space == Space::Global) {
    if (launch.profilePath) {
      block.counters.countGlobal(*this);
      ByteSet &touched = block.historyOf(*allocation).touched;
      for (unsigned lane : LanesOf{lanes})
        touched.insert(offsets[lane], sizes[lane]);
    }
    if (launch.checks == Checks::Strict)
      checkAccesses(*this, stored);
  }
}

std::unique_lock<std::mutex> Request::lockIfStrong() const {
  if (space == Space::Global && flags & Event::Strong)
    return std::unique_lock(warp.block.launch.atomicsMutex);
  return {};
}

} // namespace raddle::sim
