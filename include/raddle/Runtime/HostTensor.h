#ifndef RADDLE_RUNTIME_HOSTTENSOR_H
#define RADDLE_RUNTIME_HOSTTENSOR_H

#include "raddle/Artifact/ElementType.h"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace raddle {

/// A dense, row-major tensor in host memory.
struct HostTensor {
  ElementType type = ElementType::F32;
  std::vector<int64_t> shape;
  std::vector<std::byte> data;
};

} // namespace raddle

#endif // RADDLE_RUNTIME_HOSTTENSOR_H
