#include "Support/Host.h"

#include "Support/Error.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <sched.h>

namespace raddle::sim {

static HostVectors supportedVectors() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return HostVectors::Sse2;
  if (!__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq"))
    return HostVectors::Avx2;
  return HostVectors::Avx512;
}

static HostVectors allowedVectors() {
  const char *setting = std::getenv("RADDLE_SIM_VECTORS");
  std::string_view name = setting ? setting : "";
  if (name == "sse2")
    return HostVectors::Sse2;
  if (name == "avx2")
    return HostVectors::Avx2;
  if (name.empty() || name == "avx512")
    return HostVectors::Avx512;
  throw Error{Status::InvalidValue, "invalid_setting",
              concat("RADDLE_SIM_VECTORS must be sse2, avx2 or avx512, not '",
                     name, "'")};
}

HostVectors hostVectors() {
  static const HostVectors vectors =
      std::min(supportedVectors(), allowedVectors());
  return vectors;
}

unsigned hostThreads() {
  const char *setting = std::getenv("RADDLE_SIM_THREADS");
  if (!setting || !*setting) {
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof(cpus), &cpus) ? 1 : CPU_COUNT(&cpus);
  }
  unsigned count = 0;
  const char *end = setting + std::strlen(setting);
  if (std::from_chars(setting, end, count).ptr != end || !count || count > 1024)
    throw Error{Status::InvalidValue, "invalid_setting",
                concat("RADDLE_SIM_THREADS must be from 1 to 1024, not '",
                       setting, "'")};
  return count;
}

} // namespace raddle::sim
