#include "Machine/Profile.h"

#include "Machine/Access.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

namespace raddle::sim {

void Counters::add(const Counters &other) {
  warpInstructions += other.warpInstructions;
  tensorFlops += other.tensorFlops;
  globalSectors += other.globalSectors;
  globalSectorsIdeal += other.globalSectorsIdeal;
  globalBytesLoaded += other.globalBytesLoaded;
  sharedWavefronts += other.sharedWavefronts;
  sharedWavefrontsIdeal += other.sharedWavefrontsIdeal;
}

void Counters::countGlobal(const Request &request) {
  constexpr unsigned sectorBytes = 32;
  struct Sector {
    uint64_t index;
    uint32_t usedBytes;
  };
  std::array<Sector, warpSize> sectors;
  auto *end = sectors.begin();
  unsigned bytes = 0;
  // An aligned access never straddles two sectors.
  for (unsigned lane : LanesOf{request.lanes}) {
    uint64_t address = request.address(lane), index = address / sectorBytes;
    auto *sector =
        std::ranges::find(sectors.begin(), end, index, &Sector::index);
    if (sector == end)
      *end++ = {index, 0};
    uint32_t used = ~0U >> (32 - request.sizes[lane]) << address % sectorBytes;
    bytes += std::popcount(used & ~sector->usedBytes);
    sector->usedBytes |= used;
  }
  globalSectors += end - sectors.begin();
  globalSectorsIdeal += (bytes + sectorBytes - 1) / sectorBytes;
  if (request.flags & Event::Read)
    globalBytesLoaded += bytes;
}

/// The lanes are served in phases of 128 bytes. A phase takes one wavefront for
/// each distinct word that it needs from its busiest bank.
void Counters::countShared(const Request &request) {
  constexpr unsigned banks = 32;
  unsigned laneWords =
      std::max(request.sizes[firstLane(request.lanes)] / 4, 1U);
  unsigned phaseLanes = banks / laneWords;
  for (unsigned first = 0; first < warpSize; first += phaseLanes) {
    Mask phase = request.lanes & allLanes >> (warpSize - phaseLanes) << first;
    std::array<uint64_t, warpSize> words;
    auto *end = words.begin();
    std::array<unsigned, banks> load = {};
    // Aligned vectors conflict in all their banks or in none.
    for (unsigned lane : LanesOf{phase}) {
      uint64_t word = request.address(lane) / 4;
      if (std::find(words.begin(), end, word) == end) {
        *end++ = word;
        ++load[word % banks];
      }
    }
    sharedWavefronts += std::ranges::max(load);
    sharedWavefrontsIdeal += phase != 0;
  }
}

static std::string toJson(Dim3 size) {
  return concat("[", size[0], ", ", size[1], ", ", size[2], "]");
}

void writeProfile(const Launch &launch, const char *path) {
  const Counters &total = launch.counters;
  std::string line;
  auto field = [&](std::string_view name, const auto &value) {
    line += concat(line.empty() ? "{\"" : ", \"", name, "\": ", value);
  };
  field("kernel", concat("\"", launch.kernel.name, "\""));
  field("device", concat("\"sm_", launch.chip.sm, "\""));
  field("grid", toJson(launch.grid));
  field("block", toJson(launch.block));
  field("shared_bytes",
        launch.kernel.staticSharedBytes + launch.dynamicSharedBytes);
  field("warp_instructions", total.warpInstructions);
  field("tensor_flops", total.tensorFlops);
  field("global_sectors", total.globalSectors);
  field("global_sectors_ideal", total.globalSectorsIdeal);
  field("global_bytes_loaded", total.globalBytesLoaded);
  field("unique_global_bytes", launch.uniqueGlobalBytes());
  field("shared_wavefronts", total.sharedWavefronts);
  field("shared_wavefronts_ideal", total.sharedWavefrontsIdeal);
  line += "}\n";

  // One write, so that processes that share the file do not mix their lines.
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  bool written =
      file >= 0 && write(file, line.data(), line.size()) == std::ssize(line);
  int cause = errno;
  if (file >= 0)
    close(file);
  if (!written)
    throw Error{Status::OperatingSystem, "invalid_setting",
                concat("cannot append to RADDLE_SIM_PROFILE '", path,
                       "': ", std::strerror(cause))};
}

} // namespace raddle::sim
