// `cp.async.bulk`, with and without a tensor map, and `st.async`. A copy is
// checked when it is issued, and its bytes move in the wait that needs them.

#include "Instructions/Opcodes.h"
#include "Machine/Access.h"
#include "Machine/Checks/AsyncRaces.h"
#include "Machine/Cluster.h"

#include <cstring>

namespace raddle::sim {
namespace {

using enum Type;

/// The inputs of a copy. The near end is in shared memory; the far end is a
/// tensor map or plain memory. The last is a size, or `modes.count`
/// coordinates or values.
enum Input : uint8_t { Near, Far, Signal, Receivers, Extent };

/// The bits of `modes.variant`.
enum Variant : uint8_t {
  Tensor = 1,
  Multicast = 2,
  FromRegisters = 4,
  /// The mbarrier may lie in the other block of the receiver's pair.
  Paired = 8
};

constexpr unsigned sectorBytes = 32, wavefrontBytes = 128;

/// The copy that one thread issues.
class Copy {
public:
  Copy(Warp &warp, const Instruction &at, unsigned lane, bool loads)
      : warp(warp), block(warp.block), launch(block.launch), at(at), lane(lane),
        farFlags(loads ? Event::Read : Event::Write) {
    if (at.modes.variant & Tensor)
      cutBox();
    else if (at.modes.variant & FromRegisters)
      takeValues();
    else
      cutRange();
    if (launch.checks != Checks::Off)
      known = warp.order.snapshot(1U << lane);
  }

  void issueLoad() {
    Request signal =
        locate(Signal, sizeof(uint64_t), sizeof(uint64_t), Event::Read);
    unsigned pairBit = at.modes.variant & Paired ? 1 : 0;
    uint32_t ranks = 1U << nearOwner->rank;
    if (at.modes.variant & Multicast)
      ranks = uint16_t(input(Receivers));
    else if (!signal.owner || (signal.owner->rank ^ nearOwner->rank) > pairBit)
      fault("invalid_operand",
            "the mbarrier is not in the block that receives the copy");
    for (Block *receiver : block.cluster.receivers(ranks, warp, at, lane)) {
      Block &signalled =
          block.cluster.blocks[(receiver->rank & ~pairBit) |
                               (pairBit ? signal.owner->rank & 1 : 0)];
      MBarrier &mbarrier = signalled.mbarrierAt(
          signal.address(lane) & sharedAddressMask, warp, at, lane);
      if (launch.checks == Checks::Strict && !mbarrier.fenced &&
          !isProxyFenced(known, mbarrier.initialization))
        fault("missing_proxy_fence",
              concat("no fence.mbarrier_init or fence.proxy.async follows the "
                     "mbarrier's initialization by ",
                     warp.describe(mbarrier.initialization)));
      block.cluster.enlist(mbarrier.agent, warp, at);
      uint32_t time = mbarrier.agent.time + mbarrier.loads.size();
      if (receiver->rank == firstLane(ranks))
        checkFar(mbarrier.agent, time);
      checkNear(*receiver, mbarrier.agent, time);
      mbarrier.released.afterPrimary |= known.afterPrimary;
      transfer.shared = receiver->shared.data();
      mbarrier.loads.push_back(transfer);
      // From here on, the receiver's wait for the copy keeps it from exiting.
      receiver->visits.erase(warp.clockEntry);
      signalled.visits.erase(warp.clockEntry);
    }
    ++block.cluster.changes;
  }

  void issueStore() {
    BulkStores &queue = warp.bulkStores[lane];
    block.cluster.enlist(queue.reader, warp, at);
    block.cluster.enlist(queue.writer, warp, at);
    transfer.group = queue.committed;
    transfer.shared = block.shared.data();
    checkNear(block, queue.reader, transfer.group);
    checkFar(queue.writer, transfer.group);
    queue.stores.push_back(std::move(transfer));
  }

private:
  uint32_t input(unsigned position) const {
    return (*warp.input(at, position))[lane];
  }

  [[noreturn]] void fault(std::string_view kind, std::string_view details,
                          Status status = Status::LaunchFailed) const {
    warp.fault(kind, at, lane, details, status);
  }

  Request locate(Input position, unsigned alignment, uint32_t bytes,
                 unsigned flags) const {
    Request request(warp, at, position, 1U << lane, alignment, flags);
    request.sizes[lane] = bytes;
    request.next();
    return request;
  }

  uint32_t locateNear(unsigned alignment, uint32_t bytes) {
    Request near =
        locate(Near, alignment, bytes, farFlags ^ (Event::Read | Event::Write));
    nearOwner = near.owner;
    transfer.pieces.reserve(bytes / pieceBytes);
    return near.address(lane) & sharedAddressMask;
  }

