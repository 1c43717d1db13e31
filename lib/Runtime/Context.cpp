#include "raddle/Runtime/Context.h"

#include "Driver.h"
#include "GraphMemory.h"
#include "Limits.h"

#include <algorithm>
#include <utility>

namespace raddle::runtime {

using artifact::Buffer;
using artifact::KernelArgument;

Context::Context(std::shared_ptr<const Executable> loaded, void *stream)
    : executable(std::move(loaded)), device(*executable->getDevice()),
      stream(stream), status(std::make_shared<StatusWord>(executable)) {
  GraphMemory::collect();
  size_t numValues = 0, numLaunches = 0, numParameters = 0;
  for (const artifact::Function &function :
       executable->getProgram().functions) {
    tensorMaps.emplace_back(function.tensorMaps.size());
    numValues = std::max(numValues, function.exprs.size());
    numLaunches = std::max(numLaunches, function.launches.size());
    for (const artifact::Launch &launch : function.launches)
      numParameters = std::max(numParameters, launch.arguments.size());
  }
  values.reserve(numValues);
  launches.reserve(numLaunches);
  parameters.resize(numParameters);
  parameterPointers.resize(numParameters);
}

Context::~Context() {
  if (std::optional<std::string> badData = finish())
    printUnreported(*badData);
  GraphMemory::collect();
}

/// Replaces `memory` if it has less than `bytes`, and gives its address.
uint64_t Context::reserve(DeviceMemory &memory, size_t bytes) {
  if (bytes <= memory.getSize())
    return memory.getAddress();
  // Doubling keeps the waits few, but is no reason to fail.
  size_t ample = std::max(bytes, 2 * memory.getSize());
  if (memory.getSize())
    device.getDriver().check(wait().value_or(0), "finish the kernels");
  memory = {};
  try {
    memory = DeviceMemory::allocate(executable->getDevice(), ample);
  } catch (const Error &) {
    if (ample == bytes)
      throw;
    memory = DeviceMemory::allocate(executable->getDevice(), bytes);
  }
  return memory.getAddress();
}

uint64_t Context::prepareCounters(size_t bytes) {
  if (bytes == 0)
    return 0;
  if (bytes > counters.getSize())
    areCountersZero = false;
  uint64_t address = reserve(counters, bytes);
  const Driver &driver = device.getDriver();
  if (!areCountersZero)
    driver.check(driver.cuMemsetD8Async(address, 0, counters.getSize(), stream),
                 "clear device memory");
  areCountersZero = true;
  return address;
}

std::shared_ptr<GraphMemory> Context::joinCapture() {
  const Driver &driver = device.getDriver();
  std::optional<uint64_t> current = GraphMemory::findCapture(driver, stream);
  if (auto joined = graph.lock(); joined && current && current == capture)
    return joined;
  GraphMemory::collect();
  auto memory = std::make_shared<GraphMemory>(status);
  if (current)
    GraphMemory::giveToGraph(memory, driver, stream);
  else
    keptForGraphs.push_back(memory);
  hasGraphs = true;
  capture = current;
  graph = memory;
  return memory;
}

/// The most blocks of a persistent kernel: whole clusters, and at least one.
static int64_t residentLimit(const artifact::Launch &launch,
                             int64_t multiprocessors) {
  int64_t clusters =
      launch.residentBlocks * multiprocessors / launch.clusterSize;
  return std::max<int64_t>(clusters, 1) * launch.clusterSize;
}

void Context::selectLaunches(const artifact::Function &function) {
  for (const artifact::Launch &launch : function.launches) {
    auto isZero = [&](artifact::ExprId id) { return values[id] == 0; };
    if (isZero(launch.guard) || std::ranges::any_of(launch.grid, isZero))
      continue;
    const std::string &name =
        executable->getProgram().kernels[launch.kernel].name;
    LaunchRecord record = {&launch};
    for (int axis = 0; axis < 3; ++axis) {
      int64_t blocks = values[launch.grid[axis]];
      if (axis == 0 && launch.residentBlocks)
        blocks = std::min(blocks,
                          residentLimit(launch, device.getMultiprocessors()));
      requireRange(name, "a side of its grid", blocks, 1, maxGrid[axis]);
      record.grid[axis] = blocks;
    }
    if (record.grid[0] % launch.clusterSize)
      throw Error("kernel ", name, " has ", counted(record.grid[0], "block"),
                  ", which clusters of ", launch.clusterSize, " do not divide");
    for (auto [kind, index] : launch.arguments) {
      if (kind == KernelArgument::Kind::Int32)
        requireRange(name, "a 32-bit argument", values[index], INT32_MIN,
                     INT32_MAX);
      if (kind == KernelArgument::Kind::Buffer &&
          function.buffers[index].kind == Buffer::Kind::Workspace)
        requireRange(name, "a workspace offset",
                     values[function.buffers[index].index], 0,
                     values[function.workspaceBytes]);
    }
    launches.push_back(record);
  }
}

void Context::call(size_t index, std::span<const TensorRef> arguments,
                   std::span<const TensorRef> results, uint64_t lentWorkspace) {
  launches.clear();
  const artifact::Program &program = executable->getProgram();
  const artifact::Function &function = artifact::getFunction(program, index);
  artifact::evaluateCall(function, arguments, results, values);
  selectLaunches(function);

  Device::Scope scope(device);
  StreamState state = device.getStateOf(stream);
  if (state == StreamState::Blocked)
    throw Error(
        "cannot use the default stream while a blocking stream is captured");
  if (std::optional<std::string> badData = status->read()) {
    launches.clear();
    // The kernels that still run may raise the word again.
    throw earlierFailure(finish().value_or(*badData));
  }
  auto bytesOf = [&](artifact::ExprId id) -> size_t {
    return std::max<int64_t>(values[id], 0);
  };
  size_t workspaceBytes = lentWorkspace ? 0 : bytesOf(function.workspaceBytes);
  uint64_t base = 0, zeros = 0;
  if (state == StreamState::Captured) {
    std::shared_ptr<GraphMemory> memory = joinCapture();
    base = memory->getWorkspace(workspaceBytes);
    zeros = memory->getCounters(bytesOf(function.counterBytes));
  } else {
    base = reserve(workspace, workspaceBytes);
    zeros = prepareCounters(bytesOf(function.counterBytes));
    isBusy.store(true, std::memory_order_relaxed);
  }
  end = nullptr;

  auto addressOf = [&](const Buffer &buffer) -> uint64_t {
    switch (buffer.kind) {
    case Buffer::Kind::Argument:
      return arguments[buffer.index].address;
    case Buffer::Kind::Result:
      return results[buffer.index].address;
    case Buffer::Kind::Weight:
      return executable->getWeightAddress(buffer.index);
    case Buffer::Kind::Workspace:
      return (lentWorkspace ? lentWorkspace : base) + values[buffer.index];
    case Buffer::Kind::Counters:
      return zeros;
    case Buffer::Kind::Status:
      return status->getAddress();
    }
    return 0;
  };
  // A map that cannot be encoded refuses the call, so all come first.
  std::vector<EncodedMap> &encoded = tensorMaps[index];
  for (const auto &[launch, grid] : launches)
    for (auto [kind, number] : launch->arguments)
      if (kind == KernelArgument::Kind::TensorMap) {
        const artifact::TensorMap &map = function.tensorMaps[number];
        encoded[number].update(device.getDriver(), map,
                               addressOf(function.buffers[map.buffer]), values,
                               program.kernels[launch->kernel].name);
      }

  for (const LaunchRecord &record : launches) {
    size_t slot = 0;
    for (auto [kind, number] : record.launch->arguments) {
      // On a little-endian host a 32-bit parameter is the start of its slot.
      parameterPointers[slot] = &parameters[slot];
      if (kind == KernelArgument::Kind::TensorMap)
        parameterPointers[slot] = encoded[number].data();
      else if (kind == KernelArgument::Kind::Buffer)
        parameters[slot] = addressOf(function.buffers[number]);
      else
        parameters[slot] = values[number];
      ++slot;
    }
    if (onLaunch)
      onLaunch(&record - launches.data());
    enqueue(record);
  }
}

void Context::enqueue(const LaunchRecord &record) {
  const artifact::Launch &launch = *record.launch;
  const artifact::Kernel &kernel =
      executable->getProgram().kernels[launch.kernel];
  std::array<cuda::LaunchAttribute, 2> attributes;
  uint32_t count = 0;
  if (launch.clusterSize > 1)
    attributes[count++] = {cuda::launchClusterDimension,
                           {launch.clusterSize, 1, 1}};
  if (launch.isDependent)
    attributes[count++] = {cuda::launchProgrammaticSerialization, {1}};
  cuda::LaunchConfig config = {.grid = record.grid,
                               .block = {kernel.threads, 1, 1},
                               .sharedBytes = kernel.sharedBytes,
                               .stream = stream,
                               .attributes = attributes.data(),
                               .attributeCount = count};
  const Driver &driver = device.getDriver();
  if (int result =
          driver.cuLaunchKernelEx(&config, executable->getKernel(launch.kernel),
                                  parameterPointers.data(), nullptr)) {
    areCountersZero = false;
    driver.fail(result, "run kernel " + kernel.name);
  }
}

StreamState Context::getStreamState() const {
  Device::Scope scope(device);
  return device.getStateOf(stream);
}

std::shared_ptr<const Event> Context::markEnd() {
  if (!device.getDriver().cuEventCreate)
    return nullptr;
  auto event = std::make_shared<Event>(executable->getDevice());
  event->record(stream);
  // Only the stream knows of the graphs that are launched on it.
  if (!hasGraphs)
    end = event;
  return event;
}

/// The driver's status; none if a capture forbids the wait.
std::optional<int> Context::wait() {
  Device::Scope scope(device);
  const Driver &driver = device.getDriver();
  if (!end && device.getStateOf(stream) != StreamState::Running)
    return std::nullopt;
  int result = end ? driver.cuEventSynchronize(end->getHandle())
                   : driver.cuStreamSynchronize(stream);
  isBusy = false;
  return result;
}

std::optional<std::string> Context::finish() {
  wait();
  return status->take();
}

void Context::synchronize() {
  std::optional<int> result = wait();
  if (!result)
    throw Error(getStreamState() == StreamState::Blocked
                    ? "cannot wait for the default stream while a blocking "
                      "stream is captured"
                    : "cannot wait for a stream while it is captured");
  device.getDriver().check(*result, "finish the kernels");
  GraphMemory::collect();
  if (std::optional<std::string> badData = status->take())
    throw Error(*badData);
}

Error earlierFailure(const std::string &badData) {
  return Error(badData, " (in an earlier call, whose results are invalid)");
}

} // namespace raddle::runtime
