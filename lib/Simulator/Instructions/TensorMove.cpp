// `tcgen05.ld`, `tcgen05.st` and `tcgen05.cp`.

#include "Instructions/Tcgen05.h"

#include <cstring>

namespace raddle::sim {
namespace {

using enum Type;

/// The `modes.variant` of a load or a store. `modes.count` is the number of
/// registers, and `modes.bytes` is 2 if each has halves of two columns.
enum MoveShape : uint8_t { Rows32, Halves16, Bits64, Bits128, Bits256 };
enum MoveInput : uint8_t { Address, SecondHalf, FirstValue };

struct Place {
  uint32_t lane, column;
};

/// Where register `number` of `thread` lies.
Place placeOf(unsigned shape, unsigned thread, unsigned number) {
  unsigned row = thread / 4, quarter = thread % 4;
  switch (shape) {
  case Rows32:
    return {thread, number};
  case Halves16:
    return {thread % 16, number};
  case Bits64:
    return {row + quarter % 2 * 8, 2 * number + quarter / 2};
  case Bits128:
    return {row + number % 2 * 8, number / 2 * 4 + quarter};
  default:
    return {row + number / 2 % 2 * 8,
            number / 4 * 8 + 2 * quarter + number % 2};
  }
}

template <bool Stores>
void moveRegisters(Warp &warp, const Instruction &at, Mask) {
  const Modes &modes = at.modes;
  TensorAccess access(warp, at, 0,
                      Stores ? TensorAccess::Store : TensorAccess::Load);
  const Row &addresses = *warp.input(at, Address);
  if (std::ranges::count(addresses, addresses[0]) != warpSize)
    access.refuse("the lanes of the warp have different addresses");
  unsigned words = sizeof(uint32_t) / modes.bytes;
  TensorArea area =
      TensorArea::at(addresses[0], modes.variant == Rows32 ? 32 : 16,
                     modes.count * words * (modes.variant <= Halves16 ? 1 : 2));
  std::array<TensorArea, 2> halves = {area, area};
  halves[1].column += (*warp.input(at, SecondHalf))[0];
  for (TensorArea half :
       std::span(halves).first(halves[1].column == area.column ? 1 : 2))
    Stores ? access.write(warp.block, half) : access.read(warp.block, half);

  TensorMemory &memory = warp.block.tensorMemory;
  for (unsigned number = 0; number < modes.count; ++number) {
    for (unsigned thread = 0; thread < warpSize; ++thread) {
      auto [lane, column] = placeOf(modes.variant, thread, number);
      uint32_t *low =
          memory.column(halves[thread / 16].column + column * words) +
          area.lane + lane;
      uint32_t *high = low + (words - 1) * TensorMemory::lanes;
      if constexpr (Stores) {
        uint32_t value = (*warp.input(at, FirstValue + number))[thread];
        *high = value >> 16;
        *low = words == 1 ? value : value & 0xffff;
      } else {
        (*warp.output(at, number))[thread] =
            words == 1 ? *low : (*low & 0xffff) | *high << 16;
      }
    }
  }
  if (!Stores && warp.block.launch.checks != Checks::Strict)
    completeMoves(warp, warp.tensorWork.loads);
}

/// The `modes.variant` of a copy. `modes.bytes` is the bits of a code.
enum CopyShape : uint8_t { Wide, Narrow, ToAll, ToEveryOther, ToNeighbours };

void copy(Warp &warp, const Instruction &at, Mask lanes) {
  unsigned shape = at.modes.variant;
  unsigned rowBytes = shape == Wide ? 2 * pieceBytes : pieceBytes;
  // Which 32 rows each quarter of the lanes gets.
  auto sourceOf = [&](unsigned quarter) {
    return std::array{quarter, quarter, 0U, quarter % 2, quarter / 2}[shape];
  };
  for (unsigned lane : LanesOf{lanes}) {
    TensorAccess access(warp, at, lane, TensorAccess::Copy);
    auto area = TensorArea::at((*warp.input(at, 0))[lane], TensorMemory::lanes,
                               rowBytes / sizeof(uint32_t));
    std::vector<uint32_t> pieces =
        readMatrixDescriptor(warp, at, 1, lane)
            .locate((sourceOf(3) + 1) * warpSize, rowBytes, false);
    for (Block *block : blockGroupOf(warp, at, lane)) {
      access.write(*block, area);
      access.readShared(*block, pieces, 2 * at.modes.bytes);
      std::vector<std::byte> bytes =
          gatherPieces(*block, pieces, at.modes.bytes);
      for (unsigned to = 0; to < TensorMemory::lanes; ++to) {
        size_t row = sourceOf(to / warpSize) * warpSize + to % warpSize;
        for (size_t i = 0; i < area.columns; ++i)
          std::memcpy(block->tensorMemory.column(area.column + i) + to,
                      &bytes[row * rowBytes + i * sizeof(uint32_t)],
                      sizeof(uint32_t));
      }
    }
  }
}

} // namespace

void decodeTensorMove(Decoder &d, bool stores) {
  Modes &modes = d.modes;
  modes.variant =
      d.takeOne({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"});
  unsigned registers =
      1U << (d.takeOne({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"}) +
             std::max(modes.variant - Bits64, 0));
  if (registers > 128)
    d.fail("a thread can move at most 128 registers");
  modes.count = registers;
  modes.bytes = d.take(stores ? "unpack::16b" : "pack::16b") ? 2 : 4;
  d.takeType({B32});
  bool isSplit = modes.variant == Halves16;
  std::vector<Slot> inputs = {
      useTensorAddress(d, !stores),
      d.literal(isSplit ? uint16_t(d.immediate(stores ? 1 : 2)) : 0)};
  if (!stores)
    return emitForWholeWarp(d, moveRegisters<false>, d.defs(0, registers, B32),
                            inputs);
  std::ranges::copy(d.uses(1 + isSplit, registers, B32),
                    std::back_inserter(inputs));
  emitForWholeWarp(d, moveRegisters<true>, {}, inputs);
}

void decodeTensorCopy(Decoder &d) {
  takeBlockGroup(d);
  Modes &modes = d.modes;
  modes.variant = d.takeOne({"128x256b", "128x128b", "32x128b", "64x128b"});
  if (modes.variant == ToAll)
    d.takeOne({"warpx4"});
  else if (modes.variant == ToEveryOther)
    modes.variant += d.takeOne({"warpx2::02_13", "warpx2::01_23"});
  modes.bytes =
      d.take("b8x16") ? 4 + 2 * d.takeOne({"b4x16_p64", "b6x16_p32"}) : 8;
  d.emit(copy, {}, {useTensorAddress(d, 0), d.use(1, B64)});
}

} // namespace raddle::sim
