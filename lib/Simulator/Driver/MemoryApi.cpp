// Entry points that allocate, copy and fill memory.

#include "Driver/Context.h"

#include <cstring>

namespace raddle::sim {
namespace {

/// A checked range of device addresses.
struct Range {
  Range(uint64_t address, uint64_t bytes)
      : allocation(driver().memory.find(address)), bytes(bytes) {
    if (!allocation)
      refuse(concat("the address ", hex(address), " is in no allocation"));
    offset = address - allocation->address;
    if (bytes > allocation->bytes - offset)
      refuse(concat(bytes, " bytes at offset ", offset,
                    " do not fit in an allocation of ", allocation->bytes));
  }

  const std::byte *read() const { return allocation->host + offset; }
  std::byte *write() const {
    if (allocation->readOnly)
      refuse("the memory was registered as read-only");
    if (allocation->written && bytes != allocation->bytes)
      allocation->written->insert(offset, bytes);
    else
      allocation->written.reset();
    return allocation->host + offset;
  }

  Allocation *allocation;
  uint64_t offset = 0, bytes;
};

/// The frame of a copy or fill, which does nothing if `count` is zero.
Status transfer(size_t count, Stream *stream,
                const std::function<void()> &body) {
  return enter([&] {
    driver().current().useStream(stream);
    if (count)
      body();
  });
}

template <typename T>
Status fill(uint64_t address, T value, size_t count, Stream *stream) {
  return transfer(count, stream, [&] {
    if (address % sizeof(T) || count > SIZE_MAX / sizeof(T))
      refuse(concat("cannot fill ", count, " elements of ", sizeof(T),
                    " bytes at ", hex(address)));
    std::byte *place = Range(address, count * sizeof(T)).write();
    std::fill_n(reinterpret_cast<T *>(place), count, value);
  });
}

Allocation &allocate(Allocation::Kind kind, size_t bytes) {
  const Chip &chip = driver().current().chip();
  if (!bytes)
    refuse("cannot allocate 0 bytes");
  return driver().memory.allocate(kind, chip, bytes);
}

void release(Allocation::Kind kind, uint64_t address) {
  Allocation *allocation = driver().memory.find(address);
  if (allocation && allocation->kind == kind && allocation->address == address)
    driver().memory.release(address);
  else if (address)
    refuse(
        concat("cannot free ", hex(address), ", which starts no allocation"));
}

} // namespace

SIM_API cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  return enter([&] {
    uint64_t &result = deref(address);
    result = allocate(Allocation::Device, bytes).address;
  });
}

SIM_API cuMemFree_v2(uint64_t address) {
  return enter([&] { release(Allocation::Device, address); });
}

SIM_API cuMemHostAlloc(void **host, size_t bytes, unsigned flags) {
  return enter([&] {
    if (flags > 7)
      refuse(concat("unknown allocation flags ", flags));
    void *&result = deref(host);
    result = allocate(Allocation::PinnedHost, bytes).host;
  });
}

SIM_API cuMemAllocHost_v2(void **host, size_t bytes) {
  return cuMemHostAlloc(host, bytes, 0);
}

SIM_API cuMemFreeHost(void *host) {
  return enter([&] {
    release(Allocation::PinnedHost, reinterpret_cast<uint64_t>(host));
  });
}

SIM_API cuMemHostRegister_v2(std::byte *host, size_t bytes, unsigned flags) {
  return enter([&] {
    constexpr unsigned readOnly = 8;
    const Chip &chip = driver().current().chip();
    if (!host || !bytes || bytes >> 47 || flags > 15)
      refuse(concat("cannot register ", bytes, " bytes at ",
                    hex(reinterpret_cast<uint64_t>(host)), " with flags ",
                    flags));
    if (driver().memory.findHost(host, bytes))
      throw Error{Status::HostMemoryAlreadyRegistered};
    driver().memory.registerHost(chip, host, bytes).readOnly = flags & readOnly;
  });
}

SIM_API cuMemHostUnregister(void *host) {
  return enter([&] {
    Allocation *range = driver().memory.findHost(host, 1);
    if (!range || range->kind != Allocation::RegisteredHost ||
        range->host != host)
      throw Error{Status::HostMemoryNotRegistered};
    driver().memory.release(range->address);
  });
}

SIM_API cuMemHostGetDevicePointer_v2(uint64_t *address, std::byte *host,
                                     unsigned flags) {
  return enter([&] {
    driver().current();
    Allocation *range = driver().memory.findHost(host, 1);
    if (!range || flags)
      throw Error{Status::InvalidValue};
    deref(address) = range->address + (host - range->host);
  });
}

SIM_API cuMemcpyHtoDAsync_v2(uint64_t to, const std::byte *from, size_t bytes,
                             Stream *stream) {
  return transfer(bytes, stream, [&] {
    const std::byte *source = &deref(from);
    std::memmove(Range(to, bytes).write(), source, bytes);
  });
}

SIM_API cuMemcpyDtoHAsync_v2(std::byte *to, uint64_t from, size_t bytes,
                             Stream *stream) {
  return transfer(bytes, stream, [&] {
    std::memmove(&deref(to), Range(from, bytes).read(), bytes);
  });
}

SIM_API cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes,
                             Stream *stream) {
  return transfer(bytes, stream, [&] {
    Range source(from, bytes), target(to, bytes);
    // Bytes that were never written are no better for having been copied.
    std::vector<bool> unwritten;
    if (ByteSet *written = source.allocation->written.get();
        written && !written->contains(source.offset, bytes))
      for (size_t i = 0; i < bytes; ++i)
        unwritten.push_back(!written->contains(source.offset + i, 1));
    std::memmove(target.write(), source.read(), bytes);
    for (size_t i = 0; i < unwritten.size(); ++i)
      if (unwritten[i])
        target.allocation->forget(target.offset + i);
  });
}

SIM_API cuMemcpyHtoD_v2(uint64_t to, const std::byte *from, size_t bytes) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, nullptr);
}

SIM_API cuMemcpyDtoH_v2(std::byte *to, uint64_t from, size_t bytes) {
  return cuMemcpyDtoHAsync_v2(to, from, bytes, nullptr);
}

SIM_API cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t bytes) {
  return cuMemcpyDtoDAsync_v2(to, from, bytes, nullptr);
}

SIM_API cuMemsetD8Async(uint64_t to, uint8_t value, size_t count,
                        Stream *stream) {
  return fill(to, value, count, stream);
}

SIM_API cuMemsetD16Async(uint64_t to, uint16_t value, size_t count,
                         Stream *stream) {
  return fill(to, value, count, stream);
}

SIM_API cuMemsetD32Async(uint64_t to, uint32_t value, size_t count,
                         Stream *stream) {
  return fill(to, value, count, stream);
}

SIM_API cuMemsetD8_v2(uint64_t to, uint8_t value, size_t count) {
  return fill(to, value, count, nullptr);
}

SIM_API cuMemsetD16_v2(uint64_t to, uint16_t value, size_t count) {
  return fill(to, value, count, nullptr);
}

SIM_API cuMemsetD32_v2(uint64_t to, uint32_t value, size_t count) {
  return fill(to, value, count, nullptr);
}

} // namespace raddle::sim
