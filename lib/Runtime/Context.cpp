#include "raddle/Runtime/Context.h"

#include "Driver.h"
#include "raddle/Artifact/Error.h"

#include <algorithm>
#include <utility>

namespace raddle::runtime {

using artifact::Buffer;
using artifact::KernelArgument;

Context::Context(std::shared_ptr<const Executable> loaded, void *stream)
    : executable(std::move(loaded)), device(*executable->getDevice()),
      stream(stream), status(DeviceMemory::allocate(executable->getDevice(),
                                                    sizeof(uint32_t))) {
  Device::Scope scope(device);
  clear(status);

  size_t numValues = 0, numLaunches = 0, numParameters = 0;
  for (const artifact::Function &function :
       executable->getProgram().functions) {
    numValues = std::max(numValues, function.exprs.size());
    numLaunches = std::max(numLaunches, function.launches.size());
    for (const artifact::Launch &launch : function.launches)
      numParameters = std::max(numParameters, launch.arguments.size());
  }
  values.reserve(numValues);
  launches.reserve(numLaunches);
  parameters.resize(numParameters);
  // On a little-endian host a 32-bit parameter is the start of its slot.
  for (uint64_t &parameter : parameters)
    parameterPointers.push_back(&parameter);
}

Context::~Context() {
  Device::Scope scope(device);
  device.getDriver().cuStreamSynchronize(stream);
}

void Context::clear(const DeviceMemory &memory) {
  const Driver &driver = device.getDriver();
  driver.check(
      driver.cuMemsetD8Async(memory.getAddress(), 0, memory.getSize(), stream),
      "clear device memory");
}

/// Returns whether `memory` was replaced.
bool Context::grow(DeviceMemory &memory, int64_t bytes) {
  if (std::cmp_less_equal(bytes, memory.getSize()))
    return false;
  // Doubling keeps the retired memory below the size of the current one.
  DeviceMemory larger = DeviceMemory::allocate(
      executable->getDevice(), std::max<size_t>(bytes, 2 * memory.getSize()));
  retired.push_back(std::exchange(memory, std::move(larger)));
  return true;
}

void Context::selectLaunches(const artifact::Function &function) {
  constexpr std::array<int64_t, 3> gridLimits = {INT32_MAX, 65535, 65535};
  for (const artifact::Launch &launch : function.launches) {
    auto isZero = [&](artifact::ExprId id) { return values[id] == 0; };
    if (isZero(launch.guard) || std::ranges::any_of(launch.grid, isZero))
      continue;
    auto require = [&](const char *what, int64_t value, int64_t min,
                       int64_t max) {
      if (value < min || value > max)
        throw Error("the sizes are out of range for kernel ",
                    executable->getProgram().kernels[launch.kernel].name, ": ",
                    what, " is ", value, ", but must be from ", min, " to ",
                    max);
    };
    LaunchRecord record = {&launch};
    for (int axis = 0; axis < 3; ++axis) {
      int64_t blocks = values[launch.grid[axis]];
      require("a side of its grid", blocks, 1, gridLimits[axis]);
      record.grid[axis] = blocks;
    }
    for (auto [kind, index] : launch.arguments) {
      if (kind == KernelArgument::Kind::Int32)
        require("a 32-bit argument", values[index], INT32_MIN, INT32_MAX);
      if (kind == KernelArgument::Kind::Buffer &&
          function.buffers[index].kind == Buffer::Kind::Workspace)
        require("a workspace offset", values[function.buffers[index].index], 0,
                values[function.workspaceBytes]);
    }
    launches.push_back(record);
  }
}

void Context::call(size_t index, std::span<const TensorRef> arguments,
                   std::span<const TensorRef> results) {
  launches.clear();
  const artifact::Program &program = executable->getProgram();
  const artifact::Function &function = artifact::getFunction(program, index);
  artifact::evaluateCall(function, arguments, results, values);
  selectLaunches(function);

  Device::Scope scope(device);
  grow(workspace, values[function.workspaceBytes]);
  if (grow(counters, values[function.counterBytes]))
    clear(counters);

  auto addressOf = [&](const Buffer &buffer) -> uint64_t {
    switch (buffer.kind) {
    case Buffer::Kind::Argument:
      return arguments[buffer.index].address;
    case Buffer::Kind::Result:
      return results[buffer.index].address;
    case Buffer::Kind::Weight:
      return executable->getWeightAddress(buffer.index);
    case Buffer::Kind::Workspace:
      return workspace.getAddress() + values[buffer.index];
    case Buffer::Kind::Counters:
      return counters.getAddress();
    case Buffer::Kind::Status:
      return status.getAddress();
    }
    return 0;
  };
  const Driver &driver = device.getDriver();
  for (const auto &[launch, grid] : launches) {
    std::ranges::transform(
        launch->arguments, parameters.begin(), [&](KernelArgument argument) {
          return argument.kind == KernelArgument::Kind::Buffer
                     ? addressOf(function.buffers[argument.index])
                     : static_cast<uint64_t>(values[argument.index]);
        });
    const artifact::Kernel &kernel = program.kernels[launch->kernel];
    if (int result = driver.cuLaunchKernel(
            executable->getKernel(launch->kernel), grid[0], grid[1], grid[2],
            kernel.threads, 1, 1, kernel.sharedBytes, stream,
            parameterPointers.data(), nullptr))
      driver.fail(result, "run kernel " + kernel.name);
  }
}

void Context::synchronize() {
  Device::Scope scope(device);
  const Driver &driver = device.getDriver();
  driver.check(driver.cuStreamSynchronize(stream), "finish the kernels");
  uint32_t word = 0;
  status.download(0, std::as_writable_bytes(std::span(&word, 1)));
  if (word == 0)
    return;
  clear(status);
  const auto &messages = executable->getProgram().statusMessages;
  if (word > messages.size())
    throw Error("a kernel reported the unknown status ", word);
  throw Error(messages[word - 1]);
}

} // namespace raddle::runtime
