#include "raddle/Runtime/Executable.h"

#include "Driver.h"
#include "Limits.h"
#include "raddle/Artifact/Variants.h"
#include "raddle/Artifact/Verify.h"

#include <set>

namespace raddle::runtime {

Executable::Executable(std::shared_ptr<const artifact::Program> source,
                       std::shared_ptr<const Device> target)
    : program(std::move(source)), device(std::move(target)) {
  artifact::verify(*program);
  std::string best = device->chooseTarget(*program);
  if (!program->variants.empty())
    program =
        std::make_shared<artifact::Program>(artifact::onlyFor(*program, best));
  Device::Scope scope(*device);
  for (const artifact::Kernel &kernel : program->kernels)
    loadKernel(kernel);
  std::set<std::pair<uint32_t, uint32_t>> clusters;
  // The other weights are initial values, which stay on the host.
  std::set<uint32_t> read;
  for (const artifact::Function &function : program->functions) {
    for (const artifact::Launch &launch : function.launches)
      if (launch.clusterSize > 1)
        clusters.emplace(launch.kernel, launch.clusterSize);
    for (auto [kind, index] : function.buffers)
      if (kind == artifact::Buffer::Kind::Weight)
        read.insert(index);
  }
  for (auto [kernel, blocks] : clusters)
    prepareClusters(kernel, blocks);
  weights.resize(program->weights.size());
  for (uint32_t index : read)
    weights[index] =
        DeviceMemory::holding(device, program->weights[index].data);
}

/// A chip with multiprocessors switched off, or a share of one, may have no
/// group of them that holds a cluster.
void Executable::prepareClusters(size_t index, uint32_t blocks) const {
  const Driver &driver = device->getDriver();
  const artifact::Kernel &kernel = program->kernels[index];
  std::string action = concat("run kernel ", kernel.name, " in clusters of ",
                              blocks, " blocks on ", device->getDescription());
  if (blocks > portableClusterSize)
    driver.check(driver.cuFuncSetAttribute(
                     kernels[index], cuda::functionAllowsLargeClusters, 1),
                 action);
  if (!driver.cuOccupancyMaxActiveClusters)
    return;
  cuda::LaunchAttribute size = {cuda::launchClusterDimension, {blocks, 1, 1}};
  cuda::LaunchConfig config = {.grid = {blocks, 1, 1},
                               .block = {kernel.threads, 1, 1},
                               .sharedBytes = kernel.sharedBytes,
                               .attributes = &size,
                               .attributeCount = 1};
  constexpr const char *advice = "; compile for sm_89, which has no clusters, "
                                 "or pin a schedule with smaller ones";
  int count = 0;
  if (int status =
          driver.cuOccupancyMaxActiveClusters(&count, kernels[index], &config))
    driver.fail(status, action, advice);
  if (count == 0)
    throw Error("cannot ", action, ": it has no room for one", advice);
}

/// The first CUDA whose driver compiles `ptx`.
static std::string leastCudaFor(const std::string &ptx) {
  constexpr std::pair<const char *, const char *> firstToKnow[] = {
      {"7.0", "12.0"}, {"7.1", "12.0"}, {"8.4", "12.4"},
      {"8.6", "12.8"}, {"8.7", "12.8"}, {"8.8", "12.9"}};
  for (auto [version, cuda] : firstToKnow)
    if (ptx.find(concat(".version ", version)) != std::string::npos)
      return concat("CUDA ", cuda, " or later");
  return "a later CUDA";
}

void Executable::loadKernel(const artifact::Kernel &kernel) {
  const Driver &driver = device->getDriver();
  std::string action = "load kernel " + kernel.name;

  // A later chip, an older driver and the simulator all refuse the cubin.
  void *module = nullptr;
  if (kernel.cubin.empty() ||
      driver.cuModuleLoadData(&module, kernel.cubin.data()))
    if (int status = driver.cuModuleLoadData(&module, kernel.ptx.c_str()))
      driver.fail(status, action,
                  status == cuda::errorUnsupportedPtxVersion
                      ? concat("; code for ", program->target,
                               " needs NVIDIA's driver for ",
                               leastCudaFor(kernel.ptx))
                      : "");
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
