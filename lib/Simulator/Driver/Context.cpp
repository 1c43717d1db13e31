#include "Driver/Context.h"

#include <cstdio>
#include <mutex>

namespace raddle::sim {

thread_local std::vector<Context *> Driver::stack;

Driver &driver() {
  // Never destroyed: callers free their memory from static destructors too.
  static auto *state = new Driver;
  return *state;
}

const Chip &Context::chip() const {
  return chips[this - driver().contexts.data()];
}

void Context::checkStream(const Stream *stream) const {
  // 0, 1 and 2 name the default streams.
  if (reinterpret_cast<uintptr_t>(stream) > 2 &&
      findHandle(streams, stream) == streams.end())
    refuse("the stream is not one of the current context",
           Status::InvalidHandle);
}

void Context::useStream(const Stream *stream) {
  checkStream(stream);
  lastLaunch.clear();
}

void Context::reset() {
  modules.clear();
  streams.clear();
  events.clear();
  lastLaunch.clear();
  driver().memory.releaseAll(chip());
}

Context &Driver::contextOf(int device) {
  if (size_t(device) >= contexts.size())
    throw Error{Status::InvalidDevice};
  return contexts[device];
}

Context &Driver::current() {
  if (stack.empty())
    throw Error{Status::InvalidContext};
  if (!stack.back()->references)
    throw Error{Status::ContextIsDestroyed};
  return *stack.back();
}

Status enter(const std::function<void()> &body, bool needsInit) {
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  if (needsInit && !driver().initialized)
    return Status::NotInitialized;
  try {
    body();
    return Status::Success;
  } catch (const Error &error) {
    if (!error.kind.empty())
      std::fprintf(stderr, "raddle-sim: error: %s: %s\n", error.kind.c_str(),
                   error.details.c_str());
    return error.status;
  } catch (const std::bad_alloc &) {
    return Status::OutOfMemory;
  }
}

void refuse(std::string_view why, Status status) {
  throw Error{status, "invalid_call", std::string(why)};
}

} // namespace raddle::sim
