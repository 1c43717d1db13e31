#include "Algorithm.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

std::string raddle::checkWarps(ScheduleAttr schedule, bool mayHaveCluster) {
  ArrayRef<int64_t> warps = schedule.getWarps();
  if (schedule.getCluster() > 1 && !mayHaveCluster)
    return "a cluster needs tma, a reduction or attention";
  if (warps.size() > 2 || !llvm::isPowerOf2_64(computeProduct(warps)) ||
      computeProduct(warps) > 32)
    return "its warps must be a power of two up to 32";
  return "";
}

std::string raddle::checkBlockedSchedule(Problem &, ScheduleAttr schedule) {
  if (std::string fault = checkWarps(schedule); !fault.empty())
    return fault;
  ArrayRef<int64_t> tile = schedule.getTile();
  if (tile.size() != 2 || schedule.getWarps().size() != 1 ||
      schedule.getStages() != 1)
    return "it takes two tile sizes, one number of warps and no stages";
  tile::Point shape = {tile[0], tile[1]};
  int64_t threads = kWarpSize * schedule.getWarps().front();
  // Threads divide a tile by powers of two, and may hold runs of 16.
  int64_t elements = computeProduct(shape);
  int64_t holders = std::max<int64_t>(std::gcd(elements, 16 * threads) / 16, 1);
  if (elements / holders > 256)
    return "a thread would hold more than 256 elements";
  return "";
}

SmallVector<ScheduleAttr> raddle::tilesForShortRows(Problem &problem,
                                                    ScheduleAttr chosen) {
  constexpr int64_t kWarps = 4, kElements = 1024;
  const KernelSpace &space = *problem.space;
  SmallVector<ScheduleAttr> tiles;
  if (problem.fixesOrder())
    return tiles;
  Interval length = space.col.extent.range();
  for (int64_t width = 16; width <= kElements; width *= 4)
    if (length.lower <= width &&
        2 * width <= std::min(length.upper, chosen.getTile().back()) &&
        space.row.extent.range().upper > problem.chip.multiprocessors)
      tiles.push_back(ScheduleAttr::get(chosen.getContext(),
                                        {kElements / width, width}, kWarps,
                                        /*stages=*/1));
  return tiles;
}

Expr raddle::excessOfRows(Problem &problem, ScheduleAttr own,
                          ArrayRef<ScheduleAttr>) {
  return max(problem.space->col.extent - own.getTile().back(),
             problem.exprs().constant(0));
}
