// What ties a block to others: `barrier.cluster`, `mapa`, `getctarank` and
// `griddepcontrol`.

#include "Machine/Cluster.h"
#include "Instructions/Opcodes.h"

namespace raddle::sim {
namespace {

using enum Type;

void mapAddress(Warp &warp, const Instruction &instruction, Mask lanes) {
  unsigned bits = bitsOf(instruction.modes.type);
  for (unsigned lane : LanesOf{lanes}) {
    uint64_t address = readBits(warp.input(instruction, 0), lane, bits);
    // A rank outside the cluster is a fault only if the address is used.
    uint64_t rank =
        std::min((*warp.input(instruction, 1))[lane], Chip::maxClusterBlocks);
    address &= ~uint64_t(~sharedAddressMask);
    writeBits(warp.output(instruction, 0), lane, bits,
              address | (rank + firstTag) << sharedAddressBits);
  }
}

void readRank(Warp &warp, const Instruction &instruction, Mask lanes) {
  for (unsigned lane : LanesOf{lanes}) {
    uint32_t tag = (*warp.input(instruction, 0))[lane] >> sharedAddressBits;
    (*warp.output(instruction, 0))[lane] =
        tag ? tag - firstTag : warp.block.rank;
  }
}

Type takeAddressType(Decoder &d) {
  d.require(90, 78);
  d.take("shared::cluster");
  return d.modes.type = d.takeType({U32, U64});
}

void decodeMapAddress(Decoder &d) {
  Type type = takeAddressType(d);
  d.emitPlain(mapAddress, type, {type, U32});
}

void decodeRank(Decoder &d) {
  d.emitPlain(readRank, U32, {takeAddressType(d)});
}

/// Launches run one after the other, so only the checks notice the wait.
void waitForPrimary(Warp &warp, const Instruction &, Mask lanes) {
  warp.order.learn(lanes, Clock{.afterPrimary = true});
}

void decodeGridDependency(Decoder &d) {
  d.require(90, 78);
  d.emit(d.takeOne({"launch_dependents", "wait"}) ? waitForPrimary : doNothing,
         {}, {});
}

} // namespace

void decodeClusterBarrier(Decoder &d) {
  d.require(90, 78);
  Handler arrive = [](Warp &warp, const Instruction &instruction, Mask) {
    warp.block.cluster.arrive(warp, instruction);
  };
  Handler wait = [](Warp &warp, const Instruction &instruction, Mask) {
    warp.block.cluster.wait(warp, instruction);
  };
  bool waits = d.takeOne({"arrive", "wait"});
  if (waits)
    d.take("acquire");
  else
    d.modes.order = d.takeAny({"relaxed", "release"}) == 0U ? Order::Relaxed
                                                            : Order::Release;
  Flow flow = d.take("aligned") ? Flow::MeetAligned : Flow::MeetWarp;
  d.emit(waits ? wait : arrive, {}, {}).instruction.flow = flow;
}

void addClusterOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"mapa", decodeMapAddress},
      {"getctarank", decodeRank},
      {"griddepcontrol", decodeGridDependency},
  });
}

} // namespace raddle::sim