  /// Adds a row of `bytes`, of which `valid` from `first` on are at `far`.
  void addRow(uint32_t address, uint32_t bytes, const TensorMap &map,
              std::byte *far, uint32_t first, uint32_t valid) {
    for (uint32_t offset = 0; offset < bytes;
         offset += map.payload, address += pieceBytes) {
      uint32_t within = offset - first;
      bool inside = within < valid;
      transfer.pieces.push_back(
          {inside ? far + within : nullptr,
           swizzle(address, map.swizzleSpan, map.swizzleAtom),
           inside ? std::min<uint32_t>(valid - within, map.payload) : 0});
    }
    if (!valid || !allocation || !launch.profilePath)
      return;
    uint64_t offset = far - allocation->host;
    block.counters.globalSectors +=
        ((allocation->address + offset) % sectorBytes + valid + sectorBytes -
         1) /
        sectorBytes;
    block.counters.globalSectorsIdeal +=
        (valid + sectorBytes - 1) / sectorBytes;
    if (farFlags & Event::Read)
      block.counters.globalBytesLoaded += valid;
    block.historyOf(*allocation).touched.insert(offset, valid);
  }

  void cutRange() {
    uint32_t bytes = input(Extent);
    if (!bytes || bytes % pieceBytes)
      fault("invalid_operand",
            concat("the size of a bulk copy is ", bytes,
                   ", but must be a positive multiple of 16"));
    uint32_t address = locateNear(pieceBytes, bytes);
    Request far = locate(Far, pieceBytes, bytes, farFlags);
    allocation = far.allocation;
    farOwner = far.owner;
    addRow(address, bytes, {}, far.host(lane), 0, bytes);
  }

  void takeValues() {
    unsigned bytes = at.modes.bytes, rows = bytes / at.modes.count / 4;
    transfer.pieces.push_back({nullptr, locateNear(bytes, bytes), 0});
    transfer.words.resize(bytes);
    for (size_t word = 0; word < bytes / 4; ++word)
      std::memcpy(&transfer.words[4 * word],
                  &warp.input(at, Extent + word / rows)[word % rows][lane], 4);
  }

  TensorMap readMap() const {
    TensorMap map;
    std::memcpy(&map,
                locate(Far, TensorMap::alignment, TensorMap::bytes, Event::Read)
                    .host(lane),
                sizeof(map));
    if (map.signature != TensorMap::encoded)
      fault("invalid_operand", "the address holds no tensor map");
    if (map.rank != at.modes.count)
      fault("invalid_operand", concat("the tensor map has rank ", map.rank,
                                      ", but the copy has ", at.modes.count));
    return map;
  }

  /// The host address of a row's bytes, which start `offset` into the tensor.
  std::byte *locateRow(const TensorMap &map, uint64_t offset,
                       uint32_t bytes) const {
    if (!allocation ||
        (!allocation->isHost() && allocation->chip != &launch.chip))
      fault("global_out_of_bounds",
            concat("the tensor at ", hex(map.address),
                   " is not in this device's memory"),
            Status::IllegalAddress);
    offset += map.address - allocation->address;
    if (offset > allocation->bytes || bytes > allocation->bytes - offset)
      fault("global_out_of_bounds",
            concat("a row of ", bytes, " bytes of the tensor is at offset ",
                   offset, " of its allocation, which has ", allocation->bytes,
                   " bytes"),
            Status::IllegalAddress);
    if (farFlags == Event::Write && allocation->readOnly)
      fault("read_only_write", "the tensor is in read-only memory",
            Status::IllegalAddress);
    return allocation->host + offset;
  }

