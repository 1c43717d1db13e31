#ifndef RADDLE_RUNTIME_COMPARE_H
#define RADDLE_RUNTIME_COMPARE_H

#include "raddle/Runtime/HostTensor.h"

#include <optional>
#include <string>

namespace raddle {

struct Comparison {
  bool matches = false;
  /// The largest error or, on a mismatch, the number of wrong elements and the
  /// index and values of the worst.
  std::string summary;
};

/// Integers must be equal, and NaNs and infinities in the same places. Any
/// other float may be off by `tolerance` times the largest finite magnitude in
/// `expected`; the default depends on the type. Unless `tolerance` is 0, a few
/// fp8 elements may also be one step of their format apart.
Comparison compare(const HostTensor &actual, const HostTensor &expected,
                   std::optional<double> tolerance = std::nullopt);

} // namespace raddle

#endif // RADDLE_RUNTIME_COMPARE_H
