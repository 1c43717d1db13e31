// Each file here decodes and executes one family of instructions.

#pragma once

#include "Decode/Decoder.h"

namespace raddle::sim {

void addAsyncCopyOpcodes(OpcodeTable &table);
void addAtomicOpcodes(OpcodeTable &table);
void addClusterOpcodes(OpcodeTable &table);
void addCollectiveOpcodes(OpcodeTable &table);
void addCompareOpcodes(OpcodeTable &table);
void addControlOpcodes(OpcodeTable &table);
void addConvertOpcodes(OpcodeTable &table);
void addFloatOpcodes(OpcodeTable &table);
void addIntegerOpcodes(OpcodeTable &table);
void addLoadStoreOpcodes(OpcodeTable &table);
void addMatrixMoveOpcodes(OpcodeTable &table);
void addMatrixProductOpcodes(OpcodeTable &table);
void addMBarrierOpcodes(OpcodeTable &table);
void addMoveOpcodes(OpcodeTable &table);
void addTcgen05Opcodes(OpcodeTable &table);
void addWarpgroupOpcodes(OpcodeTable &table);

/// Families that share their first word with another one.
void decodeAsyncStore(Decoder &d);
void decodeBulkCopy(Decoder &d);
void decodeClusterBarrier(Decoder &d);
void decodeCopyArrival(Decoder &d);
void decodeScaledProduct(Decoder &d);

/// Completes every `cp.async` that the lanes have issued.
void completeAllCopies(Warp &warp, Mask lanes);

/// The handler of an instruction that has no effect in a simulator.
inline void doNothing(Warp &, const Instruction &, Mask) {}

/// Takes the memory order and scope; `implied` is the order if none is named.
void takeOrderAndScope(Decoder &d, Order implied);

/// Takes the cache hints, with the policy operand if there is one, and returns
/// the number of other operands.
size_t takeCacheHints(Decoder &d);

/// Takes `.v2` and the like, and sets the count and bytes of `modes.type`.
void takeVector(Decoder &d);

/// Emits a `.sync.aligned` instruction that needs all 32 lanes. One that may
/// block the warp takes `Flow::MeetAligned`.
void emitForWholeWarp(Decoder &d, Handler handler, std::vector<Slot> outputs,
                      std::vector<Slot> inputs, Flow flow = Flow::MeetComplete);

/// Calls `make` with a zero of the C++ type that matches an integer `type`.
template <typename Make>
Handler forInteger(Type type, Make make) {
  if (bitsOf(type) == 16)
    return isSigned(type) ? make(int16_t()) : make(uint16_t());
  if (bitsOf(type) == 32)
    return isSigned(type) ? make(int32_t()) : make(uint32_t());
  return isSigned(type) ? make(int64_t()) : make(uint64_t());
}

/// `forInteger` for operations whose low bits do not depend on sign or width.
template <typename Make>
Handler forWord(Type type, Make make) {
  return bitsOf(type) == 64 ? make(uint64_t()) : make(uint32_t());
}

/// Reads a register of a type known only at run time.
inline uint64_t readBits(const Row *rows, unsigned lane, unsigned bits) {
  return bits == 64 ? readLane<uint64_t>(rows, lane) : rows[0][lane];
}

inline void writeBits(Row *rows, unsigned lane, unsigned bits, uint64_t value) {
  if (bits == 64)
    writeLane(rows, lane, value);
  else
    rows[0][lane] = value;
}

} // namespace raddle::sim
