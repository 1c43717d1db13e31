#include "Driver.h"

#include "raddle/Artifact/Error.h"

#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <span>
#include <vector>

namespace raddle::runtime {

namespace fs = std::filesystem;

/// Where the loader looks for the executable's libraries. A sanitizer's
/// `dlopen` leaves out the run path, so the search is not left to it alone.
static std::vector<fs::path> getLoaderFolders() {
  std::vector<fs::path> folders;
#ifdef __GLIBC__
  void *executable = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes = {};
  if (!executable || dlinfo(executable, RTLD_DI_SERINFOSIZE, &sizes))
    return folders;
  std::vector<Dl_serinfo> list(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(executable, RTLD_DI_SERINFO, list.data()))
    return folders;
  for (const Dl_serpath &path :
       std::span(&list[0].dls_serpath[0], sizes.dls_cnt))
    folders.emplace_back(path.dls_name);
#endif
  return folders;
}

/// Looks beside the executable or library that holds this code and in the
/// sibling `lib` folder, then where the loader does.
static std::string findSimulator() {
  constexpr const char *name = "libraddle_sim.so";
  Dl_info self = {};
  dladdr(reinterpret_cast<void *>(&findSimulator), &self);
  std::error_code error;
  for (const char *binary : {self.dli_fname, "/proc/self/exe"}) {
    fs::path folder = fs::canonical(binary ? binary : "", error).parent_path();
    for (const fs::path &path : {folder / name, folder / "../lib" / name})
      if (!folder.empty() && fs::exists(path, error))
        return path;
  }
  for (const fs::path &folder : getLoaderFolders())
    if (fs::exists(folder / name, error))
      return folder / name;
  return name;
}

const Driver &Driver::getCuda() try {
  static const Driver driver([] {
    const char *path = std::getenv("RADDLE_CUDA_DRIVER");
    return path && *path ? path : "libcuda.so.1";
  }());
  return driver;
} catch (const Error &error) {
  throw Error(
      error.what(),
      "; a GPU needs NVIDIA's driver, for CUDA 12.0 with sm_80 and sm_86, "
      "12.4 with sm_89 and sm_90a, and 12.8 with later targets; the simulator "
      "needs none");
}

const Driver &Driver::getSimulator() try {
  static const Driver driver(findSimulator());
  return driver;
} catch (const Error &error) {
  throw Error(error.what(),
              "; to run without a GPU, copy libraddle_sim.so from Raddle's lib "
              "folder beside the runtime, or install Raddle again");
}

Driver::Driver(const std::string &path)
    : library(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (!library)
    throw Error("cannot load the driver: ", dlerror());
  auto require = [&](const char *name) {
    if (void *symbol = find(name))
      return symbol;
    throw Error("cannot use the driver ", path, ": it lacks ", name);
  };
#define RADDLE_LOAD(name, ...)                                                 \
  (name) = reinterpret_cast<decltype(name)>(require(#name));
  RADDLE_DRIVER_FUNCTIONS(RADDLE_LOAD)
#undef RADDLE_LOAD
#define RADDLE_FIND(name, ...)                                                 \
  (name) = reinterpret_cast<decltype(name)>(find(#name));
  RADDLE_OPTIONAL_DRIVER_FUNCTIONS(RADDLE_FIND)
#undef RADDLE_FIND
  // The toolkit's stub library loads too, and fails here.
  check(cuInit(0), "start the driver " + path);
}

void *Driver::find(const char *name) const { return dlsym(library, name); }

void Driver::fail(int status, std::string_view action,
                  std::string_view advice) const {
  const char *name = nullptr;
  if (cuGetErrorName(status, &name) || !name)
    throw Error("cannot ", action, ": CUDA error ", status, advice);
  throw Error("cannot ", action, ": ", name, advice);
}

} // namespace raddle::runtime
