#include "raddle/Runtime/Device.h"

#include "Driver.h"
#include "raddle/Artifact/Target.h"
#include "raddle/Artifact/Variants.h"

#include <algorithm>

namespace raddle::runtime {
namespace {

using artifact::Target;

/// What the driver tells of a device without a context.
struct Chip {
  Chip(const Driver &driver, int ordinal) {
    driver.check(driver.cuDeviceGet(&handle, ordinal),
                 concat("find device ", ordinal));
    auto query = [&](int attribute) {
      int value = 0;
      driver.check(driver.cuDeviceGetAttribute(&value, attribute, handle),
                   "query the device");
      return value;
    };
    capability = 10 * query(cuda::deviceCapabilityMajor) +
                 query(cuda::deviceCapabilityMinor);
    sharedBytes = query(cuda::deviceSharedBytesOptIn);
    multiprocessors = query(cuda::deviceMultiprocessors);
    char name[256] = {};
    driver.check(driver.cuDeviceGetName(name, sizeof(name) - 1, handle),
                 "query the device");
    description = concat(name, " (sm_", capability, ")");
  }

  /// The best of a program's targets for this chip.
  struct Choice {
    std::string target;
    /// Empty if the chip can run it.
    std::string obstacle;
    /// Less is better: no obstacle, a close capability, its own instructions.
    std::tuple<bool, int, bool> rank;
  };

  Choice choose(const artifact::Program &program) const {
    auto judge = [&](const auto &code) {
      Target target(code.target);
      std::string obstacle =
          target.runsOn(capability)
              ? findOversizedKernel(code.kernels)
              : concat("the program is for ", artifact::listTargets(program),
                       " and cannot run on ", description);
      return Choice{code.target,
                    obstacle,
                    {!obstacle.empty(),
                     std::abs(capability - target.capability),
                     !target.isExact && !target.isFamily}};
    };
    Choice best = judge(program);
    for (const artifact::Variant &variant : program.variants)
      best = std::ranges::min(best, judge(variant), {}, &Choice::rank);
    return best;
  }

  std::string
  findOversizedKernel(std::span<const artifact::Kernel> kernels) const {
    for (const artifact::Kernel &kernel : kernels)
      if (kernel.sharedBytes > sharedBytes)
        return concat("kernel ", kernel.name, " needs ", kernel.sharedBytes,
                      " bytes of shared memory, but ", description, " has ",
                      sharedBytes, " for a block");
    return "";
  }

