#include "Instructions/MatrixOperands.h"

#include <cstring>

namespace raddle::sim {

SharedMatrix::SharedMatrix(uint64_t descriptor, unsigned span, unsigned atom)
    : start((descriptor & 0x3fff) * pieceBytes),
      leading((descriptor >> 16 & 0x3fff) * pieceBytes),
      stride((descriptor >> 32 & 0x3fff) * pieceBytes), span(span), atom(atom) {
}

std::vector<uint32_t> SharedMatrix::locate(unsigned lines, unsigned lineBytes,
                                           bool transposed) const {
  // The lines of one period of the swizzle are contiguous, `span` bytes each.
  unsigned periodBits = std::countr_zero(8 * pieceBytes / atom);
  unsigned spanBits = std::countr_zero(span);
  auto [across, down] = transposed && span == pieceBytes
                            ? std::pair(stride, leading)
                            : std::pair(leading, stride);
  std::vector<uint32_t> pieces(size_t(lines) * lineBytes / pieceBytes);
  auto piece = pieces.begin();
  for (unsigned line = 0; line < lines; ++line)
    for (unsigned offset = 0; offset < lineBytes; offset += pieceBytes)
      *piece++ =
          swizzle(start + (line >> periodBits) * down +
                      (line & ((1U << periodBits) - 1)) * span +
                      (offset >> spanBits) * across + (offset & (span - 1)),
                  span, atom);
  return pieces;
}

void spreadCodes(std::byte *piece, unsigned bits, unsigned shift) {
  __uint128_t codes;
  std::memcpy(&codes, piece, pieceBytes);
  for (unsigned code = 0; code < pieceBytes; ++code, codes >>= bits)
    piece[code] = std::byte(extend(codes, bits, false) << shift);
}

std::vector<std::byte> gatherPieces(const Block &block,
                                    std::span<const uint32_t> pieces,
                                    unsigned bits) {
  std::vector<std::byte> bytes(pieces.size() * pieceBytes);
  for (size_t i = 0; i < pieces.size(); ++i) {
    std::byte *piece = &bytes[i * pieceBytes];
    std::memcpy(piece, &block.shared[pieces[i]], pieceBytes);
    // Four bits lie in the middle of their byte, and six at its bottom.
    if (bits < 8)
      spreadCodes(piece, bits, 6 - bits);
  }
  return bytes;
}

namespace {

template <typename Stored, typename Widen>
SIM_INLINE void widenAll(const std::byte *bytes, std::span<float> values,
                         Widen widenOne) {
  for (size_t i = 0; i < values.size(); ++i) {
    Stored bits;
    std::memcpy(&bits, bytes + i * sizeof(bits), sizeof(bits));
    values[i] = widenOne(bits);
  }
}

template <typename Stored, Format F, unsigned Shift = 0>
SIM_INLINE void widenFloats(const std::byte *bytes, std::span<float> values) {
  widenAll<Stored>(bytes, values,
                   [](uint32_t x) { return widen<F>(x >> Shift); });
}

SIM_INLINE void widenAny(Type type, const std::byte *bytes,
                         std::span<float> values) {
  using enum Type;
  switch (type) {
  case F16:
    return widenFloats<uint16_t, f16Format>(bytes, values);
  case BF16:
    return widenFloats<uint16_t, bf16Format>(bytes, values);
  case TF32:
    return widenFloats<uint32_t, tf32Format, 13>(bytes, values);
  case E4M3:
  case UE4M3:
    return widenFloats<uint8_t, e4m3Format>(bytes, values);
  case E5M2:
    return widenFloats<uint8_t, e5m2Format>(bytes, values);
  case E3M2:
    return widenFloats<uint8_t, e3m2Format>(bytes, values);
  case E2M3:
    return widenFloats<uint8_t, e2m3Format>(bytes, values);
  case E2M1:
    return widenFloats<uint8_t, e2m1Format, 2>(bytes, values);
  case E2M1x2:
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = widen<e2m1Format>(uint32_t(bytes[i / 2]) >> i % 2 * 4);
    return;
  case UE8M0:
    return widenAll<uint8_t>(bytes, values, decodePowerOfTwo);
  case S8:
    return widenAll<int8_t>(bytes, values, [](int8_t x) { return float(x); });
  default:
    return widenAll<uint8_t>(bytes, values, [](uint8_t x) { return float(x); });
  }
}

} // namespace

void toFloats(Type type, const void *bytes, std::span<float> values) {
  static const auto run = vectorized<widenAny>();
  run(type, static_cast<const std::byte *>(bytes), values);
  if (type == Type::UE4M3)
    for (float &value : values)
      value = std::fabs(value);
}

} // namespace raddle::sim
