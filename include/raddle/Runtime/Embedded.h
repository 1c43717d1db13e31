#pragma once

#include "raddle/Runtime/HostCall.h"

#include <mutex>

namespace raddle::runtime {

/// A program that a host's generated code calls with tensors in host memory,
/// which `frame` describes as raddle-c/Embedded.h says. Calls take turns.
/// Failures throw `Error`.
class EmbeddedProgram {
public:
  /// `artifact` must outlive this.
  EmbeddedProgram(std::span<const std::byte> artifact, DeviceKind kind);

  void inferResults(size_t function, int64_t *frame) const;
  void call(size_t function, const int64_t *frame,
            Placement placement = Placement::Aligned);

  const Context &getContext() const { return context; }

private:
  std::mutex turn;
  Context context;
};

} // namespace raddle::runtime