  void cutBox() {
    const TensorMap map = readMap();
    allocation = launch.memory.find(map.address);
    transfer.fill = map.fillsWithNan ? poison : std::byte();
    transfer.roundsToTf32 = map.roundsToTf32;
    std::array<int64_t, TensorMap::maxRank> corner = {};
    uint64_t rows = 1;
    for (unsigned axis = 0; axis < map.rank; ++axis) {
      corner[axis] = int32_t(input(Extent + axis));
      rows *= axis ? map.counts[axis] : 1;
      if (corner[axis] < 0 && farFlags == Event::Write)
        fault("invalid_operand",
              concat("a store cannot start at coordinate ", corner[axis]));
    }
    transfer.payload = map.payload;
    int64_t bits = map.elementBits;
    int64_t left = corner[0] * bits / 8, rowBytes = map.counts[0] * bits / 8;
    int64_t nearBytes = rowBytes / map.payload * pieceBytes;
    if (map.payload != pieceBytes &&
        (corner[0] % 128 || farFlags != Event::Read))
      fault("invalid_operand", "a box of padded elements must be loaded, and "
                               "from a multiple of 128");
    if (corner[0] * bits % (8 * int64_t(pieceBytes)))
      fault("misaligned_access",
            concat("the box starts ", left,
                   " bytes into a row, which is not a multiple of 16"),
            Status::MisalignedAddress);
    int64_t begin = std::max<int64_t>(left, 0);
    int64_t extent = int64_t(map.sizes[0]) * bits / 8;
    // Hardware clips a store only to whole pieces.
    if (farFlags == Event::Write)
      extent += -extent & (pieceBytes - 1);
    int64_t end = std::min(left + rowBytes, extent);
    uint32_t address = locateNear(
        wavefrontBytes, std::min<uint64_t>(rows * nearBytes, UINT32_MAX));

    std::array<unsigned, TensorMap::maxRank> index = {};
    for (; rows; --rows, address += nearBytes) {
      uint32_t valid = std::max<int64_t>(end - begin, 0);
      uint64_t offset = begin;
      for (unsigned axis = 1; axis < map.rank; ++axis) {
        uint64_t coordinate =
            corner[axis] + int64_t(index[axis]) * map.steps[axis];
        valid = coordinate < map.sizes[axis] ? valid : 0;
        offset += coordinate * map.strides[axis];
      }
      addRow(address, rowBytes, map,
             valid ? locateRow(map, offset, valid) : nullptr, begin - left,
             valid);
      for (unsigned axis = 1;
           axis < map.rank && ++index[axis] == map.counts[axis]; ++axis)
        index[axis] = 0;
    }
  }

  void checkNear(Block &owner, Agent agent, uint32_t time) const {
    uint64_t wavefronts =
        (transfer.bytes() + wavefrontBytes - 1) / wavefrontBytes;
    block.counters.sharedWavefronts += wavefronts;
    block.counters.sharedWavefrontsIdeal += wavefronts;
    if (launch.checks == Checks::Off)
      return;
    bool loads = farFlags == Event::Read;
    AsyncAccess access(warp, at, lane, known, agent, time,
                       loads ? Event::Write : Event::Read);
    for (const Transfer::Piece &piece : transfer.pieces)
      if (loads || piece.bytes)
        access.checkShared(
            owner, piece.address,
            loads ? std::min<size_t>(transfer.payload, transfer.bytes())
                  : piece.bytes);
  }

  void checkFar(Agent agent, uint32_t time) const {
    if (launch.checks < (farOwner ? Checks::On : Checks::Strict))
      return;
    AsyncAccess access(warp, at, lane, known, agent, time, farFlags);
    for (const Transfer::Piece &piece : transfer.pieces) {
      if (farOwner)
        access.checkShared(*farOwner, piece.far - farOwner->shared.data(),
                           piece.bytes);
      else if (piece.bytes)
        access.checkGlobal(*allocation, piece.far - allocation->host,
                           piece.bytes);
    }
  }

