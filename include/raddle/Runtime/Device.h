// A GPU, real or simulated, and its memory. Failures throw `Error`.

#pragma once

#include "raddle/Artifact/Artifact.h"

#include <optional>
#include <string_view>

namespace raddle::runtime {

struct Driver;

enum class DeviceKind : uint8_t {
  Auto, ///< A GPU if one can run the program, else the simulator.
  Cuda,
  Simulator,
};

/// What the capture of a CUDA graph means for a stream.
enum class StreamState : uint8_t {
  Running,
  /// Its work is recorded, so nothing can wait for it.
  Captured,
  /// It is the default stream, and any use would spoil the capture of a
  /// blocking stream.
  Blocked,
};

/// The capability of each GPU, such as 89; none if the CUDA driver is missing
/// or does not start.
std::vector<int> listGpus();

/// A device's primary context, which it shares with the rest of the process.
class Device {
public:
  /// Opens device `ordinal` of the driver, or else the one that suits `program`
  /// best: its own chip before a later one.
  static std::shared_ptr<const Device>
  open(DeviceKind kind, const artifact::Program &program,
       std::optional<int> ordinal = std::nullopt);

  Device(const Driver &driver, int ordinal, bool simulated);
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;
  ~Device();

  const Driver &getDriver() const { return driver; }
  /// Such as "NVIDIA L4 (sm_89)".
  const std::string &getDescription() const { return description; }
  bool isSimulated() const { return simulated; }
  int getMultiprocessors() const { return multiprocessors; }
  size_t getL2Bytes() const;
  /// Needs a `Scope`.
  StreamState getStateOf(void *stream) const;

  /// The best of the targets of `program`. Throws if the chip can run none.
  std::string chooseTarget(const artifact::Program &program) const;

  /// Makes the device current on this thread for a while, and keeps the calls
  /// in that time from spoiling the capture of a graph on another stream. Never
  /// throws: after a failure, the next driver call fails too.
  class Scope {
  public:
    explicit Scope(const Device &device);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    const Device &device;
    void *previous = nullptr;
    int captureMode;
  };

private:
  const Driver &driver;
  int ordinal;
  bool simulated;
  int handle = 0;
  int multiprocessors = 0;
  void *context = nullptr;
  std::string description;
};

/// Memory that kernels can address. An empty one has the address 0.
class DeviceMemory {
public:
  DeviceMemory() = default;

  /// Aligned to `artifact::maxAlignment`.
  static DeviceMemory allocate(std::shared_ptr<const Device> device,
                               size_t bytes);
  /// Likewise, with a copy of `bytes`. It neither waits for any stream nor
  /// disturbs a capture.
  static DeviceMemory holding(const std::shared_ptr<const Device> &device,
                              std::span<const std::byte> bytes);
  /// Registers host memory, which must outlive the result.
  static DeviceMemory map(std::shared_ptr<const Device> device,
                          std::span<std::byte> host);

  uint64_t getAddress() const { return address; }
  size_t getSize() const { return size; }

  /// The copies are complete on return. They wait for the default stream,
  /// unless it is `Blocked`, and for no non-blocking stream.
  void upload(size_t offset, std::span<const std::byte> bytes) const;
  void download(size_t offset, std::span<std::byte> bytes) const;
  /// Enqueues this on the default stream.
  void fill(std::byte value) const;

private:
  void checkRange(size_t offset, size_t bytes) const;

  /// Releases the memory, then the device.
  std::shared_ptr<const Device> device;
  uint64_t address = 0;
  size_t size = 0;
};

} // namespace raddle::runtime
