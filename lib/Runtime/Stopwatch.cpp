#include "raddle/Runtime/Stopwatch.h"

#include "Driver.h"
#include "raddle/Artifact/Error.h"

#include <algorithm>

namespace raddle::runtime {

static constexpr int warmUps = 2, repeats = 9;

Stopwatch::Stopwatch(std::shared_ptr<const Device> opened)
    : device(std::move(opened)),
      elapsed(reinterpret_cast<decltype(elapsed)>(
          device->getDriver().find("cuEventElapsedTime"))) {
  if (!elapsed)
    throw Error("cannot time kernels: the driver lacks cuEventElapsedTime; the "
                "simulator counts, and has no clock");
  flush = DeviceMemory::allocate(device, 4 * device->getL2Bytes());
}

std::vector<double> Stopwatch::time(Context &context, const StagedCall &call,
                                    std::span<const size_t> launches) {
  Device::Scope scope(*device);
  auto makeEvent = [&] {
    return std::make_unique<Event>(device, /*isTimed=*/true);
  };
  struct Lap {
    std::unique_ptr<Event> start, end;
    std::vector<double> samples;
  };
  std::vector<Lap> laps(launches.size());
  for (Lap &lap : laps)
    lap = {makeEvent(), makeEvent()};

  // The flush also keeps the GPU busy until the launch is in its queue.
  Lap *running = nullptr;
  auto turn = [&](size_t launch) {
    if (running)
      running->end->record(nullptr);
    auto found = std::ranges::find(launches, launch);
    running =
        found == launches.end() ? nullptr : &laps[found - launches.begin()];
    if (!running)
      return;
    flush.fill(std::byte{0});
    running->start->record(nullptr);
  };
  context.onLaunch = turn;
  std::shared_ptr<void> unhook(nullptr,
                               [&](void *) { context.onLaunch = nullptr; });
  for (int run = 0; run < warmUps + repeats; ++run) {
    call.enqueue(context);
    turn(SIZE_MAX);
    context.synchronize();
    for (Lap &lap : laps) {
      float milliseconds = 0;
      device->getDriver().check(
          elapsed(&milliseconds, lap.start->getHandle(), lap.end->getHandle()),
          "time a kernel");
      if (run >= warmUps)
        lap.samples.push_back(1000.0 * milliseconds);
    }
  }

  std::vector<double> medians;
  for (Lap &lap : laps) {
    std::ranges::sort(lap.samples);
    medians.push_back(lap.samples[repeats / 2]);
  }
  return medians;
}

int64_t Stopwatch::localBytes(const Executable &executable, size_t kernel) {
  const Device &device = *executable.getDevice();
  Device::Scope scope(device);
  auto query = reinterpret_cast<int (*)(int *, int, void *)>(
      device.getDriver().find("cuFuncGetAttribute"));
  if (!query)
    throw Error("cannot query a kernel: the driver lacks cuFuncGetAttribute");
  int bytes = 0;
  device.getDriver().check(
      query(&bytes, cuda::functionLocalBytes, executable.getKernel(kernel)),
      "query a kernel");
  return bytes;
}

} // namespace raddle::runtime
