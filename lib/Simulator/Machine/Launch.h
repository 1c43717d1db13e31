// One run of a kernel over a grid.

#ifndef RADDLE_SIMULATOR_MACHINE_LAUNCH_H
#define RADDLE_SIMULATOR_MACHINE_LAUNCH_H

#include "Machine/GlobalMemory.h"
#include "Machine/Profile.h"
#include "Machine/Shadow.h"

#include <exception>

namespace raddle::sim {

enum class Checks : uint8_t { Off, On, Strict };

struct LaunchConfig {
  const Kernel &kernel;
  const Chip &chip;
  GlobalMemory &memory;
  Dim3 grid, block;
  uint32_t dynamicSharedBytes;
  std::span<std::byte> parameters;
};

/// What a launch records about one allocation.
struct AllocationHistory {
  Shadow shadow;
  ByteSet touched;
};

class Launch : public LaunchConfig {
public:
  /// Reads the RADDLE_SIM settings.
  explicit Launch(const LaunchConfig &config);

  /// Runs every block, spread over host threads, and throws the first fault.
  void run();

  AllocationHistory &historyOf(const Allocation &allocation);
  uint64_t uniqueGlobalBytes() const;

  const Checks checks;
  /// Null unless the launch is profiled.
  const char *const profilePath;
  /// Set after a fault, to end the other blocks.
  std::atomic<bool> stopped = false;
  /// Held for each strong access to global memory.
  std::mutex atomicsMutex;
  ReleaseTable releases;
  Counters counters;

private:
  void runBlocks();

  std::atomic<uint64_t> nextBlock = 0;
  std::mutex mutex;
  std::exception_ptr fault;
  std::map<const Allocation *, AllocationHistory> histories;
};

} // namespace raddle::sim

#endif
