#ifndef RADDLE_RUNTIME_HOSTCALL_H
#define RADDLE_RUNTIME_HOSTCALL_H

#include "raddle/Runtime/Context.h"
#include "raddle/Runtime/HostTensor.h"

namespace raddle::runtime {

enum class Placement : uint8_t {
  Aligned,
  /// One element off, where the program was promised no alignment, and with a
  /// gap of one element after each dynamic stride. This takes a call through
  /// its general schedules.
  Misaligned,
};

/// Copies the arguments to the device, with the strides that they declare,
/// calls the function, waits for it and copies the results back. Throws
/// `Error`.
std::vector<HostTensor> callFromHost(Context &context, size_t function,
                                     std::span<const HostTensor> arguments,
                                     Placement placement = Placement::Aligned);

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_HOSTCALL_H
