// Enumerates the neighbours of a schedule. This knows little about the
// families, whose own checks reject what they cannot use.

#include "raddle/Scheduling/Candidates.h"

#include "raddle/Dialect/Tile/Layouts.h"
#include "raddle/Kernels/Registry.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <thread>

using namespace mlir;
using namespace raddle;
using raddle::tile::kCols;
using raddle::tile::kRows;

void raddle::addKernelDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, gpu::GPUDialect, math::MathDialect,
                  scf::SCFDialect, tile::TileDialect>();
}

std::string raddle::findObstacle(KernelOp kernel, SizeAnalysis &sizes,
                                 const Chip &chip, ScheduleAttr schedule) {
  std::string why;
  ScopedDiagnosticHandler keep(
      kernel.getContext(),
      [&, thread = std::this_thread::get_id()](Diagnostic &diagnostic) {
        if (std::this_thread::get_id() != thread)
          return failure();
        if (why.empty() &&
            diagnostic.getSeverity() == DiagnosticSeverity::Error)
          why = diagnostic.str();
        return success();
      });
  ScheduleAttr before = kernel.getScheduleAttr();
  kernel.setScheduleAttr(schedule);
  bool fits = succeeded(buildTileKernel(kernel, sizes, chip, Variant::Tuned));
  kernel.setScheduleAttr(before);
  return fits ? "" : why;
}

Tuning::Schedule raddle::toFields(ScheduleAttr schedule) {
  return {schedule.getTile(),    schedule.getWarps(),   schedule.getStages(),
          schedule.getTma(),     schedule.getCluster(), schedule.getSplit(),
          schedule.getPingpong()};
}

namespace {

struct Ratio {
  int64_t above = 1, below = 1;
};
constexpr Ratio kDouble = {2, 1}, kHalf = {1, 2};

/// A schedule under change.
struct Draft : Tuning::Schedule {
  explicit Draft(ScheduleAttr from) : ScheduleFields(toFields(from)) {}

  /// A number that `ratio` does not divide becomes 0, which no schedule has.
  static void scale(int64_t &number, Ratio ratio) {
    number *= ratio.above;
    number = number % ratio.below == 0 ? number / ratio.below : 0;
  }

  Draft withTile(size_t axis, Ratio ratio) const {
    Draft next = *this;
    scale(next.tile[axis], ratio);
    return next;
  }
  Draft withWarps(size_t axis, Ratio ratio) const {
    Draft next = *this;
    scale(next.warps[axis], ratio);
    return next;
  }
  Draft withCluster(Ratio ratio) const {
    Draft next = *this;
    scale(next.cluster, ratio);
    return next;
  }
  Draft withStages(int64_t count) const {
    Draft next = *this;
    next.stages = count;
    return next;
  }

  /// Null if a number is out of range.
  ScheduleAttr get(MLIRContext *context) const {
    constexpr int64_t kLargest = 1 << 16;
    auto inRange = [](int64_t n) { return n >= 1 && n <= kLargest; };
    if (!llvm::all_of(tile, inRange) || !llvm::all_of(warps, inRange) ||
        !inRange(stages) || !inRange(cluster) || !inRange(split))
      return {};
    return ScheduleAttr::get(context, tile, warps, stages, tma, cluster, split,
                             pingpong);
  }
};

class Neighbourhood {
public:
  Neighbourhood(KernelOp kernel, SizeAnalysis &sizes, const Chip &chip,
                ScheduleAttr centre)
      : kernel(kernel), sizes(sizes), chip(chip), centre(centre), from(centre) {
  }

