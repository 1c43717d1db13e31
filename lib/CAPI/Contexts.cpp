#include "Contexts.h"

#include <algorithm>
#include <mutex>

using namespace raddle::runtime;

namespace {

struct Registry {
  std::mutex turn;
  std::vector<RaddleContext *> contexts;
};

Registry &registry() {
  // Never destroyed: callers destroy contexts from static destructors too.
  static auto *all = new Registry;
  return *all;
}

} // namespace

RaddleContext::RaddleContext(std::shared_ptr<const Executable> executable,
                             void *stream)
    : context(std::move(executable), stream) {
  std::scoped_lock lock(registry().turn);
  registry().contexts.push_back(this);
}

RaddleContext::~RaddleContext() {
  std::scoped_lock lock(registry().turn);
  std::erase(registry().contexts, this);
}

void RaddleContext::call(size_t function) {
  lastCaller.store(std::this_thread::get_id(), std::memory_order_relaxed);
  if (isClaimed)
    finish();
  context.call(function, arguments, results);
}

void RaddleContext::synchronize() {
  isClaimed = false;
  context.synchronize();
}

std::optional<std::string> RaddleContext::finish() {
  std::optional<std::string> badData = context.finish();
  return isClaimed.exchange(false) ? std::nullopt : badData;
}

std::optional<std::string> RaddleContext::claimBadData(
    const std::function<bool(const RaddleContext &)> &isMeant) {
  std::scoped_lock lock(registry().turn);
  for (RaddleContext *one : registry().contexts)
    if (std::optional<std::string> badData = one->context.getStatus().read();
        badData && isMeant(*one) && !one->isClaimed.exchange(true))
      return badData;
  return std::nullopt;
}

bool RaddleContext::areAllFinished() {
  std::scoped_lock lock(registry().turn);
  return std::ranges::none_of(registry().contexts,
                              [](const RaddleContext *one) {
                                return one->context.hasUnfinishedCalls();
                              });
}
