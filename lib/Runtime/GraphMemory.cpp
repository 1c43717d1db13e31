#include "GraphMemory.h"

#include "Driver.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace raddle::runtime {
namespace {

/// A graph's share of its memory.
struct Share {
  std::shared_ptr<GraphMemory> memory;
  Share *next = nullptr;
};

std::atomic<Share *> abandoned = nullptr;

/// The driver calls this on a thread that may neither block nor use CUDA.
void abandon(void *owned) {
  auto *share = static_cast<Share *>(owned);
  share->next = abandoned;
  while (!abandoned.compare_exchange_weak(share->next, share)) {
  }
}

/// Calls `make` with a size if the last of `all` has less than `bytes`.
template <typename Make>
uint64_t reserve(std::vector<DeviceMemory> &all, size_t bytes, Make make) {
  size_t present = all.empty() ? 0 : all.back().getSize();
  if (bytes > present)
    all.push_back(make(std::max(bytes, 2 * present)));
  return all.empty() ? 0 : all.back().getAddress();
}

} // namespace

uint64_t GraphMemory::getWorkspace(size_t bytes) {
  return reserve(workspaces, bytes, [&](size_t size) {
    return DeviceMemory::allocate(status->getExecutable().getDevice(), size);
  });
}

uint64_t GraphMemory::getCounters(size_t bytes) {
  return reserve(counters, bytes, [&](size_t size) {
    return DeviceMemory::holding(status->getExecutable().getDevice(),
                                 std::vector<std::byte>(size));
  });
}

std::optional<uint64_t> GraphMemory::findCapture(const Driver &driver,
                                                 void *stream) {
  int state = 0;
  uint64_t number = 0;
  void *graph = nullptr;
  if (!driver.cuStreamGetCaptureInfo_v3 ||
      driver.cuStreamGetCaptureInfo_v3(stream, &state, &number, &graph, nullptr,
                                       nullptr, nullptr) ||
      !graph)
    return std::nullopt;
  return number;
}

void GraphMemory::giveToGraph(std::shared_ptr<GraphMemory> memory,
                              const Driver &driver, void *stream) {
  constexpr const char *action = "give memory to a graph";
  int state = 0;
  void *graph = nullptr, *object = nullptr;
  driver.check(driver.cuStreamGetCaptureInfo_v3(stream, &state, nullptr, &graph,
                                                nullptr, nullptr, nullptr),
               action);
  auto *share = new Share{std::move(memory)};
  if (int result = driver.cuUserObjectCreate(&object, share, abandon, 1,
                                             cuda::userObjectWithoutSync)) {
    delete share;
    driver.fail(result, action);
  }
  if (int result = driver.cuGraphRetainUserObject(graph, object, 1,
                                                  cuda::graphTakesReferences)) {
    driver.cuUserObjectRelease(object, 1);
    driver.fail(result, action);
  }
}

void GraphMemory::collect() {
  for (Share *share = abandoned.exchange(nullptr); share;)
    delete std::exchange(share, share->next);
}

} // namespace raddle::runtime