  SmallVector<ScheduleAttr> list() {
    for (Ratio ratio : {kDouble, kHalf})
      add(from.withCluster(ratio));
    if (from.stages == 1 || kernel.getFamily() == Family::Reduction)
      addBlocked();
    else
      addPipelined();
    return found.takeVector();
  }

private:
  /// Pointwise kernels, reductions and scans: the work of a thread, the threads
  /// for the same work, or both.
  void addBlocked() {
    if (kernel.getFamily() == Family::Reduction)
      for (int64_t stages : {int64_t{1}, from.stages + 1, from.stages - 1})
        add(from.withStages(stages));
    for (auto [more, less] : {std::pair(kDouble, kHalf), {kHalf, kDouble}}) {
      add(from.withWarps(0, more));
      // A pointwise kernel has rows only to transpose.
      bool hasRows =
          kernel.getFamily() != Family::Pointwise || from.tile[kRows] > 1;
      for (size_t axis = hasRows ? kRows : kCols; axis <= kCols; ++axis) {
        add(from.withTile(axis, more));
        add(from.withTile(axis, more).withWarps(0, more));
      }
      if (kernel.getFamily() == Family::Reduction) {
        add(from.withTile(kRows, more).withTile(kCols, less));
        add(from.withCluster(more).withTile(kCols, less));
      }
    }
  }

  /// GEMMs and attention.
  void addPipelined() {
    for (int64_t stages : {from.stages + 1, from.stages - 1})
      add(from.withStages(stages));
    for (size_t axis = 0; axis < from.tile.size(); ++axis)
      // Hopper's tiles also have sides of 96 and 192.
      for (Ratio ratio : {kDouble, kHalf, {3, 2}, {2, 3}, {3, 4}, {4, 3}}) {
        if (ratio.above * ratio.below > 2 && (!from.tma || axis > kCols))
          continue;
        addWithRoom(from.withTile(axis, ratio));
        if (axis < from.warps.size())
          addWithRoom(from.withTile(axis, ratio).withWarps(axis, ratio));
      }
    for (auto [more, less] : {std::pair(kDouble, kHalf), {kHalf, kDouble}}) {
      addWithRoom(from.withTile(kRows, more).withTile(kCols, less));
      for (size_t axis = 0; axis < from.warps.size(); ++axis)
        add(from.withWarps(axis, more));
      if (from.warps.size() == 2)
        add(from.withWarps(kRows, more).withWarps(kCols, less));
    }
    Draft other = from;
    other.tma = !from.tma;
    other.cluster = 1;
    other.pingpong = false;
    addWithRoom(other);
    if (kernel.getFamily() != Family::Matmul)
      return;
    other = from;
    other.pingpong = !from.pingpong;
    addWithRoom(other.withTile(kCols, from.pingpong ? kDouble : kHalf));
    for (int64_t split : {from.split + 1, from.split - 1}) {
      other = from;
      other.split = split;
      add(other);
    }
  }

  /// What one stage holds, up to a factor.
  static int64_t stageSize(const Draft &draft) {
    return draft.tile.size() == 3
               ? (draft.tile[kRows] + draft.tile[kCols]) * draft.tile[2]
               : draft.tile[kCols];
  }

  /// Adds `draft` with as many stages as fit in about the same shared memory,
  /// or fewer.
  void addWithRoom(const Draft &draft) {
    constexpr int64_t kMostStages = 8;
    if (!draft.get(kernel.getContext()))
      return;
    int64_t stages = std::clamp<int64_t>(
        from.stages * stageSize(from) / stageSize(draft), 2, kMostStages);
    while (stages >= 2 && !add(draft.withStages(stages)))
      --stages;
  }

  bool add(const Draft &draft) {
    ScheduleAttr schedule = draft.get(kernel.getContext());
    if (!schedule || !findObstacle(kernel, sizes, chip, schedule).empty())
      return false;
    if (schedule != centre)
      found.insert(schedule);
    return true;
  }

  KernelOp kernel;
  SizeAnalysis &sizes;
  const Chip &chip;
  ScheduleAttr centre;
  Draft from;
  llvm::SetVector<ScheduleAttr, SmallVector<ScheduleAttr>> found;
};

} // namespace

SmallVector<ScheduleAttr> raddle::neighboursOf(KernelOp kernel,
                                               SizeAnalysis &sizes,
                                               const Chip &chip,
                                               ScheduleAttr schedule) {
  return Neighbourhood(kernel, sizes, chip, schedule).list();
}
