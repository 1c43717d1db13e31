// The entry point that encodes tensor maps.

#include "Driver/Context.h"
#include "Support/TensorMap.h"

#include <cstring>

namespace raddle::sim {
namespace {

/// By `CUtensorMapDataType`, as far as the simulator goes.
constexpr auto elementBits = std::to_array<uint8_t>(
    {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 0, 32, 0, 4, 4, 6});
constexpr unsigned firstFloatType = 6, tf32Type = 11, firstPackedType = 13;
/// From this type on, every 16 elements are padded to a piece.
constexpr unsigned firstPaddedType = 14;
constexpr unsigned wideAtomSwizzle = 4;

void checkRange(std::string_view name, uint64_t value, uint64_t least,
                uint64_t most) {
  if (value < least || value > most)
    refuse(concat("a tensor map's ", name, " is ", value, ", but must be from ",
                  least, " to ", most));
}

void checkAligned(std::string_view name, uint64_t value,
                  unsigned multiple = pieceBytes) {
  if (value % multiple)
    refuse(concat("a tensor map's ", name, " is ", value,
                  ", but must be a multiple of ", multiple));
}

[[noreturn]] void unsupported(std::string_view what) {
  refuse(concat("the simulator does not support tensor maps with ", what),
         Status::NotSupported);
}

} // namespace

SIM_API cuTensorMapEncodeTiled(std::byte *result, unsigned type, unsigned rank,
                               uint64_t address, const uint64_t *sizes,
                               const uint64_t *strides, const uint32_t *box,
                               const uint32_t *steps, unsigned interleave,
                               unsigned swizzleMode, unsigned promotion,
                               unsigned fill) {
  return enter([&] {
    if (!driver().current().chip().hasClusters())
      refuse("tensor maps need sm_90 or later", Status::NotSupported);
    if (reinterpret_cast<uintptr_t>(&deref(result)) % TensorMap::alignment)
      refuse("a tensor map must be aligned to 64 bytes");
    checkRange("tensorDataType", type, 0, 15);
    checkRange("tensorRank", rank, 1, TensorMap::maxRank);
    checkRange("interleave", interleave, 0, 2);
    checkRange("swizzle", swizzleMode, 0, 6);
    checkRange("l2Promotion", promotion, 0, 3);
    checkRange("oobFill", fill, 0,
               type >= firstFloatType && type < firstPackedType);
    bool isPadded = type >= firstPaddedType;
    unsigned alignment = isPadded ? 2 * pieceBytes : pieceBytes;
    checkAligned("globalAddress", address, alignment);
    if (!elementBits[type])
      unsupported(concat("data type ", type));
    if (interleave || swizzleMode > wideAtomSwizzle)
      unsupported("interleaving, or swizzle atoms that flip or have 64 bytes");
    if ((type >= firstPackedType || swizzleMode == wideAtomSwizzle) &&
        driver().current().chip().sm < 100)
      refuse("packed types and wide swizzle atoms need sm_100 or later");

    TensorMap map = {
        .address = address,
        .rank = uint8_t(rank),
        .swizzleSpan = uint8_t(pieceBytes << std::min(swizzleMode, 3U)),
        .swizzleAtom = uint8_t(pieceBytes << (swizzleMode == wideAtomSwizzle)),
        .elementBits = elementBits[type],
        .payload = uint8_t(isPadded ? 2 * elementBits[type] : pieceBytes),
        .fillsWithNan = fill != 0,
        .roundsToTf32 = type == tf32Type};
    for (unsigned axis = 0; axis < rank; ++axis) {
      auto name = [&](std::string_view array) {
        return concat(array, "[", axis, "]");
      };
      map.sizes[axis] = (&deref(sizes))[axis];
      checkRange(name("globalDim"), sizes[axis], 1, uint64_t(1) << 32);
      checkRange(name("boxDim"), (&deref(box))[axis], 1, 256);
      checkRange(name("elementStrides"), (&deref(steps))[axis], 1, 8);
      map.steps[axis] = axis ? steps[axis] : 1;
      map.counts[axis] = (box[axis] + map.steps[axis] - 1) / map.steps[axis];
      if (axis + 1 == rank)
        break;
      map.strides[axis + 1] = (&deref(strides))[axis];
      checkRange(name("globalStrides"), strides[axis], 0,
                 (uint64_t(1) << 40) - 1);
      checkAligned(name("globalStrides"), strides[axis], alignment);
    }
    if (type >= firstPackedType)
      checkAligned("globalDim[0]", sizes[0], isPadded ? 128 : 2);
    if (isPadded)
      checkRange("boxDim[0]", box[0], 128, 128);
    uint64_t rowBytes = map.counts[0] * (isPadded ? 8 : map.elementBits) / 8;
    checkAligned("boxDim[0] in bytes", rowBytes);
    if (swizzleMode)
      checkRange("swizzled boxDim[0] in bytes", rowBytes, pieceBytes,
                 map.swizzleSpan);
    if (rowBytes < map.swizzleSpan)
      unsupported("a box that is narrower than its swizzle");
    std::memset(result, 0, TensorMap::bytes);
    std::memcpy(result, &map, sizeof(map));
  });
}

} // namespace raddle::sim
