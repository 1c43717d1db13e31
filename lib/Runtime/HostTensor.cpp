#include "raddle/Runtime/HostTensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace raddle {
namespace {

/// A binary format that is narrower than f32.
class FloatFormat {
public:
  explicit FloatFormat(ElementType type)
      : mantissaBits(type == ElementType::F16        ? 10
                     : type == ElementType::BF16     ? 7
                     : type == ElementType::F8E4M3FN ? 3
                                                     : 2),
        signBit(1u << (8 * byteWidth(type) - 1)),
        minExponent(2 - static_cast<int>(signBit >> (mantissaBits + 1))),
        hasInfinity(type != ElementType::F8E4M3FN),
        limit(hasInfinity ? signBit - (1u << mantissaBits) : signBit - 2) {}

  double decode(uint32_t bits) const {
    uint32_t code = bits & (signBit - 1);
    double magnitude = NAN;
    if (code == limit && hasInfinity) {
      magnitude = INFINITY;
    } else if (code <= limit) {
      int binade = std::max(static_cast<int>(code >> mantissaBits) - 1, 0);
      magnitude = std::ldexp(code - (binade << mantissaBits),
                             minExponent + binade - mantissaBits);
    }
    return bits & signBit ? -magnitude : magnitude;
  }

  uint32_t encode(double value) const {
    uint32_t sign = std::signbit(value) ? signBit : 0;
    if (std::isnan(value))
      return sign | (signBit - 1);
    if (std::isinf(value))
      return sign | limit;
    // Codes are consecutive, so a mantissa that rounds up carries by itself.
    int exponent = std::max(std::ilogb(value), minExponent);
    auto steps = static_cast<uint32_t>(
        std::nearbyint(std::ldexp(std::abs(value), mantissaBits - exponent)));
    return sign |
           std::min(((exponent - minExponent) << mantissaBits) + steps, limit);
  }

private:
  int mantissaBits;
  uint32_t signBit;
  int minExponent;
  bool hasInfinity;
  /// The code of infinity or, if there is none, of the largest number.
  uint32_t limit;
};

} // namespace

HostTensor HostTensor::zeros(ElementType type, std::vector<int64_t> shape) {
  std::vector<std::byte> data(byteSize(type, shape));
  return {type, std::move(shape), std::move(data)};
}

int64_t HostTensor::numElements() const {
  return static_cast<int64_t>(data.size() / byteWidth(type));
}

int64_t HostTensor::getInteger(int64_t index) const {
  unsigned width = byteWidth(type), unusedBits = 64 - 8 * width;
  int64_t bits = 0;
  std::memcpy(&bits, &data[index * width], width);
  return bits << unusedBits >> unusedBits;
}

void HostTensor::setInteger(int64_t index, int64_t value) {
  unsigned width = byteWidth(type);
  if (type == ElementType::I1)
    value &= 1;
  std::memcpy(&data[index * width], &value, width);
}

double HostTensor::getFloat(int64_t index) const {
  auto bits = static_cast<uint32_t>(getInteger(index));
  return type == ElementType::F32 ? std::bit_cast<float>(bits)
                                  : FloatFormat(type).decode(bits);
}

void HostTensor::setFloat(int64_t index, double value) {
  setInteger(index, type == ElementType::F32
                        ? std::bit_cast<uint32_t>(static_cast<float>(value))
                        : FloatFormat(type).encode(value));
}

} // namespace raddle
