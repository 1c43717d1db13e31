// The `tcgen05` instructions that allocate tensor memory, and those that order
// the accesses to it.

#include "Instructions/Tcgen05.h"
#include "Machine/Access.h"
#include "Machine/Cluster.h"

#include <cstring>

namespace raddle::sim {

using enum Type;

void takeBlockGroup(Decoder &d) {
  d.modes.count = 1 + d.takeOne({"cta_group::1", "cta_group::2"});
}

Slot useTensorAddress(Decoder &d, unsigned position) {
  const syntax::Operand &brackets = d.operand(position);
  if (brackets.kind != syntax::Operand::Address ||
      brackets.elements.size() != 1)
    d.fail(concat("operand ", position + 1, " must be an address"));
  syntax::Operand base = brackets.elements[0];
  if (base.kind != syntax::Operand::Name || !base.value)
    return d.use(base, B32);
  Slot offset = d.literal(uint32_t(std::exchange(base.value, 0)));
  Slot sum = d.temporary(B32);
  d.emit(fastLanewise([](uint32_t a, uint32_t b) { return a + b; }), {sum},
         {d.use(base, B32), offset});
  return sum;
}

std::vector<Block *> blockGroupOf(Warp &warp, const Instruction &at,
                                  unsigned lane) {
  if (at.modes.count == 1)
    return {&warp.block};
  std::deque<Block> &blocks = warp.block.cluster.blocks;
  if (blocks.size() % 2)
    warp.fault("invalid_operand", at, lane,
               concat("a pair needs a cluster of an even number of blocks, but "
                      "this one has ",
                      blocks.size()));
  return {&blocks[warp.block.rank & ~1U], &blocks[warp.block.rank | 1]};
}

SharedMatrix readMatrixDescriptor(Warp &warp, const Instruction &at,
                                  unsigned position, unsigned lane) {
  auto descriptor = readLane<uint64_t>(warp.input(at, position), lane);
  unsigned mode = descriptor >> 61;
  unsigned span = std::array{16U, 128U, 128U, 0U, 64U, 0U, 32U, 0U}[mode];
  if (!span || (descriptor >> 46 & 7) != 1 || descriptor >> 52 & 0x1ff)
    warp.fault("invalid_operand", at, lane,
               concat(hex(descriptor), " is no shared-memory descriptor"));
  if (descriptor >> 49 & 7 &&
      (mode || warp.block.launch.checks == Checks::Strict))
    warp.fault("invalid_operand", at, lane,
               mode
                   ? "the simulator does not support a descriptor's base offset"
                   : "a descriptor without a swizzle has a base offset");
  return {descriptor, span, mode == 1 ? 2 * pieceBytes : pieceBytes};
}

void completeMoves(Warp &warp, Agent &agent) {
  ++agent.time;
  // Under `strict`, other warps learn of it only through a fence.
  if (warp.block.launch.checks == Checks::On)
    warp.order.learn(allLanes, agent);
}

namespace {

uint32_t readColumns(Warp &warp, const Instruction &at) {
  blockGroupOf(warp, at, 0);
  uint32_t count = (*warp.input(at, 1))[0];
  if (!std::has_single_bit(count) || count < TensorMemory::leastColumns ||
      count > TensorMemory::columns)
    warp.fault("invalid_operand", at, 0,
               concat("the number of columns is ", count,
                      ", but must be a power of two from 32 to 512"));
  return count;
}

void allocate(Warp &warp, const Instruction &at, Mask) {
  TensorMemory &memory = warp.block.tensorMemory;
  uint32_t count = readColumns(warp, at);
  if (count > memory.permitted)
    warp.fault("invalid_operand", at, 0,
               memory.permitted
                   ? "the allocation is larger than an earlier one"
                   : "the block has given up its permit to allocate");
  memory.permitted = count;
  warp.waitUntil(at, [&warp, &at, &memory, count] {
    std::optional<uint32_t> column = memory.allocate(count);
    if (!column)
      return false;
    Request slot(warp, at, 0, 1, sizeof(*column),
                 Event::Write | Event::Collective);
    slot.next();
    slot.record();
    std::memcpy(slot.host(0), &*column, sizeof(*column));
    return true;
  });
}

void deallocate(Warp &warp, const Instruction &at, Mask) {
  auto area = TensorArea::at((*warp.input(at, 0))[0], TensorMemory::lanes,
                             readColumns(warp, at));
  TensorAccess(warp, at, 0, TensorAccess::Release).write(warp.block, area);
  if (!warp.block.tensorMemory.free(area.column, area.columns))
    warp.fault("invalid_operand", at, 0,
               concat("no allocation starts at column ", area.column));
}

void relinquish(Warp &warp, const Instruction &, Mask) {
  warp.block.tensorMemory.permitted = 0;
}

void decodeAllocation(Decoder &d, bool allocates) {
  takeBlockGroup(d);
  Space space = allocates ? d.takeSpace() : Space::Generic;
  d.takeType({B32});
  d.modes.bytes = sizeof(uint32_t);
  emitForWholeWarp(
      d, allocates ? allocate : deallocate, {},
      {allocates ? d.address(0, space) : d.use(0, B32), d.use(1, B32)},
      Flow::MeetAligned);
}

/// The inputs are the mbarrier, and the mask of the blocks that it stands for
/// if `modes.variant` is set.
void commit(Warp &warp, const Instruction &at, Mask lanes) {
  Cluster &cluster = warp.block.cluster;
  ++cluster.changes;
  for (unsigned lane : LanesOf{lanes}) {
    blockGroupOf(warp, at, lane);
    Request signal(warp, at, 0, 1U << lane, sizeof(uint64_t), Event::Read);
    signal.next();
    if (signal.space != Space::Shared)
      warp.fault("invalid_operand", at, lane,
                 "the mbarrier is not in shared memory");
    uint32_t ranks = at.modes.variant ? uint16_t((*warp.input(at, 1))[lane])
                                      : 1U << signal.owner->rank;
    for (Block *receiver : cluster.receivers(ranks, warp, at, lane)) {
      MBarrier &mbarrier = receiver->mbarrierAt(
          signal.address(lane) & sharedAddressMask, warp, at, lane);
      mbarrier.landLoads();
      if (!mbarrier.pending)
        warp.fault("invalid_mbarrier", at, lane,
                   concat("the commit arrives, but phase ", mbarrier.phase,
                          " lacks only ", mbarrier.pendingBytes, " bytes"));
      if (cluster.launch.checks != Checks::Off) {
        auto [done, issued] = warp.tensorWork.issuers[lane];
        mbarrier.released.join(warp.order.snapshot(1U << lane));
        mbarrier.released.join(Agent{done.entry, issued.time});
      }
      --mbarrier.pending;
      mbarrier.advanceIfComplete();
    }
  }
}

void decodeCommit(Decoder &d) {
  takeBlockGroup(d);
  d.takeOne({"mbarrier::arrive::one"});
  d.modes.variant = d.take("multicast::cluster");
  Space space = d.takeSpace();
  d.takeType({B64});
  d.emit(commit, {},
         {d.address(0, space), d.modes.variant ? d.use(1, B16) : d.literal(0)});
}

void fenceBefore(Warp &warp, const Instruction &, Mask lanes) {
  TensorWork &work = warp.tensorWork;
  warp.order.learn(lanes, work.loads);
  warp.order.learn(lanes, work.stores);
  for (const auto &[lane, issuer] : work.issuers)
    if (hasLane(lanes, lane))
      warp.order.learn(1U << lane, issuer.issued);
}

void fenceAfter(Warp &warp, const Instruction &, Mask lanes) {
  if (warp.block.launch.checks == Checks::Strict)
    warp.tensorWork.fenced.join(warp.order.snapshot(lanes));
}

template <Agent TensorWork::*Moves>
void awaitMoves(Warp &warp, const Instruction &, Mask) {
  completeMoves(warp, warp.tensorWork.*Moves);
}

void decodeTcgen05(Decoder &d) {
  d.requireFamily(100, 86);
  if (d.take("mma")) {
    decodeTensorProduct(d);
  } else if (d.take("cp")) {
    decodeTensorCopy(d);
  } else if (d.take("commit")) {
    decodeCommit(d);
  } else if (auto stores = d.takeAny({"ld", "st"})) {
    decodeTensorMove(d, *stores);
  } else if (auto forStores = d.takeAny({"wait::ld", "wait::st"})) {
    emitForWholeWarp(d,
                     *forStores ? awaitMoves<&TensorWork::stores>
                                : awaitMoves<&TensorWork::loads>,
                     {}, {});
  } else if (auto after = d.takeAny(
                 {"fence::before_thread_sync", "fence::after_thread_sync"})) {
    d.emit(*after ? fenceAfter : fenceBefore, {}, {});
  } else if (auto allocates = d.takeAny({"dealloc", "alloc"})) {
    decodeAllocation(d, *allocates);
  } else if (d.take("relinquish_alloc_permit")) {
    takeBlockGroup(d);
    emitForWholeWarp(d, relinquish, {}, {});
  } else {
    d.unsupported();
  }
}

} // namespace

void addTcgen05Opcodes(OpcodeTable &table) {
  table.general.emplace("tcgen05", decodeTcgen05);
}

} // namespace raddle::sim
