#include "Call.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Verify.h"

#include <algorithm>
#include <mutex>
#include <numeric>

namespace raddle::python {

using runtime::DeviceMemory;

Call::Call(std::shared_ptr<const artifact::Program> owner, size_t function,
           std::vector<Layout> arguments)
    : program(std::move(owner)), function(function),
      numArguments(arguments.size()), tensors(std::move(arguments)) {
  const artifact::Function &plan = artifact::getFunction(*program, function);
  std::vector<Shape> shapes = artifact::inferResultShapes(
      plan, refer(std::vector<uint64_t>(numArguments)));
  for (size_t i = 0; i < shapes.size(); ++i) {
    std::optional<uint32_t> inPlace = plan.results[i].inPlace;
    tensors.push_back({plan.results[i].type, std::move(shapes[i]),
                       inPlace ? tensors[*inPlace].strides : Shape()});
  }
}

std::vector<TensorRef> Call::refer(std::span<const uint64_t> addresses) const {
  if (addresses.size() != tensors.size())
    throw Error("the call has ", counted(tensors.size(), "tensor"),
                ", but got ", addresses.size());
  std::vector<TensorRef> all;
  all.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i)
    all.push_back(
        {tensors[i].type, tensors[i].shape, addresses[i], tensors[i].strides});
  return all;
}

std::vector<int64_t> Call::evaluate(const artifact::Function &plan) const {
  std::vector<TensorRef> all = refer(std::vector<uint64_t>(tensors.size()));
  std::vector<int64_t> values;
  artifact::evaluate(plan, std::span(all).first(numArguments), {}, values);
  return values;
}

int64_t Call::getWorkspaceBytes() const {
  auto bytesOf = [&](const artifact::Function &plan) {
    return evaluate(plan)[plan.workspaceBytes];
  };
  int64_t bytes = bytesOf(program->functions[function]);
  for (const artifact::Variant &variant : program->variants)
    bytes = std::max(bytes, bytesOf(variant.functions[function]));
  return bytes;
}

std::vector<runtime::LaunchRecord> Call::getLaunches() const {
  const artifact::Function &plan = program->functions[function];
  std::vector<int64_t> values = evaluate(plan);
  std::vector<runtime::LaunchRecord> launches;
  for (const artifact::Launch &launch : plan.launches) {
    runtime::LaunchRecord record = {&launch};
    std::ranges::transform(launch.grid, record.grid.begin(),
                           [&](artifact::ExprId id) { return values[id]; });
    if (values[launch.guard] && std::ranges::min(record.grid) > 0)
      launches.push_back(record);
  }
  return launches;
}

std::vector<uint64_t> Call::place(std::span<const uint64_t> arguments,
                                  std::span<const uint64_t> fresh) const {
  std::vector<uint64_t> all;
  all.reserve(tensors.size());
  all.assign(arguments.begin(), arguments.end());
  all.resize(numArguments);
  auto next = fresh.begin();
  for (const artifact::Tensor &result : program->functions[function].results)
    if (result.inPlace || next != fresh.end())
      all.push_back(result.inPlace ? all[*result.inPlace] : *next++);
  return all;
}

void Call::check(std::span<const uint64_t> addresses) const {
  std::vector<TensorRef> all = refer(addresses);
  std::vector<int64_t> values;
  artifact::evaluateCall(program->functions[function],
                         std::span(all).first(numArguments),
                         std::span(all).subspan(numArguments), values);
}

void Call::run(runtime::Context &context, std::span<const uint64_t> addresses,
               uint64_t workspace) const {
  std::vector<TensorRef> all = refer(addresses);
  context.call(function, std::span(all).first(numArguments),
               std::span(all).subspan(numArguments), workspace);
}

namespace {

/// Host memory that one tensor, or several that overlap, lie in.
struct Region {
  uint64_t begin, end;
  DeviceMemory memory;
  /// Where `begin` is in `memory`.
  size_t offset = 0;
};

} // namespace

static std::span<std::byte> hostBytes(uint64_t address, uint64_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has only numbers.
  return {reinterpret_cast<std::byte *>(address), size};
}

void Call::runOnHost(runtime::Context &context,
                     std::span<const uint64_t> addresses, bool maps) const {
  std::vector<TensorRef> host = refer(addresses);
  std::vector<size_t> order(host.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) { return !extentBytes(host[i]); });
  std::ranges::sort(order, {}, [&](size_t i) { return addresses[i]; });

  // Two threads cannot register the same memory.
  static std::mutex registering;
  std::unique_lock lock(registering, std::defer_lock);
  if (maps)
    lock.lock();

  std::vector<Region> regions;
  std::vector<size_t> regionOf(host.size());
  for (size_t i : order) {
    uint64_t end = addresses[i] + extentBytes(host[i]);
    if (regions.empty() || regions.back().end <= addresses[i])
      regions.push_back({addresses[i], end});
    regions.back().end = std::max(regions.back().end, end);
    regionOf[i] = regions.size() - 1;
  }
  const auto &device = context.getExecutable().getDevice();
  for (Region &region : regions) {
    std::span bytes = hostBytes(region.begin, region.end - region.begin);
    region.offset = maps ? 0 : region.begin % artifact::maxAlignment;
    region.memory =
        maps ? DeviceMemory::map(device, bytes)
             : DeviceMemory::allocate(device, region.offset + bytes.size());
    if (!maps)
      region.memory.upload(region.offset, bytes);
  }

  auto offsetOf = [&](size_t i) {
    const Region &region = regions[regionOf[i]];
    return region.offset + addresses[i] - region.begin;
  };
  std::vector<uint64_t> onDevice(host.size());
  for (size_t i : order)
    onDevice[i] = regions[regionOf[i]].memory.getAddress() + offsetOf(i);
  try {
    run(context, onDevice);
  } catch (...) {
    // The launched kernels must finish, and leave the status word clear.
    context.finish();
    throw;
  }
  context.synchronize();
  for (size_t i : order)
    if (!maps && i >= numArguments)
      regions[regionOf[i]].memory.download(
          offsetOf(i), hostBytes(addresses[i], extentBytes(host[i])));
}

} // namespace raddle::python
