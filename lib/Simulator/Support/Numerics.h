// Floating-point formats and rounding.

#pragma once

#include "Support/Host.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace raddle::sim {

enum class Rounding : uint8_t { Nearest, Zero, Down, Up, NearestAway };

struct Format {
  unsigned exponentBits;
  unsigned fractionBits;
  /// Without infinities, the top exponent holds numbers and a single NaN.
  bool hasInfinity = true;
  bool hasNan = true;

  constexpr int bias() const { return (1 << (exponentBits - 1)) - 1; }
  constexpr unsigned width() const { return 1 + exponentBits + fractionBits; }
  constexpr uint64_t sign() const { return uint64_t(1) << (width() - 1); }
  constexpr uint64_t nan() const { return sign() - 1; }
  constexpr uint64_t minNormal() const { return uint64_t(1) << fractionBits; }
  /// The code above the largest finite number.
  constexpr uint64_t overflow() const {
    return hasInfinity ? sign() - minNormal() : sign() - hasNan;
  }
};

constexpr Format f64Format = {11, 52}, f32Format = {8, 23},
                 tf32Format = {8, 10}, bf16Format = {8, 7}, f16Format = {5, 10},
                 e5m2Format = {5, 2}, e4m3Format = {4, 3, false},
                 e3m2Format = {3, 2, false, false},
                 e2m3Format = {2, 3, false, false},
                 e2m1Format = {2, 1, false, false};

/// The value of a ue8m0, which has no sign, no zero and no infinity.
SIM_INLINE float decodePowerOfTwo(uint8_t code) {
  return std::bit_cast<float>(uint32_t(code) << 23 |
                              (code == 0 || code == 0xff ? 1U << 22 : 0));
}

/// The value of the low bits of `bits`.
double decode(Format format, uint64_t bits);

/// Rounds once. With `saturate`, overflow and infinity give the largest finite
/// number. Any NaN gives the canonical one.
uint64_t encode(Format format, double value,
                Rounding rounding = Rounding::Nearest, bool saturate = false);

/// Rounds `magnitude` times two to the `exponent`.
uint64_t encodeScaled(Format format, bool negative, uint64_t magnitude,
                      int exponent, Rounding rounding, bool saturate);

/// Replaces a subnormal number by a zero of its sign.
SIM_INLINE uint64_t flushSubnormal(Format format, uint64_t bits) {
  return (bits & format.nan()) < format.minNormal() ? bits & format.sign()
                                                    : bits;
}

SIM_INLINE float flushSubnormal(float value) {
  return std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

/// The `.sat` modifier: clamps to [0, 1], and NaN gives 0.
template <typename T>
SIM_INLINE T clampToUnit(T value) {
  return value > 0 ? (value < 1 ? value : 1) : 0;
}

/// `decode` without branches, for formats narrower than f32.
template <Format F>
SIM_INLINE float widen(uint32_t bits) {
  constexpr unsigned shift = 23 - F.fractionBits;
  if constexpr (F.exponentBits == 8) {
    return std::bit_cast<float>(bits << shift);
  } else {
    constexpr uint32_t rebias = (127 - F.bias()) << 23;
    constexpr uint32_t minNormal = rebias + (1 << 23);
    uint32_t code = bits & uint32_t(F.nan()), moved = code << shift;
    float subnormal = std::bit_cast<float>(moved + minNormal) -
                      std::bit_cast<float>(minNormal);
    uint32_t result = int(code) < int(F.minNormal())
                          ? std::bit_cast<uint32_t>(subnormal)
                          : moved + rebias;
    result |= int(code) >= int(F.overflow()) ? 0x7f800000 : 0;
    return std::bit_cast<float>(result | (bits << (32 - F.width()) & 1U << 31));
  }
}

/// `encode` to the nearest without branches, for formats narrower than f32.
template <Format F, bool Saturate>
SIM_INLINE uint32_t narrow(float value) {
  constexpr unsigned shift = 23 - F.fractionBits;
  constexpr uint32_t rebias = (127 - F.bias()) << 23;
  uint32_t bits = std::bit_cast<uint32_t>(value), size = bits & 0x7fffffff;
  uint32_t code =
      (size - rebias + (1 << (shift - 1)) - 1 + (size >> shift & 1)) >> shift;
  if constexpr (F.exponentBits < 8) {
    // Adding a number whose last place is one subnormal step does the rounding.
    constexpr uint32_t step = rebias + ((shift + 1) << 23);
    float sum = std::fabs(value) + std::bit_cast<float>(step);
    code =
        size < rebias + (1 << 23) ? std::bit_cast<uint32_t>(sum) - step : code;
  }
  code = std::min(code, uint32_t(F.overflow() - Saturate));
  code |= bits >> 31 << (F.width() - 1);
  return size > 0x7f800000 ? uint32_t(F.nan()) : code;
}

} // namespace raddle::sim
