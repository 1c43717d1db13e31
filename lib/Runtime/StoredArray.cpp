#include "raddle/Runtime/StoredArray.h"

#include "raddle/Artifact/Error.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace raddle {
namespace {

std::string spellType(const StoredArray &array) {
  if (array.kind == 'b')
    return "bool";
  if (array.kind == 'V')
    return concat("bytes of no type, which can stand only for ",
                  spell(array.narrow));
  if (array.narrow != ElementType::F16)
    return spell(array.narrow);
  return concat(array.kind == 'f'   ? "float"
                : array.kind == 'u' ? "uint"
                                    : "int",
                8 * array.width);
}

/// Stores the elements of a file in a tensor of another type or byte order.
class Converter {
public:
  Converter(const StoredArray &array, HostTensor &tensor)
      : array(array), tensor(tensor) {}

  void store(int64_t index, const char *source) {
    uint64_t bits = 0;
    std::memcpy(&bits, source, array.width);
    if (array.isBigEndian)
      bits = __builtin_bswap64(bits) >> (64 - 8 * array.width);
    if (isFloat(tensor.type))
      storeFloat(index, toFloat(bits));
    else
      tensor.setInteger(index, toInteger(bits));
  }

private:
  void storeFloat(int64_t index, double value) {
    // The one type without infinities saturates instead, from its last tie on.
    constexpr double kLastTieOfE4M3 = 464;
    tensor.setFloat(index, value);
    if (tensor.type == ElementType::F8E4M3FN
            ? std::abs(value) > kLastTieOfE4M3
            : std::isinf(tensor.getFloat(index)) && !std::isinf(value))
      throw Error("the array holds ", value, ", which does not fit ",
                  spell(tensor.type));
  }

  double toFloat(uint64_t bits) {
    if (array.width == 8)
      return std::bit_cast<double>(bits);
    if (array.width == 4)
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    narrow.setInteger(0, static_cast<int64_t>(bits));
    return narrow.getFloat(0);
  }

  int64_t toInteger(uint64_t bits) const {
    if (array.kind == 'b')
      return bits != 0;
    auto signExtend = [](uint64_t value, unsigned bytes) {
      return static_cast<int64_t>(value << (64 - 8 * bytes)) >>
             (64 - 8 * bytes);
    };
    unsigned width = byteWidth(tensor.type);
    bool isSigned = array.kind == 'i';
    int64_t value = signExtend(bits, isSigned ? array.width : 8);
    // Integer types are signless: an unsigned array may use all of their bits.
    if (isSigned ? signExtend(value, width) != value
                 : std::bit_width(bits) > 8 * width)
      throw Error("the array holds ", isSigned ? concat(value) : concat(bits),
                  ", which does not fit ", spell(tensor.type));
    return value;
  }

  const StoredArray &array;
  HostTensor &tensor;
  HostTensor narrow = HostTensor::zeros(array.narrow, {});
};

} // namespace

bool StoredArray::suits(ElementType type) const {
  return kind == 'V' ? type == narrow
                     : (kind == 'u' ? 'i' : kind) == kindOf(type);
}

HostTensor StoredArray::convert(ElementType type) const {
  if (!suits(type))
    throw Error("expected elements of type ", spell(type),
                ", but the array holds ", spellType(*this));
  HostTensor tensor = HostTensor::zeros(type, shape);
  int64_t count = tensor.numElements();
  if (count == 0)
    return tensor;
  if (kind != 'b' && width == byteWidth(type) && !isBigEndian &&
      !isFortranOrder && (kind != 'f' || width == 4 || narrow == type)) {
    std::memcpy(tensor.data.data(), data.data(), data.size());
    return tensor;
  }
  Converter converter(*this, tensor);
  for (int64_t stored = 0; stored < count; ++stored) {
    int64_t index = stored;
    if (isFortranOrder) {
      int64_t remaining = std::exchange(index, 0);
      for (int64_t size : shape) {
        index = index * size + remaining % size;
        remaining /= size;
      }
    }
    converter.store(index, &data[stored * width]);
  }
  return tensor;
}

} // namespace raddle
