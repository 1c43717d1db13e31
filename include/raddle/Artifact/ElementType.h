#ifndef RADDLE_ARTIFACT_ELEMENTTYPE_H
#define RADDLE_ARTIFACT_ELEMENTTYPE_H

#include <cstdint>

namespace raddle {

/// The types of a tensor's elements. An i1 takes one byte, which is 0 or 1.
/// The values are stored in artifacts: only append.
enum class ElementType : uint8_t {
  I1,
  I8,
  I16,
  I32,
  I64,
  F8E4M3FN,
  F8E5M2,
  F16,
  BF16,
  F32,
};

} // namespace raddle

#endif // RADDLE_ARTIFACT_ELEMENTTYPE_H
