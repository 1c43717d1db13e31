// `ldmatrix`, `stmatrix` and `movmatrix`. One register of a warp is an 8x8
// matrix of 16-bit elements in row-major order, four lanes to a row. Blackwell
// also moves matrices of bytes.

#include "Instructions/MatrixOperands.h"
#include "Instructions/Opcodes.h"
#include "Machine/Access.h"

#include <cstring>

namespace raddle::sim {
namespace {

constexpr unsigned rowBytes = 16, matrixRows = 8;

/// `modes.variant`. `modes.count` is the number of registers, and `modes.bytes`
/// that of the bits of an element that is loaded into a byte.
enum Arrangement : uint8_t { Plain, TransposedHalves, TransposedBytes };

using Bytes = std::array<std::array<std::byte, rowBytes>, warpSize>;

/// Two registers get a 16x16 matrix of bytes, and a lane four rows of a column.
void transposeLoaded(std::array<Row, 4> &matrices) {
  auto rows = std::bit_cast<Bytes>(matrices);
  auto *bytes = reinterpret_cast<std::byte *>(&matrices);
  for (unsigned at = 0; at < sizeof(rows); ++at)
    bytes[at] = rows[at / 256 * 16 + at % 16][at / 16 % 16];
}

/// The register is a 16x8 matrix of bytes, laid out as an accumulator.
void transposeStored(Row &matrix) {
  auto own = std::bit_cast<std::array<std::byte, sizeof(Row)>>(matrix);
  auto *bytes = reinterpret_cast<std::byte *>(&matrix);
  for (unsigned at = 0; at < own.size(); ++at) {
    unsigned lane = at / 4, row = lane / 4 + at / 2 % 2 * 8;
    bytes[(lane % 4 * 2 + at % 2) * rowBytes + row] = own[at];
  }
}

void transpose(Row &matrix) {
  // Interleaving the two halves rotates the bits of an element's index by one.
  for (unsigned round = 0; round < 3; ++round) {
    Row woven;
    for (size_t i = 0; i < matrixRows / 2; ++i) {
      __m128i upper = matrix.quad(i), lower = matrix.quad(i + 4);
      woven.setQuad(2 * i, _mm_unpacklo_epi16(upper, lower));
      woven.setQuad(2 * i + 1, _mm_unpackhi_epi16(upper, lower));
    }
    matrix = woven;
  }
}

/// Calls `move` with each lane that gives a row's address, and that row.
template <typename Move>
void accessRows(Warp &warp, const Instruction &instruction, unsigned flags,
                const LaneBytes *stored, Move move) {
  Mask lanes = allLanes >> (warpSize - matrixRows * instruction.modes.count);
  for (Request request(warp, instruction, 0, lanes, rowBytes, flags);
       request.next();) {
    if (request.space != Space::Shared)
      warp.fault(
          "shared_out_of_bounds", instruction, firstLane(request.lanes),
          concat("the address is in the ", nameOf(request.space), " space"),
          Status::IllegalAddress);
    request.record(stored);
    for (unsigned lane : LanesOf{request.lanes})
      move(lane, request.host(lane));
  }
}

void loadMatrices(Warp &warp, const Instruction &instruction, Mask) {
  std::array<Row, 4> matrices = {};
  auto *bytes = reinterpret_cast<std::byte *>(&matrices);
  accessRows(warp, instruction, Event::Read | Event::Collective, nullptr,
             [&](size_t lane, const std::byte *row) {
               std::memcpy(bytes + lane * rowBytes, row, rowBytes);
               if (instruction.modes.bytes < 8)
                 spreadCodes(bytes + lane * rowBytes, instruction.modes.bytes,
                             0);
             });
  if (instruction.modes.variant == TransposedBytes)
    transposeLoaded(matrices);
  for (unsigned i = 0; i < instruction.modes.count; ++i) {
    if (instruction.modes.variant == TransposedHalves)
      transpose(matrices[i]);
    *warp.output(instruction, i) = matrices[i];
  }
}

void storeMatrices(Warp &warp, const Instruction &instruction, Mask) {
  LaneBytes stored;
  for (unsigned i = 0; i < instruction.modes.count; ++i) {
    Row matrix = *warp.input(instruction, 1 + i);
    if (instruction.modes.variant == TransposedHalves)
      transpose(matrix);
    else if (instruction.modes.variant == TransposedBytes)
      transposeStored(matrix);
    for (size_t row = 0; row < matrixRows; ++row)
      std::memcpy(&stored[i * matrixRows + row], &matrix[4 * row], rowBytes);
  }
  accessRows(warp, instruction, Event::Write, &stored,
             [&](unsigned lane, std::byte *row) {
               std::memcpy(row, &stored[lane], rowBytes);
             });
}

Space takeMatrices(Decoder &d, bool loads) {
  Modes &modes = d.modes;
  modes.count = 1 << d.takeOne({"x1", "x2", "x4"});
  modes.bytes = 8;
  if (d.take("m8n8")) {
    d.takeType({Type::B16});
    modes.variant = d.take("trans") ? TransposedHalves : Plain;
  } else {
    d.requireSpecificHopper(/*orLater=*/true);
    d.require(100, 86);
    bool isPlain = loads && d.take("m8n16");
    if (!isPlain) {
      d.takeOne({loads ? "m16n16" : "m16n8"});
      d.takeOne({"trans"});
      modes.variant = TransposedBytes;
      modes.count <<= loads;
    }
    if (loads && d.take("b8x16"))
      modes.bytes = 4 + 2 * d.takeOne({"b4x16_p64", "b6x16_p32"});
    else
      d.takeType({Type::B8});
    if (modes.count > 4 || (isPlain && modes.bytes == 8))
      d.unsupported();
  }
  return d.takeAny({"shared", "shared::cta"}) ? Space::Shared : Space::Generic;
}

void decodeLoadMatrices(Decoder &d) {
  d.require(75, 65);
  Slot base = d.address(1, takeMatrices(d, /*loads=*/true));
  emitForWholeWarp(d, loadMatrices, d.defs(0, d.modes.count, Type::B32),
                   {base});
}

void decodeStoreMatrices(Decoder &d) {
  d.require(90, 78);
  Slot base = d.address(0, takeMatrices(d, /*loads=*/false));
  std::vector<Slot> inputs = d.uses(1, d.modes.count, Type::B32);
  inputs.insert(inputs.begin(), base);
  emitForWholeWarp(d, storeMatrices, {}, inputs);
}

void decodeMoveMatrix(Decoder &d) {
  d.require(75, 78);
  d.takeOne({"m8n8"});
  d.takeOne({"trans"});
  d.takeType({Type::B16});
  Handler handler = [](Warp &warp, const Instruction &instruction, Mask) {
    transpose(*warp.output(instruction, 0) = *warp.input(instruction, 0));
  };
  emitForWholeWarp(d, handler, {d.def(0, Type::B32)}, {d.use(1, Type::B32)});
}

} // namespace

void addMatrixMoveOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"ldmatrix", decodeLoadMatrices},
      {"stmatrix", decodeStoreMatrices},
      {"movmatrix", decodeMoveMatrix},
  });
}

} // namespace raddle::sim