  Warp &warp;
  Block &block;
  const Launch &launch;
  const Instruction &at;
  const unsigned lane, farFlags;
  Transfer transfer;
  Block *nearOwner = nullptr;
  /// The far end is in one of these.
  Block *farOwner = nullptr;
  Allocation *allocation = nullptr;
  Clock known;
};

void load(Warp &warp, const Instruction &instruction, Mask lanes) {
  for (unsigned lane : LanesOf{lanes})
    Copy(warp, instruction, lane, true).issueLoad();
}

void store(Warp &warp, const Instruction &instruction, Mask lanes) {
  for (unsigned lane : LanesOf{lanes})
    Copy(warp, instruction, lane, false).issueStore();
}

/// Groups before a thread's first store are empty, and need no numbers.
void commit(Warp &warp, const Instruction &, Mask lanes) {
  for (auto &[lane, queue] : warp.bulkStores)
    queue.committed += hasLane(lanes, lane);
}

/// With `OnlyReads`, the thread learns nothing about the writes.
template <bool OnlyReads>
void wait(Warp &warp, const Instruction &instruction, Mask lanes) {
  uint32_t allowed = (*warp.input(instruction, 0))[0];
  for (auto &[lane, queue] : warp.bulkStores) {
    if (!hasLane(lanes, lane) || queue.committed <= allowed)
      continue;
    uint32_t due = queue.committed - allowed;
    for (; !queue.stores.empty() && queue.stores.front().group < due;
         queue.stores.pop_front())
      queue.stores.front().store();
    queue.reader.time = due;
    warp.order.learn(1U << lane, queue.reader);
    if (OnlyReads)
      continue;
    queue.writer.time = due;
    warp.order.learn(1U << lane, queue.writer);
  }
}

/// Returns the far end's address, and then its size or coordinates.
std::vector<Slot> useFarEnd(Decoder &d, unsigned position, Space space,
                            unsigned sizePosition) {
  if (!(d.modes.variant & Tensor))
    return {d.address(position, space), d.use(sizePosition, U32)};
  const syntax::Operand &brackets = d.operand(position);
  if (brackets.kind != syntax::Operand::Address ||
      brackets.elements.size() != 2 ||
      brackets.elements[1].elements.size() != d.modes.count)
    d.fail(concat("operand ", position + 1, " must be a tensor map with ",
                  d.modes.count, " coordinates"));
  std::vector<Slot> slots = {
      d.addressFrom(brackets.elements[0], Space::Generic)};
  for (const syntax::Operand &coordinate : brackets.elements[1].elements)
    slots.push_back(d.use(coordinate, S32));
  return slots;
}

void decodeTransfer(Decoder &d) {
  bool tensor = d.modes.variant & Tensor;
  Space to = d.takeSpace(), from = d.takeSpace();
  bool loads = to == Space::Shared;
  bool betweenBlocks =
      loads && from == Space::Shared && d.modes.remote && !tensor;
  if (!betweenBlocks &&
      (loads ? from != Space::Global
             : to != Space::Global || from != Space::Shared || d.modes.remote))
    d.unsupported();
  if (loads && !d.modes.remote)
    d.require(90, 86);
  d.takeOne({loads ? "mbarrier::complete_tx::bytes" : "bulk_group"});
  if (d.modes.remote && !betweenBlocks && d.take("multicast::cluster"))
    d.modes.variant |= Multicast;
  if (auto isPaired = d.takeAny({"cta_group::1", "cta_group::2"})) {
    d.requireFamily(100, 86);
    if (!tensor || !loads)
      d.unsupported();
    d.modes.variant |= *isPaired ? Paired : 0;
    d.modes.remote |= *isPaired;
  }

  unsigned signal = tensor ? 2 : 3;
  size_t operands = signal + loads + bool(d.modes.variant & Multicast);
  if (takeCacheHints(d) != operands)
    d.fail(concat("expected ", operands, " operands"));
  Slot near = d.address(!loads, Space::Shared);
  std::vector<Slot> far = useFarEnd(d, loads, loads ? from : to, 2);
  std::vector<Slot> inputs = {
      near, far[0], loads ? d.address(signal, Space::Shared) : d.literal(0),
      d.modes.variant & Multicast ? d.use(signal + 1, B16) : d.literal(0)};
  inputs.insert(inputs.end(), far.begin() + 1, far.end());
  d.modes.bytes = pieceBytes;
  d.emit(loads ? load : store, {}, inputs);
}

} // namespace

void decodeAsyncStore(Decoder &d) {
  d.require(90, 81);
  d.take("weak");
  d.takeOne({"mbarrier::complete_tx::bytes"});
  d.modes.type = d.takeType({B32, B64, U32, U64, S32, S64, F32, F64});
  takeVector(d);
  if (d.takeSpace() != Space::Shared || !d.modes.remote ||
      d.modes.bytes > pieceBytes)
    d.unsupported();
  if (d.operandCount() != 3)
    d.fail("expected an address, a value and an mbarrier");
  d.modes.variant = FromRegisters;
  // The far end is never used, but keeps the addresses in their positions.
  std::vector<Slot> inputs = {d.address(0, Space::Shared),
                              d.address(0, Space::Shared),
                              d.address(2, Space::Shared), d.literal(0)};
  for (Slot value : d.uses(1, d.modes.count, d.modes.type))
    inputs.push_back(value);
  d.emit(load, {}, inputs);
}

void decodeBulkCopy(Decoder &d) {
  d.require(90, 80);
  if (d.take("commit_group")) {
    d.emit(commit, {}, {});
    return;
  }
  if (d.take("wait_group")) {
    d.emit(d.take("read") ? wait<true> : wait<false>, {},
           {d.literal(d.immediate(0))});
    return;
  }
  if (d.take("tensor")) {
    d.modes.variant = Tensor;
    d.modes.count = 1 + d.takeOne({"1d", "2d", "3d", "4d", "5d"});
    d.take("tile");
  }
  if (!d.take("prefetch"))
    return decodeTransfer(d);
  d.takeOne({"L2"});
  d.takeOne({"global"});
  takeCacheHints(d);
  useFarEnd(d, 0, Space::Global, 1);
  d.emit(doNothing, {}, {});
}

} // namespace raddle::sim
