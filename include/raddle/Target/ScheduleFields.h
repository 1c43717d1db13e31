#pragma once

#include <cstdint>
#include <vector>

namespace raddle {

/// The fields of a `#raddle.schedule`, for code that has neither MLIR nor LLVM.
struct ScheduleFields {
  std::vector<int64_t> tile;
  std::vector<int64_t> warps;
  int64_t stages = 1;
  bool tma = false;
  int64_t cluster = 1;
  int64_t split = 1;
  bool pingpong = false;
};

} // namespace raddle