  int handle = 0;
  int capability = 0;
  int multiprocessors = 0;
  uint32_t sharedBytes = 0;
  std::string description;
};

int chooseDevice(const Driver &driver, const artifact::Program &program,
                 std::optional<int> ordinal) {
  int first = ordinal.value_or(0), count = 1;
  if (!ordinal)
    driver.check(driver.cuDeviceGetCount(&count), "count the devices");
  if (count == 0)
    throw Error("the driver has no device");

  // If no device will do, the closest one gives the most useful message.
  auto rank = [&](int candidate) {
    return Chip(driver, candidate).choose(program).rank;
  };
  int best = first;
  for (int i = 1; i < count; ++i)
    if (rank(i) < rank(best))
      best = i;
  if (std::string obstacle = Chip(driver, best).choose(program).obstacle;
      !obstacle.empty())
    throw Error(obstacle);
  return best;
}

/// Shares `device`, and calls `release` on it once the last copy is gone.
template <typename Release>
std::shared_ptr<const Device> releasing(std::shared_ptr<const Device> device,
                                        Release release) {
  const Device *pointer = device.get();
  return {pointer, [device = std::move(device), release](const Device *) {
            Device::Scope scope(*device);
            release(device->getDriver());
          }};
}

/// Calls `enqueue` with a new stream that depends on no other, and waits for
/// it.
template <typename Enqueue>
void copyAside(const Driver &driver, const char *action, Enqueue enqueue) {
  void *stream = nullptr;
  driver.check(driver.cuStreamCreate(&stream, cuda::streamNonBlocking), action);
  int copied = enqueue(stream);
  int finished = driver.cuStreamSynchronize(stream);
  driver.cuStreamDestroy_v2(stream);
  driver.check(copied ? copied : finished, action);
}

void copyToDevice(const Driver &driver, uint64_t address,
                  std::span<const std::byte> bytes, bool goesAside) {
  constexpr const char *action = "copy to the device";
  if (goesAside && driver.cuStreamCreate)
    return copyAside(driver, action, [&](void *stream) {
      return driver.cuMemcpyHtoDAsync_v2(address, bytes.data(), bytes.size(),
                                         stream);
    });
  driver.check(driver.cuMemcpyHtoD_v2(address, bytes.data(), bytes.size()),
               action);
  // From pageable memory, the copy returns as soon as the bytes are staged.
  driver.check(driver.cuStreamSynchronize(nullptr), action);
}

} // namespace

//===----------------------------------------------------------------------===//
// Device
//===----------------------------------------------------------------------===//

std::vector<int> listGpus() {
  try {
    const Driver &driver = Driver::getCuda();
    int count = 0;
    driver.check(driver.cuDeviceGetCount(&count), "count the devices");
    std::vector<int> capabilities(count);
    for (int ordinal = 0; ordinal < count; ++ordinal)
      capabilities[ordinal] = Chip(driver, ordinal).capability;
    return capabilities;
  } catch (const Error &) {
    return {};
  }
}

std::shared_ptr<const Device> Device::open(DeviceKind kind,
                                           const artifact::Program &program,
                                           std::optional<int> ordinal) {
  // A GPU that suits the program but is full or busy is an error, not a reason
  // to simulate.
  std::optional<int> gpu;
  if (kind != DeviceKind::Simulator) {
    try {
      gpu = chooseDevice(Driver::getCuda(), program, ordinal);
    } catch (const Error &) {
      if (kind == DeviceKind::Cuda)
        throw;
    }
  }
  if (gpu)
    return std::make_shared<Device>(Driver::getCuda(), *gpu, false);
  const Driver &simulator = Driver::getSimulator();
  // The number of a GPU says nothing about the simulator's chips.
  int chip = kind == DeviceKind::Simulator
                 ? chooseDevice(simulator, program, ordinal)
                 : chooseDevice(simulator, program, std::nullopt);
  return std::make_shared<Device>(simulator, chip, true);
}

Device::Device(const Driver &driver, int ordinal, bool simulated)
    : driver(driver), ordinal(ordinal), simulated(simulated) {
  Chip chip(driver, ordinal);
  handle = chip.handle;
  multiprocessors = chip.multiprocessors;
  description = chip.description;
  driver.check(driver.cuDevicePrimaryCtxRetain(&context, handle),
               "open " + description);
}

Device::~Device() { driver.cuDevicePrimaryCtxRelease_v2(handle); }

size_t Device::getL2Bytes() const {
  int bytes = 0;
  driver.check(driver.cuDeviceGetAttribute(&bytes, cuda::deviceL2Bytes, handle),
               "query the device");
  return bytes;
}

StreamState Device::getStateOf(void *stream) const {
  int isCapturing = 0;
  int status = driver.cuStreamIsCapturing(stream, &isCapturing);
  if (status == cuda::errorCaptureImplicit)
    return StreamState::Blocked;
  // After any other failure, the next use of the stream fails too.
  return !status && isCapturing ? StreamState::Captured : StreamState::Running;
}

std::string Device::chooseTarget(const artifact::Program &program) const {
  Chip::Choice choice = Chip(driver, ordinal).choose(program);
  if (!choice.obstacle.empty())
    throw Error(choice.obstacle);
  return choice.target;
}

Device::Scope::Scope(const Device &device)
    : device(device), captureMode(cuda::captureModeRelaxed) {
  device.driver.cuThreadExchangeStreamCaptureMode(&captureMode);
  device.driver.cuCtxGetCurrent(&previous);
  if (previous != device.context)
    device.driver.cuCtxSetCurrent(device.context);
}

Device::Scope::~Scope() {
  if (previous != device.context)
    device.driver.cuCtxSetCurrent(previous);
  device.driver.cuThreadExchangeStreamCaptureMode(&captureMode);
}

//===----------------------------------------------------------------------===//
// DeviceMemory
//===----------------------------------------------------------------------===//

DeviceMemory DeviceMemory::allocate(std::shared_ptr<const Device> device,
                                    size_t bytes) {
  DeviceMemory memory;
  if (bytes == 0)
    return memory;
  Device::Scope scope(*device);
  const Driver &driver = device->getDriver();
  if (int status = driver.cuMemAlloc_v2(&memory.address, bytes))
    driver.fail(status, concat("allocate ", bytes, " bytes on ",
                               device->getDescription()));
  memory.size = bytes;
  memory.device = releasing(std::move(device),
                            [address = memory.address](const Driver &driver) {
                              driver.cuMemFree_v2(address);
                            });
  return memory;
}

DeviceMemory DeviceMemory::holding(const std::shared_ptr<const Device> &device,
                                   std::span<const std::byte> bytes) {
  Device::Scope scope(*device);
  DeviceMemory memory = allocate(device, bytes.size());
  if (!bytes.empty())
    copyToDevice(device->getDriver(), memory.address, bytes,
                 /*goesAside=*/true);
  return memory;
}

DeviceMemory DeviceMemory::map(std::shared_ptr<const Device> device,
                               std::span<std::byte> host) {
  DeviceMemory memory;
  if (host.empty())
    return memory;
  Device::Scope scope(*device);
  const Driver &driver = device->getDriver();
  driver.check(driver.cuMemHostRegister_v2(host.data(), host.size(),
                                           cuda::hostRegisterDeviceMap),
               "register host memory");
  memory.size = host.size();
  memory.device = releasing(std::move(device), [host](const Driver &driver) {
    driver.cuMemHostUnregister(host.data());
  });
  driver.check(
      driver.cuMemHostGetDevicePointer_v2(&memory.address, host.data(), 0),
      "map host memory");
  return memory;
}

void DeviceMemory::checkRange(size_t offset, size_t bytes) const {
  if (offset > size || bytes > size - offset)
    throw Error("cannot copy ", bytes, " bytes at offset ", offset,
                ": the memory has ", size);
}

void DeviceMemory::upload(size_t offset,
                          std::span<const std::byte> bytes) const {
  checkRange(offset, bytes.size());
  if (bytes.empty())
    return;
  Device::Scope scope(*device);
  copyToDevice(device->getDriver(), address + offset, bytes,
               device->getStateOf(nullptr) == StreamState::Blocked);
}

void DeviceMemory::fill(std::byte value) const {
  if (size == 0)
    return;
  Device::Scope scope(*device);
  const Driver &driver = device->getDriver();
  driver.check(driver.cuMemsetD8Async(address, std::to_integer<uint8_t>(value),
                                      size, nullptr),
               "fill device memory");
}

void DeviceMemory::download(size_t offset, std::span<std::byte> bytes) const {
  checkRange(offset, bytes.size());
  if (bytes.empty())
    return;
  Device::Scope scope(*device);
  const Driver &driver = device->getDriver();
  constexpr const char *action = "copy from the device";
  if (device->getStateOf(nullptr) == StreamState::Blocked &&
      driver.cuStreamCreate)
    return copyAside(driver, action, [&](void *stream) {
      return driver.cuMemcpyDtoHAsync_v2(bytes.data(), address + offset,
                                         bytes.size(), stream);
    });
  driver.check(
      driver.cuMemcpyDtoH_v2(bytes.data(), address + offset, bytes.size()),
      action);
}

} // namespace raddle::runtime
