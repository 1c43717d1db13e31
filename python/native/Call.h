#pragma once

#include "raddle/Runtime/Context.h"

namespace raddle::python {

/// Describes a tensor, apart from its address.
struct Layout {
  ElementType type;
  Shape shape;
  /// The strides in elements, which are empty for a dense tensor.
  Shape strides;
};

/// A call of one function with its sizes checked, to be made any number of
/// times. The addresses are those of the arguments, then of the results.
/// Failures throw `Error`.
class Call {
public:
  Call(std::shared_ptr<const artifact::Program> program, size_t function,
       std::vector<Layout> arguments);

  std::span<const Layout> getResults() const {
    return std::span(tensors).subspan(numArguments);
  }

  /// The launches of the first target, for tensors that are aligned.
  std::vector<runtime::LaunchRecord> getLaunches() const;

  /// Enough for each of the targets.
  int64_t getWorkspaceBytes() const;

  /// Completes the addresses of the first arguments. The others have no
  /// elements, and `fresh` has the results that are not written in place.
  std::vector<uint64_t> place(std::span<const uint64_t> arguments,
                              std::span<const uint64_t> fresh) const;

  /// Throws if `run` would refuse the addresses.
  void check(std::span<const uint64_t> addresses) const;

  /// Enqueues the kernels, on device memory. A `workspace` of 0 is the
  /// context's.
  void run(runtime::Context &context, std::span<const uint64_t> addresses,
           uint64_t workspace = 0) const;

  /// Runs on host memory and waits. The device uses that memory in place if
  /// `maps` is set, and otherwise gets a copy.
  void runOnHost(runtime::Context &context, std::span<const uint64_t> addresses,
                 bool maps) const;

private:
  std::vector<TensorRef> refer(std::span<const uint64_t> addresses) const;
  /// The plan's expressions, for tensors that are aligned.
  std::vector<int64_t> evaluate(const artifact::Function &plan) const;

  std::shared_ptr<const artifact::Program> program;
  size_t function;
  size_t numArguments;
  std::vector<Layout> tensors;
};

} // namespace raddle::python
