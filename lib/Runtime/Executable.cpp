#include "raddle/Runtime/Executable.h"

#include "Driver.h"
#include "Limits.h"
#include "raddle/Artifact/Verify.h"

namespace raddle::runtime {

Executable::Executable(std::shared_ptr<const artifact::Program> source,
                       std::shared_ptr<const Device> target)
    : program(std::move(source)), device(std::move(target)) {
  artifact::verify(*program);
  device->checkCanRun(*program);
  Device::Scope scope(*device);
  for (const artifact::Kernel &kernel : program->kernels)
    loadKernel(kernel);
  const Driver &driver = device->getDriver();
  for (const artifact::Function &function : program->functions)
    for (const artifact::Launch &launch : function.launches)
      if (launch.clusterSize > portableClusterSize)
        driver.check(
            driver.cuFuncSetAttribute(kernels[launch.kernel],
                                      cuda::functionAllowsLargeClusters, 1),
            concat("allow clusters of ", launch.clusterSize, " blocks on ",
                   device->getDescription()));
  for (const artifact::Weight &weight : program->weights) {
    weights.push_back(DeviceMemory::allocate(device, weight.data.size()));
    weights.back().upload(0, weight.data);
  }
}

void Executable::loadKernel(const artifact::Kernel &kernel) {
  const Driver &driver = device->getDriver();
  std::string action = "load kernel " + kernel.name;

  // A later chip, an older driver and the simulator all refuse the cubin.
  void *module = nullptr;
  if (kernel.cubin.empty() ||
      driver.cuModuleLoadData(&module, kernel.cubin.data()))
    driver.check(driver.cuModuleLoadData(&module, kernel.ptx.c_str()), action);
  modules.emplace_back(module, [device = device](void *loaded) {
    Device::Scope scope(*device);
    device->getDriver().cuModuleUnload(loaded);
  });

  void *function = nullptr;
  driver.check(
      driver.cuModuleGetFunction(&function, module, kernel.name.c_str()),
      action);
  driver.check(driver.cuFuncSetAttribute(function,
                                         cuda::functionMaxDynamicSharedBytes,
                                         static_cast<int>(kernel.sharedBytes)),
               action);
  kernels.push_back(function);
}

} // namespace raddle::runtime
