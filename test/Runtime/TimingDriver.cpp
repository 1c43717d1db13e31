// The simulator, which this links, with a scripted clock. TEST_DRIVER_SCRIPT
// has words "THREADSxBLOCKS=WHAT", which say what launches of that shape do:
//   a number  they take so many microseconds, instead of 100
//   spill     they take 1, and their kernel has local memory
//   skip      they take 1, and write nothing
//   refuse    they fail
// Only a launch that follows a flush of L2 takes time, and every fourth of a
// kernel ten times as much. Those repeat an earlier one, and are not simulated.

#include <cstdint>
#include <cstdlib>
#include <dlfcn.h>
#include <map>
#include <sstream>
#include <string>
#include <utility>

namespace {

constexpr int l2BytesAttribute = 38, localBytesAttribute = 3;
constexpr int l2Bytes = 1 << 20, outOfResources = 701;

struct LaunchConfig {
  unsigned grid[3], block[3];
};

struct Kernel {
  int launches = 0;
  bool spills = false;
};

double microseconds = 0;
bool isCold = false;
std::map<void *, Kernel> kernels;

template <typename... Arguments>
int forward(const char *name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(
      arguments...);
}

std::string scriptFor(const LaunchConfig &config) {
  std::string key = std::to_string(config.block[0]) + "x" +
                    std::to_string(config.grid[0]) + "=";
  const char *script = std::getenv("TEST_DRIVER_SCRIPT");
  std::istringstream words(script ? script : "");
  for (std::string word; words >> word;)
    if (word.starts_with(key))
      return word.substr(key.size());
  return "100";
}

} // namespace

extern "C" {

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = l2Bytes;
  return attribute == l2BytesAttribute
             ? 0
             : forward(__func__, value, attribute, device);
}

int cuFuncGetAttribute(int *value, int attribute, void *function) {
  *value = 8;
  return attribute == localBytesAttribute && kernels[function].spills
             ? 0
             : forward(__func__, value, attribute, function);
}

int cuMemsetD8Async(uint64_t address, uint8_t value, size_t bytes,
                    void *stream) {
  isCold = value == 0 && bytes >= l2Bytes;
  microseconds += 1000;
  return isCold ? 0 : forward(__func__, address, value, bytes, stream);
}

int cuLaunchKernelEx(const LaunchConfig *config, void *function,
                     void **parameters, void **extra) {
  std::string what = scriptFor(*config);
  if (what == "refuse")
    return outOfResources;
  Kernel &kernel = kernels[function];
  kernel.spills = what == "spill";
  double time = kernel.spills || what == "skip" ? 1 : std::stod(what);
  bool isTimed = std::exchange(isCold, false);
  if (isTimed)
    microseconds += ++kernel.launches % 4 == 0 ? 10 * time : time;
  return what == "skip" || isTimed
             ? 0
             : forward(__func__, config, function, parameters, extra);
}

int cuEventCreate(double **event, unsigned) {
  *event = new double(0);
  return 0;
}
int cuEventDestroy_v2(const double *event) {
  delete event;
  return 0;
}
int cuEventRecord(double *event, void *) {
  *event = microseconds;
  return 0;
}
int cuEventQuery(const double *) { return 0; }
int cuEventSynchronize(const double *) { return 0; }
int cuEventElapsedTime(float *milliseconds, const double *start,
                       const double *end) {
  *milliseconds = static_cast<float>((*end - *start) / 1000);
  return 0;
}
}
