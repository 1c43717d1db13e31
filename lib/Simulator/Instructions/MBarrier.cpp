// `mbarrier`. The state that an arrival returns is the number of its phase.

#include "Instructions/Opcodes.h"
#include "Machine/Access.h"
#include "Machine/Cluster.h"

#include <cstring>

namespace raddle::sim {
namespace {

using enum Type;

constexpr unsigned objectBytes = sizeof(MBarrier::signature);

/// The bits of `modes.variant` in an arrival.
enum Arrival : uint8_t { Drops = 1, MustNotComplete = 2, AddsPending = 4 };

/// Calls `visit` with each block and address that the first input names, and
/// the lanes that name them.
template <typename Visit>
void forEachAddress(Request request, Visit visit) {
  while (request.next()) {
    unsigned first = firstLane(request.lanes);
    if (request.space != Space::Shared)
      request.warp.fault(
          "shared_out_of_bounds", request.instruction, first,
          concat("the mbarrier is in the ", nameOf(request.space), " space"),
          Status::IllegalAddress);
    if (request.flags & Event::Write)
      request.record();
    for (Mask rest = request.lanes; rest;) {
      uint64_t address = request.address(firstLane(rest));
      Mask same = 0;
      for (unsigned lane : LanesOf{rest})
        same |= Mask(request.address(lane) == address) << lane;
      visit(*request.owner, address & sharedAddressMask, same);
      rest &= ~same;
    }
  }
}

/// The same for mbarriers that must be valid.
template <typename Visit>
void forEachBarrier(Warp &warp, const Instruction &instruction, Mask lanes,
                    Visit visit) {
  forEachAddress(
      {warp, instruction, 0, lanes, objectBytes, Event::Read},
      [&](Block &owner, uint32_t address, Mask same) {
        visit(owner.mbarrierAt(address, warp, instruction, firstLane(same)),
              owner, same);
      });
}

int32_t readCount(Warp &warp, const Instruction &instruction, unsigned position,
                  unsigned lane, uint32_t least) {
  uint32_t count = (*warp.input(instruction, position))[lane];
  if (count < least || count > MBarrier::maxCount)
    warp.fault("invalid_operand", instruction, lane,
               concat("the count is ", count, ", but must be from ", least,
                      " to ", MBarrier::maxCount));
  return int32_t(count);
}

void initialize(Warp &warp, const Instruction &instruction, Mask lanes) {
  forEachAddress({warp, instruction, 0, lanes, objectBytes, Event::Write},
                 [&](Block &owner, uint32_t address, Mask same) {
                   unsigned lane = firstLane(same);
                   int32_t count = readCount(warp, instruction, 1, lane, 1);
                   MBarrier &mbarrier = owner.mbarriers[address];
                   if (!mbarrier.loads.empty())
                     warp.fault("invalid_mbarrier", instruction, lane,
                                "a bulk copy has yet to signal the mbarrier");
                   mbarrier = {.initialization =
                                   warp.event(instruction, lane, Event::Write),
                               .expected = count,
                               .pending = count,
                               .agent = mbarrier.agent};
                   std::memcpy(&owner.shared[address], &MBarrier::signature,
                               objectBytes);
                 });
}

void invalidate(Warp &warp, const Instruction &instruction, Mask lanes) {
  forEachAddress({warp, instruction, 0, lanes, objectBytes, Event::Read},
                 [&](Block &owner, uint32_t address, Mask same) {
                   owner.mbarrierAt(address, warp, instruction,
                                    firstLane(same));
                   std::fill_n(&owner.shared[address], objectBytes, poison);
                 });
}

/// The inputs are the address, the count and the bytes to expect.
void arriveAtMBarrier(Warp &warp, const Instruction &instruction, Mask lanes) {
  const Modes &modes = instruction.modes;
  ++warp.block.cluster.changes;
  forEachBarrier(
      warp, instruction, lanes,
      [&](MBarrier &mbarrier, Block &owner, Mask same) {
        mbarrier.landLoads();
        if (owner.launch.checks != Checks::Off)
          mbarrier.released.join(warp.order.release(same, modes).block);
        for (unsigned lane : LanesOf{same}) {
          int32_t count = readCount(warp, instruction, 1, lane, 1);
          uint32_t phase = mbarrier.phase;
          mbarrier.pending += modes.variant & AddsPending ? count : 0;
          if (count > mbarrier.pending)
            warp.fault("invalid_mbarrier", instruction, lane,
                       concat("an arrival counts ", count, ", but phase ",
                              phase, " lacks only ", mbarrier.pending,
                              " arrivals and ", mbarrier.pendingBytes,
                              " bytes"));
          mbarrier.pendingBytes += readCount(warp, instruction, 2, lane, 0);
          mbarrier.expected -= modes.variant & Drops ? count : 0;
          mbarrier.pending -= count;
          mbarrier.advanceIfComplete();
          if (modes.variant & MustNotComplete && mbarrier.phase != phase)
            warp.fault("invalid_mbarrier", instruction, lane,
                       "an arrival with .noComplete completes the phase");
          writeLane(warp.output(instruction, 0), lane, uint64_t(phase));
        }
      });
}

/// `expect_tx` and `complete_tx`
template <int Sign>
void addBytes(Warp &warp, const Instruction &instruction, Mask lanes) {
  ++warp.block.cluster.changes;
  forEachBarrier(
      warp, instruction, lanes, [&](MBarrier &mbarrier, Block &, Mask same) {
        mbarrier.landLoads();
        for (unsigned lane : LanesOf{same}) {
          mbarrier.pendingBytes +=
              int64_t(Sign) * readCount(warp, instruction, 1, lane, 0);
          mbarrier.advanceIfComplete();
        }
      });
}

/// Like the hardware, it tells phases apart only by their parity.
void test(Warp &warp, const Instruction &instruction, Mask lanes) {
  Mask odd = 0, passed = 0;
  for (unsigned lane : LanesOf{lanes})
    odd |= ((*warp.input(instruction, 1))[lane] & 1) << lane;
  forEachBarrier(warp, instruction, lanes,
                 [&](MBarrier &mbarrier, Block &owner, Mask same) {
                   auto satisfied = [&] {
                     return same & (mbarrier.phase % 2 ? ~odd : odd);
                   };
                   if (satisfied() != same)
                     mbarrier.landLoads();
                   passed |= satisfied();
                   if (satisfied() && owner.launch.checks != Checks::Off)
                     warp.order.observe(satisfied(), instruction.modes,
                                        {mbarrier.completed});
                 });
  broadcast(*warp.output(instruction, 0), 0, lanes);
  broadcast(*warp.output(instruction, 0), ~0U, passed);
  if (passed != lanes)
    warp.stall(instruction);
}

Slot useAddress(Decoder &d, unsigned position, bool mayBeRemote) {
  Space space = d.takeSpace();
  if ((space != Space::Generic && space != Space::Shared) ||
      (d.modes.remote && !mayBeRemote))
    d.unsupported();
  d.takeType({B64});
  d.modes.bytes = objectBytes;
  return d.address(position, space);
}

void decodeArrival(Decoder &d) {
  takeOrderAndScope(d, Order::Release);
  bool expects = d.take("expect_tx");
  if (expects)
    d.require(90, 80);
  d.modes.variant |= d.take("noComplete") ? MustNotComplete : 0;
  Slot address = useAddress(d, 1, true);
  if (d.modes.remote && d.operand(0).name != "_")
    d.fail("an arrival in .shared::cluster returns no state");
  Slot count = !expects && d.operandCount() > 2 ? d.use(2, U32) : d.literal(1);
  d.emit(arriveAtMBarrier, {d.def(0, B64)},
         {address, count, expects ? d.use(2, U32) : d.literal(0)});
}

void decodeTest(Decoder &d, bool suspends) {
  takeOrderAndScope(d, Order::Acquire);
  if (suspends)
    d.require(90, 78);
  if (suspends && d.operandCount() > 3)
    d.use(3, U32);
  Slot phase = d.use(2, d.take("parity") ? U32 : B64);
  d.emit(test, {d.def(0, Pred)}, {useAddress(d, 1, false), phase});
}

void decodeMBarrier(Decoder &d) {
  d.require(80, 70);
  if (std::optional<unsigned> drops = d.takeAny({"arrive", "arrive_drop"})) {
    d.modes.variant = *drops ? Drops : 0;
    decodeArrival(d);
  } else if (auto suspends = d.takeAny({"test_wait", "try_wait"})) {
    decodeTest(d, *suspends);
  } else if (auto completes = d.takeAny({"expect_tx", "complete_tx"})) {
    d.require(90, 80);
    takeOrderAndScope(d, Order::Relaxed);
    d.emit(*completes ? addBytes<-1> : addBytes<1>, {},
           {useAddress(d, 0, true), d.use(1, U32)});
  } else if (d.take("init")) {
    d.emit(initialize, {}, {useAddress(d, 0, false), d.use(1, U32)});
  } else if (d.take("inval")) {
    d.emit(invalidate, {}, {useAddress(d, 0, false)});
  } else {
    d.unsupported();
  }
}

} // namespace

void decodeCopyArrival(Decoder &d) {
  d.takeOne({"arrive"});
  d.modes.variant = d.take("noinc") ? 0 : AddsPending;
  d.modes.order = Order::Release;
  Handler handler = [](Warp &warp, const Instruction &instruction, Mask lanes) {
    completeAllCopies(warp, lanes);
    arriveAtMBarrier(warp, instruction, lanes);
  };
  d.emit(handler, {d.temporary(B64)},
         {useAddress(d, 0, false), d.literal(1), d.literal(0)});
}

void addMBarrierOpcodes(OpcodeTable &table) {
  table.general.emplace("mbarrier", decodeMBarrier);
}

} // namespace raddle::sim
