#include "raddle-c/Embedded.h"

#include "raddle/Runtime/Embedded.h"

#include <cstdio>

using namespace raddle::runtime;

template <typename Action>
static bool withProgram(void **state, const void *artifact, size_t bytes,
                        Action action) try {
  static std::mutex loading;
  std::unique_lock lock(loading);
  if (!*state)
    *state = new EmbeddedProgram(
        {static_cast<const std::byte *>(artifact), bytes}, DeviceKind::Auto);
  auto *program = static_cast<EmbeddedProgram *>(*state);
  lock.unlock();
  action(*program);
  return true;
} catch (const std::exception &error) {
  std::fprintf(stderr, "raddle: error: %s\n", error.what());
  return false;
}

bool raddleEmbeddedInferResults(void **state, const void *artifact,
                                size_t bytes, size_t function, int64_t *frame) {
  return withProgram(state, artifact, bytes, [&](EmbeddedProgram &program) {
    program.inferResults(function, frame);
  });
}

bool raddleEmbeddedCall(void **state, const void *artifact, size_t bytes,
                        size_t function, const int64_t *frame) {
  return withProgram(state, artifact, bytes, [&](EmbeddedProgram &program) {
    program.call(function, frame);
  });
}
