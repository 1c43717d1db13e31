// Entry points for errors, devices, contexts, streams and events.

#include "Driver/Context.h"

#include <cstdio>

namespace raddle::sim {
namespace {

struct StatusText {
  Status status;
  const char *name, *meaning;
};

constexpr auto statusTexts = std::to_array<StatusText>({
    {Status::Success, "CUDA_SUCCESS", "no error"},
    {Status::InvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {Status::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {Status::NotInitialized, "CUDA_ERROR_NOT_INITIALIZED",
     "cuInit has not been called"},
    {Status::InvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "no such device"},
    {Status::InvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "no valid context"},
    {Status::NoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU",
     "the device cannot run this binary"},
    {Status::InvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX was rejected"},
    {Status::UnsupportedPtxVersion, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
     "the PTX version is too new"},
    {Status::OperatingSystem, "CUDA_ERROR_OPERATING_SYSTEM",
     "a system call failed"},
    {Status::InvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "invalid handle"},
    {Status::NotFound, "CUDA_ERROR_NOT_FOUND", "no such symbol"},
    {Status::IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS",
     "a kernel accessed an illegal address"},
    {Status::LaunchTimeout, "CUDA_ERROR_LAUNCH_TIMEOUT",
     "a kernel was stopped before its end"},
    {Status::ContextIsDestroyed, "CUDA_ERROR_CONTEXT_IS_DESTROYED",
     "the context has been released"},
    {Status::HostMemoryAlreadyRegistered,
     "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
     "the host memory is already registered"},
    {Status::HostMemoryNotRegistered, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
     "the host memory is not registered"},
    {Status::MisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS",
     "a kernel accessed a misaligned address"},
    {Status::LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED", "a kernel faulted"},
    {Status::NotSupported, "CUDA_ERROR_NOT_SUPPORTED",
     "the simulator does not support this"},
});

Status describe(Status status, const char **text,
                const char *StatusText::*field) {
  const auto *found =
      std::ranges::find(statusTexts, status, &StatusText::status);
  if (text)
    *text = found == statusTexts.end() ? nullptr : found->*field;
  return text && *text ? Status::Success : Status::InvalidValue;
}

/// The values of `CUdevice_attribute`.
enum DeviceAttribute : uint8_t {
  MaxThreadsPerBlock = 1,
  MaxBlockX = 2,
  MaxBlockY = 3,
  MaxBlockZ = 4,
  MaxGridX = 5,
  MaxGridY = 6,
  MaxGridZ = 7,
  MaxSharedPerBlock = 8,
  TotalConstantMemory = 9,
  WarpSize = 10,
  MaxRegistersPerBlock = 12,
  MultiprocessorCount = 16,
  Integrated = 18,
  CanMapHostMemory = 19,
  ComputeMode = 20,
  L2CacheSize = 38,
  MaxThreadsPerMultiprocessor = 39,
  UnifiedAddressing = 41,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  MaxSharedPerMultiprocessor = 81,
  MaxRegistersPerMultiprocessor = 82,
  ManagedMemory = 83,
  CanUseHostPointerForRegistered = 91,
  CooperativeLaunch = 95,
  MaxSharedPerBlockOptIn = 97,
  HostRegisterSupported = 99,
  MaxBlocksPerMultiprocessor = 106,
  ReservedSharedPerBlock = 111,
  ReadOnlyHostRegisterSupported = 113,
  MemoryPoolsSupported = 115,
  ClusterLaunch = 120,
  TensorMapAccessSupported = 127,
};

unsigned deviceAttribute(const Chip &chip, int attribute) {
  switch (attribute) {
  case MaxThreadsPerBlock:
    return Chip::threadsPerBlock;
  case MaxBlockX:
  case MaxBlockY:
  case MaxBlockZ:
    return Chip::maxBlock[attribute - MaxBlockX];
  case MaxGridX:
  case MaxGridY:
  case MaxGridZ:
    return Chip::maxGrid[attribute - MaxGridX];
  case MaxSharedPerBlock:
    return Chip::defaultSharedBytes;
  case TotalConstantMemory:
    return Chip::constantBytes;
  case WarpSize:
    return warpSize;
  case MaxRegistersPerBlock:
  case MaxRegistersPerMultiprocessor:
    return Chip::registersPerBlock;
  case MultiprocessorCount:
    return chip.multiprocessors;
  case L2CacheSize:
    return chip.l2MiB << 20;
  case MaxThreadsPerMultiprocessor:
    return chip.threadsPerMultiprocessor;
  case CapabilityMajor:
    return chip.sm / 10;
  case CapabilityMinor:
    return chip.sm % 10;
  case MaxSharedPerMultiprocessor:
    return chip.sharedKiB * 1024 + Chip::reservedSharedBytes;
  case MaxSharedPerBlockOptIn:
    return chip.sharedKiB * 1024;
  case MaxBlocksPerMultiprocessor:
    return chip.blocksPerMultiprocessor;
  case ReservedSharedPerBlock:
    return Chip::reservedSharedBytes;
  case CanMapHostMemory:
  case UnifiedAddressing:
  case HostRegisterSupported:
  case ReadOnlyHostRegisterSupported:
    return 1;
  case Integrated:
  case ComputeMode:
  case ManagedMemory:
  case CanUseHostPointerForRegistered:
  case CooperativeLaunch:
  case MemoryPoolsSupported:
    return 0;
  case ClusterLaunch:
  case TensorMapAccessSupported:
    return chip.hasClusters();
  default:
    refuse(concat("the simulator has no device attribute ", attribute));
  }
}

Context *checkContext(Context *context) {
  if (findHandle(driver().contexts, context) == driver().contexts.end())
    throw Error{Status::InvalidContext};
  return context;
}

Context &ownerOf(const StreamEvent *event) {
  for (Context &context : driver().contexts)
    if (findHandle(context.events, event) != context.events.end())
      return context;
  refuse("there is no such event", Status::InvalidHandle);
}

} // namespace

SIM_API cuGetErrorName(Status status, const char **text) {
  return describe(status, text, &StatusText::name);
}

SIM_API cuGetErrorString(Status status, const char **text) {
  return describe(status, text, &StatusText::meaning);
}

SIM_API cuInit(unsigned flags) {
  auto body = [&] {
    if (flags)
      refuse("the flags of cuInit must be 0");
    driver().initialized = true;
  };
  return enter(body, false);
}

SIM_API cuDriverGetVersion(int *version) {
  return enter([&] { deref(version) = 13000; }, false);
}

SIM_API cuDeviceGetCount(int *count) {
  return enter([&] { deref(count) = chips.size(); });
}

SIM_API cuDeviceGet(int *device, int ordinal) {
  return enter([&] {
    driver().contextOf(ordinal);
    deref(device) = ordinal;
  });
}

SIM_API cuDeviceGetName(char *name, int length, int device) {
  return enter([&] {
    const Chip &chip = driver().contextOf(device).chip();
    if (length <= 0)
      refuse("the name's buffer is empty");
    std::snprintf(&deref(name), length, "Raddle simulator (%s)", chip.model);
  });
}

SIM_API cuDeviceGetAttribute(int *value, int attribute, int device) {
  return enter([&] {
    deref(value) =
        int(deviceAttribute(driver().contextOf(device).chip(), attribute));
  });
}

SIM_API cuDeviceTotalMem_v2(size_t *bytes, int device) {
  return enter([&] {
    deref(bytes) = size_t(driver().contextOf(device).chip().memoryGiB) << 30;
  });
}

SIM_API cuDevicePrimaryCtxRetain(Context **context, int device) {
  return enter([&] {
    deref(context) = &driver().contextOf(device);
    ++(*context)->references;
  });
}

SIM_API cuDevicePrimaryCtxRelease_v2(int device) {
  return enter([&] {
    Context &context = driver().contextOf(device);
    if (!context.references)
      throw Error{Status::InvalidContext};
    if (!--context.references)
      context.reset();
  });
}

SIM_API cuCtxSetCurrent(Context *context) {
  return enter([&] {
    if (context)
      checkContext(context);
    if (!Driver::stack.empty())
      Driver::stack.pop_back();
    if (context)
      Driver::stack.push_back(context);
  });
}

SIM_API cuCtxGetCurrent(Context **context) {
  return enter([&] {
    deref(context) = Driver::stack.empty() ? nullptr : Driver::stack.back();
  });
}

SIM_API cuCtxPushCurrent_v2(Context *context) {
  return enter([&] { Driver::stack.push_back(checkContext(context)); });
}

SIM_API cuCtxPopCurrent_v2(Context **context) {
  return enter([&] {
    if (Driver::stack.empty())
      throw Error{Status::InvalidContext};
    if (context)
      *context = Driver::stack.back();
    Driver::stack.pop_back();
  });
}

SIM_API cuCtxGetDevice(int *device) {
  return enter(
      [&] { deref(device) = int(&driver().current().chip() - chips.data()); });
}

SIM_API cuCtxSynchronize() {
  return enter([] { driver().current().useStream(nullptr); });
}

SIM_API cuStreamCreate(Stream **stream, unsigned flags) {
  return enter([&] {
    if (flags > 1)
      refuse(concat("unknown stream flags ", flags));
    Stream *&result = deref(stream);
    result = &driver().current().streams.emplace_back();
  });
}

SIM_API cuStreamDestroy_v2(Stream *stream) {
  return enter([&] {
    for (Context &context : driver().contexts)
      if (context.streams.remove_if(
              [&](Stream &own) { return &own == stream; }))
        return;
    refuse("there is no such stream", Status::InvalidHandle);
  });
}

SIM_API cuStreamSynchronize(Stream *stream) {
  return enter([&] { driver().current().useStream(stream); });
}

SIM_API cuStreamIsCapturing(Stream *stream, int *status) {
  return enter([&] {
    driver().current().checkStream(stream);
    deref(status) = 0;
  });
}

SIM_API cuThreadExchangeStreamCaptureMode(int *mode) {
  static thread_local int own = 0;
  return enter([&] { std::swap(own, deref(mode)); });
}

SIM_API cuStreamQuery(Stream *stream) { return cuStreamSynchronize(stream); }

SIM_API cuEventCreate(StreamEvent **event, unsigned flags) {
  return enter([&] {
    if (flags > 3)
      refuse(concat("unsupported event flags ", flags));
    StreamEvent *&result = deref(event);
    result = &driver().current().events.emplace_back();
  });
}

SIM_API cuEventDestroy_v2(StreamEvent *event) {
  return enter([&] {
    std::list<StreamEvent> &events = ownerOf(event).events;
    events.erase(findHandle(events, event));
  });
}

SIM_API cuEventRecord(StreamEvent *event, Stream *stream) {
  return enter([&] { ownerOf(event).checkStream(stream); });
}

SIM_API cuEventQuery(StreamEvent *event) {
  return enter([&] { ownerOf(event); });
}

SIM_API cuEventSynchronize(StreamEvent *event) {
  return enter([&] { ownerOf(event).useStream(nullptr); });
}

} // namespace raddle::sim
