#include "Support/Numerics.h"

#include <limits>

namespace raddle::sim {

double decode(Format format, uint64_t bits) {
  if (format.width() == 64)
    return std::bit_cast<double>(bits);
  uint64_t code = bits & format.nan();
  double size = std::numeric_limits<double>::quiet_NaN();
  if (code < format.overflow()) {
    uint64_t exponent = std::max<uint64_t>(code >> format.fractionBits, 1);
    uint64_t significand = code - ((exponent - 1) << format.fractionBits);
    uint64_t scale = exponent + 1023 - format.bias() - format.fractionBits;
    size = double(significand) * std::bit_cast<double>(scale << 52);
  } else if (code != format.nan() && code == format.overflow()) {
    size = std::numeric_limits<double>::infinity();
  }
  return bits & format.sign() ? -size : size;
}

uint64_t encode(Format format, double value, Rounding rounding, bool saturate) {
  bool negative = std::signbit(value);
  if (std::isnan(value))
    return format.nan();
  if (std::isinf(value))
    return (negative ? format.sign() : 0) | (format.overflow() - saturate);
  uint64_t code = std::bit_cast<uint64_t>(value) & f64Format.nan();
  uint64_t exponent = std::max<uint64_t>(code >> 52, 1);
  return encodeScaled(format, negative, code - ((exponent - 1) << 52),
                      int(exponent) - 1075, rounding, saturate);
}

uint64_t encodeScaled(Format format, bool negative, uint64_t magnitude,
                      int exponent, Rounding rounding, bool saturate) {
  uint64_t sign = negative ? format.sign() : 0;
  if (!magnitude)
    return sign;
  int leading = exponent + 63 - std::countl_zero(magnitude);
  int biased = std::max(leading + format.bias(), 1);
  int dropped = biased - format.bias() - int(format.fractionBits) - exponent;

  // The kept bits are in the upper word and the dropped ones in the lower.
  __uint128_t split =
      dropped > 64 ? 1 : __uint128_t(magnitude) << (64 - dropped);
  auto kept = uint64_t(split >> 64), rest = uint64_t(split);
  constexpr uint64_t half = uint64_t(1) << 63;
  bool outward = rounding == (negative ? Rounding::Down : Rounding::Up);
  bool inward = false;
  if (rounding == Rounding::Nearest)
    kept += rest > half || (rest == half && kept % 2);
  else if (rounding == Rounding::NearestAway)
    kept += rest >= half;
  else if (outward)
    kept += rest != 0;
  else
    inward = true;

  uint64_t code = (uint64_t(biased - 1) << format.fractionBits) + kept;
  return sign | std::min(code, format.overflow() - (saturate || inward));
}

} // namespace raddle::sim
