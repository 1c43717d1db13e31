#include "Machine/Transfer.h"

#include <cstring>

namespace raddle::sim {

/// To nearest, ties to even; NaNs stay as they are.
static void roundToTf32(std::byte *piece) {
  std::array<uint32_t, pieceBytes / 4> words;
  std::memcpy(words.data(), piece, pieceBytes);
  constexpr uint32_t exponent = 0x7f800000;
  for (uint32_t &word : words)
    if ((word & exponent) != exponent)
      word = (word + 0xfff + (word >> 13 & 1)) & ~0x1fffU;
  std::memcpy(piece, words.data(), pieceBytes);
}

void Transfer::load() const {
  if (!words.empty()) {
    std::copy_n(words.data(), words.size(), shared + pieces.front().address);
    return;
  }
  for (auto [far, address, bytes] : pieces) {
    if (bytes == pieceBytes) {
      std::memcpy(shared + address, far, pieceBytes);
      continue;
    }
    std::fill_n(shared + address, payload, fill);
    std::copy_n(far, bytes, shared + address);
  }
  if (roundsToTf32)
    for (const Piece &piece : pieces)
      roundToTf32(shared + piece.address);
}

void Transfer::store() const {
  for (auto [far, address, bytes] : pieces)
    std::copy_n(shared + address, bytes, far);
}

void MBarrier::advanceIfComplete() {
  if (pending || pendingBytes)
    return;
  released.join(agent);
  completed = released;
  pending = expected;
  ++phase;
}

void MBarrier::landLoads() {
  for (; !pending && !loads.empty(); loads.pop_front()) {
    loads.front().load();
    pendingBytes -= int64_t(loads.front().bytes());
    ++agent.time;
    advanceIfComplete();
  }
}

} // namespace raddle::sim
