// What the simulator keeps in a `CUtensorMap`.

#pragma once

#include <array>
#include <cstdint>

namespace raddle::sim {

/// Swizzles and bulk copies move pieces of this size.
constexpr unsigned pieceBytes = 16;

/// Where a swizzle over rows of `span` bytes puts a shared address. A span of
/// one piece moves nothing. The bytes of an `atom` stay together.
inline uint32_t swizzle(uint32_t address, unsigned span, unsigned atom) {
  return address ^ ((address >> 7) * atom & (span - atom));
}

struct TensorMap {
  static constexpr unsigned maxRank = 5, bytes = 128, alignment = 64;
  static constexpr uint64_t encoded = 0x70616d726f736e65;

  uint64_t signature = encoded;
  uint64_t address = 0;
  /// Innermost first. Strides are in bytes, and the first is not used.
  std::array<uint64_t, maxRank> sizes = {}, strides = {};
  /// How many elements a copy moves along each axis, and how far apart.
  std::array<uint16_t, maxRank> counts = {};
  std::array<uint8_t, maxRank> steps = {};
  uint8_t rank = 0, swizzleSpan = pieceBytes, swizzleAtom = pieceBytes;
  uint8_t elementBits = 0;
  /// The bytes of a piece in shared memory that hold data. The rest is a gap.
  uint8_t payload = pieceBytes;
  bool fillsWithNan = false, roundsToTf32 = false;
};
static_assert(sizeof(TensorMap) <= TensorMap::bytes);

} // namespace raddle::sim
