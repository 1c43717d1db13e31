// What the asynchronous tensor-core instructions share: matrices in shared
// memory, and the numbers in them.

#pragma once

#include "Machine/Block.h"

namespace raddle::sim {

/// The K of one instruction.
constexpr unsigned depthBytes = 32;

/// Where the pieces of a matrix lie, as a descriptor says.
struct SharedMatrix {
  /// The three addresses are the same in all kinds of descriptor.
  SharedMatrix(uint64_t descriptor, unsigned span, unsigned atom = pieceBytes);

  /// The addresses of the pieces, along the major axis first. A *line* is
  /// contiguous, and lies along M or N if the matrix is `transposed`.
  std::vector<uint32_t> locate(unsigned lines, unsigned lineBytes,
                               bool transposed) const;

  uint32_t start, leading, stride;
  /// Those of its `swizzle`.
  unsigned span, atom;
};

/// Gives each of the 16 codes at the start of a piece a byte.
void spreadCodes(std::byte *piece, unsigned bits, unsigned shift);

/// The bytes of the pieces. One that holds 16 codes of fewer `bits` than 8
/// gives each a byte, as registers and tensor memory do.
std::vector<std::byte> gatherPieces(const Block &block,
                                    std::span<const uint32_t> pieces,
                                    unsigned bits = 8);

/// Integers become floats too: a sum of 32 of their products is exact in f32.
/// `E2M1` has a byte for each number, and `E2M1x2` one for two.
void toFloats(Type type, const void *bytes, std::span<float> values);

/// The K of the `term`th product in a sum. This is the order of `mma.sync`, so
/// all instructions round alike.
SIM_INLINE unsigned depthOfTerm(unsigned term, unsigned depth) {
  unsigned perWord = depth / 8, step = term / 4;
  return ((step >> std::countr_zero(perWord)) * 4 + term % 4) * perWord +
         (step & (perWord - 1));
}

} // namespace raddle::sim
