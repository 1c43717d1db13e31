// Entry points that load modules and launch their kernels.

#include "Driver/Context.h"

#include <cstdio>
#include <cstring>
#include <utility>

namespace raddle::sim {
namespace {

/// The values of `CUjit_option` that the simulator acts on.
enum JitOption : uint8_t { InfoLog = 3, InfoLogBytes, ErrorLog, ErrorLogBytes };

/// The values of `CUfunction_attribute`.
enum FunctionAttribute : uint8_t {
  MaxThreads = 0,
  StaticSharedBytes = 1,
  ConstantBytes = 2,
  LocalBytes = 3,
  PtxVersion = 5,
  BinaryVersion = 6,
  MaxDynamicSharedBytes = 8,
  SharedCarveout = 9,
  NonPortableClusterSizeAllowed = 14,
};

/// `CUlaunchAttribute`
struct LaunchAttribute {
  enum Id : uint8_t {
    Ignore = 0,
    AccessPolicyWindow = 1,
    Cooperative = 2,
    SynchronizationPolicy = 3,
    ClusterDimension = 4,
    ClusterSchedulingPolicy = 5,
    ProgrammaticStreamSerialization = 6,
    Priority = 8,
  };
  int id;
  alignas(8) std::array<uint32_t, 16> value;
};

/// `CUlaunchConfig`
struct LaunchRequest {
  Dim3 grid, block;
  unsigned sharedBytes;
  Stream *stream;
  const LaunchAttribute *attributes;
  unsigned attributeCount;
};

/// Fills the log that `option` asks for; the next option is its size.
void writeLog(std::span<const int> options, void **values, JitOption option,
              const std::string &text) {
  auto buffer = std::ranges::find(options, option);
  auto size = std::ranges::find(options, option + 1);
  if (buffer == options.end() || size == options.end())
    return;
  auto *log = static_cast<char *>(values[buffer - options.begin()]);
  void *&sizeValue = values[size - options.begin()];
  auto room = unsigned(reinterpret_cast<uintptr_t>(sizeValue));
  if (!log || !room)
    return;
  std::snprintf(log, room, "%s", text.c_str());
  sizeValue = std::bit_cast<void *>(std::strlen(log));
}

bool isBinary(std::string_view image) {
  return image.starts_with("\x7f"
                           "ELF") ||
         image.starts_with("\x50\xed\x55\xba") ||
         image.starts_with("\xb1\x43\x62\x46");
}

Module &checkModule(const Module *handle) {
  for (Context &context : driver().contexts)
    if (auto found = findHandle(context.modules, handle);
        found != context.modules.end())
      return *found;
  refuse("there is no such module", Status::InvalidHandle);
}

const Module &moduleOf(const Function *handle) {
  for (const Context &context : driver().contexts)
    for (const Module &module : context.modules)
      for (const auto &[name, function] : module.functions)
        if (&function == handle)
          return module;
  refuse("there is no such function", Status::InvalidHandle);
}

uint64_t maxThreads(const syntax::LaunchBounds &bounds) {
  uint64_t limit = Chip::threadsPerBlock;
  for (const std::optional<Dim3> &size :
       {bounds.requiredBlock, bounds.maxBlock})
    if (size)
      limit = std::min(limit, volume(*size));
  return limit;
}

[[noreturn]] void rejectLaunch(const Kernel &kernel, const std::string &why) {
  throw Error{Status::InvalidValue, "invalid_launch",
              concat("kernel ", kernel.name, ": ", why)};
}

std::string show(Dim3 size) {
  return concat(size[0], "x", size[1], "x", size[2]);
}

void checkLimits(const LaunchRequest &request, const Function &function) {
  const Kernel &kernel = function.kernel;
  auto reject = [&](const std::string &why) { rejectLaunch(kernel, why); };
  auto checkSize = [&](std::string_view what, Dim3 size, Dim3 limit) {
    for (unsigned axis = 0; axis < 3; ++axis)
      if (!size[axis] || size[axis] > limit[axis])
        reject(concat("the ", what, " is ", show(size),
                      ", but must be from 1x1x1 to ", show(limit)));
  };
  checkSize("grid", request.grid, Chip::maxGrid);
  checkSize("block", request.block, Chip::maxBlock);
  if (const auto &required = kernel.bounds.requiredBlock;
      required && request.block != *required)
    reject(concat("the block is ", show(request.block), ", but .reqntid is ",
                  show(*required)));
  if (volume(request.block) > maxThreads(kernel.bounds))
    reject(concat("the block has ", volume(request.block),
                  " threads, but the limit is ", maxThreads(kernel.bounds)));
  if (request.sharedBytes > unsigned(function.maxDynamicSharedBytes))
    reject(concat(
        request.sharedBytes,
        " bytes of dynamic shared memory exceed the function's limit of ",
        function.maxDynamicSharedBytes, "; cuFuncSetAttribute raises it"));
}

struct LaunchOptions {
  std::optional<Dim3> cluster;
  bool dependent = false;
};

void readAttribute(const LaunchAttribute &attribute, const Chip &chip,
                   LaunchOptions &options) {
  const auto &value = attribute.value;
  switch (attribute.id) {
  case LaunchAttribute::Ignore:
  case LaunchAttribute::AccessPolicyWindow:
  case LaunchAttribute::SynchronizationPolicy:
  case LaunchAttribute::ClusterSchedulingPolicy:
  case LaunchAttribute::Priority:
    return;
  case LaunchAttribute::Cooperative:
    if (!value[0])
      return;
    break;
  case LaunchAttribute::ProgrammaticStreamSerialization:
    options.dependent = value[0];
    if (!options.dependent || chip.hasClusters())
      return;
    break;
  case LaunchAttribute::ClusterDimension:
    options.cluster = {value[0], value[1], value[2]};
    if (volume(*options.cluster) == 1 || chip.hasClusters())
      return;
    break;
  default:
    break;
  }
  refuse(concat("the simulator does not support launch attribute ",
                attribute.id, " on sm_", chip.sm),
         Status::NotSupported);
}

LaunchOptions readOptions(const LaunchRequest &request,
                          const Function &function, const Chip &chip) {
  LaunchOptions options;
  for (unsigned i = 0; i < request.attributeCount; ++i)
    readAttribute((&deref(request.attributes))[i], chip, options);
  const Kernel &kernel = function.kernel;
  const syntax::LaunchBounds &bounds = kernel.bounds;
  if (!options.cluster)
    options.cluster = bounds.requiredCluster;
  if (!options.cluster) {
    if (bounds.explicitCluster)
      rejectLaunch(kernel, ".explicitcluster needs a cluster size");
    return options;
  }
  Dim3 size = *options.cluster;
  auto reject = [&](const std::string &why) {
    rejectLaunch(kernel, concat("the cluster is ", show(size), ", but ", why));
  };
  if (bounds.requiredCluster && size != *bounds.requiredCluster)
    reject(concat(".reqnctapercluster is ", show(*bounds.requiredCluster)));
  for (unsigned axis = 0; axis < 3; ++axis)
    if (!size[axis] || request.grid[axis] % size[axis])
      reject(concat("must divide the grid of ", show(request.grid)));
  unsigned limit = function.allowsLargeClusters ? Chip::maxClusterBlocks
                                                : Chip::portableClusterBlocks;
  limit = std::min(limit, bounds.maxClusterBlocks.value_or(limit));
  if (volume(size) > limit)
    reject(concat("the limit is ", limit, " blocks"));
  return options;
}

/// The parameters come one by one in `values`, or as one buffer in `extra`.
std::vector<std::byte> packParameters(const Kernel &kernel, void **values,
                                      void **extra) {
  std::vector<std::byte> packed(kernel.parameterBytes);
  if (values && extra)
    refuse("parameters are given both one by one and as a buffer");
  if (extra) {
    std::array<const void *, 3> byKey = {};
    for (; *extra; extra += 2)
      if (auto key = reinterpret_cast<uintptr_t>(*extra); key < byKey.size())
        byKey[key] = extra[1];
    const auto *buffer = static_cast<const std::byte *>(byKey[1]);
    size_t bytes = deref(static_cast<const size_t *>(byKey[2]));
    if (bytes < packed.size())
      refuse(concat("kernel ", kernel.name, " takes ", packed.size(),
                    " bytes of parameters, but was given ", bytes));
    std::copy_n(&deref(buffer), packed.size(), packed.begin());
    return packed;
  }
  for (auto [offset, bytes] : kernel.parameters) {
    std::copy_n(&deref(static_cast<const std::byte *>(deref(values))), bytes,
                packed.begin() + offset);
    ++values;
  }
  return packed;
}

} // namespace

SIM_API cuModuleLoadDataEx(Module **module, const char *image, unsigned count,
                           const int *options, void **values) {
  return enter([&] {
    Context &context = driver().current();
    Module *&result = deref(module);
    std::string_view text = &deref(image);
    if (count && (!options || !values))
      refuse("the options are null");
    writeLog({options, count}, values, InfoLog, "");
    try {
      if (isBinary(text))
        throw Error{Status::NoBinaryForGpu};
      result =
          &context.modules.emplace_back(text, context.chip(), driver().memory);
    } catch (const Error &error) {
      writeLog({options, count}, values, ErrorLog, error.details);
      throw;
    }
    writeLog({options, count}, values, ErrorLog, "");
  });
}

SIM_API cuModuleLoadData(Module **module, const char *image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

SIM_API cuModuleUnload(Module *module) {
  return enter([&] {
    Context &owner =
        driver().contexts[&checkModule(module).chip - chips.data()];
    owner.modules.erase(findHandle(owner.modules, module));
  });
}

SIM_API cuModuleGetFunction(Function **function, Module *module,
                            const char *name) {
  return enter([&] {
    auto &functions = checkModule(module).functions;
    auto found = functions.find(&deref(name));
    if (found == functions.end())
      throw Error{Status::NotFound};
    deref(function) = &found->second;
  });
}

SIM_API cuModuleGetGlobal_v2(uint64_t *address, size_t *bytes, Module *module,
                             const char *name) {
  return enter([&] {
    auto &variables = checkModule(module).variables;
    auto found = variables.find(&deref(name));
    if (found == variables.end())
      throw Error{Status::NotFound};
    if (address)
      *address = found->second->address;
    if (bytes)
      *bytes = found->second->bytes;
  });
}

SIM_API cuFuncGetAttribute(int *value, int attribute, Function *function) {
  return enter([&] {
    const Module &module = moduleOf(function);
    const Kernel &kernel = function->kernel;
    std::map<int, int64_t> known = {
        {MaxThreads, maxThreads(kernel.bounds)},
        {StaticSharedBytes, kernel.staticSharedBytes},
        {ConstantBytes, module.constants.size()},
        {LocalBytes, kernel.localBytes},
        {PtxVersion, module.targetSm},
        {BinaryVersion, module.chip.sm},
        {MaxDynamicSharedBytes, function->maxDynamicSharedBytes},
        {SharedCarveout, function->sharedCarveout}};
    if (!known.contains(attribute))
      refuse(concat("the simulator has no function attribute ", attribute));
    deref(value) = int(known[attribute]);
  });
}

SIM_API cuFuncSetAttribute(Function *function, int attribute, int value) {
  return enter([&] {
    const Chip &chip = moduleOf(function).chip;
    const Kernel &kernel = function->kernel;
    if (attribute == SharedCarveout && value >= -1 && value <= 100) {
      function->sharedCarveout = value;
      return;
    }
    if (attribute == NonPortableClusterSizeAllowed && chip.hasClusters()) {
      function->allowsLargeClusters = value;
      return;
    }
    if (attribute != MaxDynamicSharedBytes || value < 0)
      refuse(
          concat("cannot set function attribute ", attribute, " to ", value));
    if (value + kernel.staticSharedBytes > chip.sharedKiB * 1024)
      refuse(concat("kernel ", kernel.name, " asks for ",
                    value + kernel.staticSharedBytes,
                    " bytes of shared memory, but sm_", chip.sm, " has ",
                    chip.sharedKiB * 1024));
    function->maxDynamicSharedBytes = value;
  });
}

/// Registers set no limit here, and any multiprocessors can form a cluster.
SIM_API cuOccupancyMaxActiveClusters(int *count, Function *function,
                                     const LaunchRequest *config) {
  return enter([&] {
    const LaunchRequest &request = deref(config);
    const Chip &chip = moduleOf(function).chip;
    checkLimits(request, *function);
    std::optional<Dim3> cluster = readOptions(request, *function, chip).cluster;
    if (!cluster)
      refuse("neither the kernel nor the launch has a cluster size");
    uint64_t sharedBytes = request.sharedBytes +
                           function->kernel.staticSharedBytes +
                           Chip::reservedSharedBytes;
    auto resident = std::min<uint64_t>(
        {chip.blocksPerMultiprocessor,
         chip.threadsPerMultiprocessor / volume(request.block),
         (chip.sharedKiB * 1024 + Chip::reservedSharedBytes) / sharedBytes});
    deref(count) = int(resident * chip.multiprocessors / volume(*cluster));
  });
}

SIM_API cuLaunchKernelEx(const LaunchRequest *config, Function *function,
                         void **parameters, void **extra) {
  return enter([&] {
    const LaunchRequest &request = deref(config);
    Context &context = driver().current();
    Histories primary = std::move(context.lastLaunch);
    context.useStream(request.stream);
    if (&moduleOf(function).chip != &context.chip())
      refuse("the function is not one of the current context",
             Status::InvalidHandle);
    checkLimits(request, *function);
    LaunchOptions options = readOptions(request, *function, context.chip());
    std::vector<std::byte> packed =
        packParameters(function->kernel, parameters, extra);
    if (std::exchange(context.lastStream, request.stream) != request.stream ||
        !options.dependent)
      primary.clear();
    context.lastLaunch =
        Launch({function->kernel, context.chip(), driver().memory, request.grid,
                request.block, options.cluster.value_or(Dim3{1, 1, 1}),
                options.cluster.has_value(), request.sharedBytes, packed,
                primary.empty() ? nullptr : &primary})
            .run();
  });
}

SIM_API cuLaunchKernel(Function *function, unsigned gridX, unsigned gridY,
                       unsigned gridZ, unsigned blockX, unsigned blockY,
                       unsigned blockZ, unsigned sharedBytes, Stream *stream,
                       void **parameters, void **extra) {
  LaunchRequest request = {
      {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, stream};
  return cuLaunchKernelEx(&request, function, parameters, extra);
}

} // namespace raddle::sim
