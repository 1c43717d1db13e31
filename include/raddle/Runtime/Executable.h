#pragma once

#include "raddle/Runtime/Device.h"

namespace raddle::runtime {

/// A program with its kernels and weights on a device. It never changes, so any
/// number of threads may call it, each through its own `Context`.
class Executable {
public:
  /// Throws `Error` if the program is invalid or the device cannot run it.
  Executable(std::shared_ptr<const artifact::Program> program,
             std::shared_ptr<const Device> device);

  /// With only the target that suits the device best.
  const artifact::Program &getProgram() const { return *program; }
  const std::shared_ptr<const Device> &getDevice() const { return device; }

  /// The driver's `CUfunction`.
  void *getKernel(size_t index) const { return kernels[index]; }
  uint64_t getWeightAddress(size_t index) const {
    return weights[index].getAddress();
  }

private:
  void loadKernel(const artifact::Kernel &kernel);
  void prepareClusters(size_t kernel, uint32_t blocks) const;

  std::shared_ptr<const artifact::Program> program;
  std::shared_ptr<const Device> device;
  std::vector<std::shared_ptr<void>> modules;
  std::vector<void *> kernels;
  std::vector<DeviceMemory> weights;
};

} // namespace raddle::runtime
