#include "GemmCost.h"

#include "raddle/Target/Peaks.h"

#include <valarray>

using namespace mlir;
using namespace raddle;

int64_t raddle::estimateSteps(const Problem &problem, int64_t tileK,
                              int64_t parts) {
  // The number of stored blocks in a row depends on the data; take a typical
  // one.
  return llvm::divideCeilSigned(
      llvm::divideCeilSigned(estimate(extentOfK(problem)), tileK) *
          (kindOf(problem).isSparse ? 8 : 1),
      parts);
}

int64_t raddle::estimateRowsOfTile(const Problem &problem) {
  int64_t rows = estimateRows(problem);
  // A group has about its share of the rows.
  const auto &group = problem.space->group;
  return group ? std::min(rows, 2 * rows / estimate(group->extent) + 8) : rows;
}

SmallVector<int64_t> raddle::listSplits(const Problem &problem, int64_t tileK) {
  SmallVector<int64_t> splits = {1};
  if (!problem.isTuned() || problem.hasFewRows() ||
      &kindOf(problem) != &kDense || problem.fixesOrder())
    return splits;
  for (int64_t split : {2, 3, 4, 6, 8})
    if (split * kLeastSplitSteps * tileK <= extentOfK(problem).range().lower)
      splits.push_back(split);
  return splits;
}

namespace {

/// The sizes of one call.
struct Sample {
  explicit Sample(const Problem &problem)
      : batch(estimate(problem.space->batch.extent)),
        extents{static_cast<double>(estimateRows(problem)),
                static_cast<double>(estimate(problem.space->col.extent))},
        groups(problem.space->group ? static_cast<double>(estimate(
                                          problem.space->group->extent, 64))
                                    : 0),
        multiprocessors(problem.chip.multiprocessors) {}

  /// As `expectRowTiles`.
  double rowTiles(int64_t height) const {
    double tiles = std::ceil(extents[kRows] / height) + std::ceil(groups / 2);
    return std::min(std::max(tiles, groups), extents[kRows]);
  }

  double clocks(const GemmCost &cost) const {
    double tiles = batch * rowTiles(cost.tile[kRows]) *
                   std::ceil(extents[kCols] / cost.tile[kCols]);
    return cost.start +
           std::ceil(tiles * cost.blocks / multiprocessors) * cost.wave;
  }

  double batch;
  std::array<double, 2> extents;
  double groups, multiprocessors;
};

} // namespace

Expr raddle::clocksOf(const Problem &problem, const GemmCost &cost) {
  Expr waves = ceilDiv(expectTiles(*problem.space, cost.tile) * cost.blocks,
                       problem.chip.multiprocessors);
  return waves * std::llround(cost.wave) + std::llround(cost.start);
}

/// The first dynamic side of the result, and its sizes.
static std::pair<int64_t, Interval> dynamicSide(const Problem &problem) {
  const KernelSpace &space = *problem.space;
  if (space.row.extent.asConstant())
    return {kCols, space.col.extent.range()};
  return {kRows, space.row.extent.range()};
}

/// Calls that differ in that side. A tile is at its best at a round size, and
/// at its worst just above one.
static SmallVector<Sample> sampleSizes(const Problem &problem) {
  int64_t largest = problem.space->group ? 1 << 17 : 8192;
  auto [axis, range] = dynamicSide(problem);
  if (hasShortKernel(problem))
    range.lower = Problem::kFewRows + 1;
  SmallVector<Sample> samples;
  if (problem.hasFewRows() || !problem.isTuned())
    return samples;
  for (int64_t round = 16; round <= largest;
       round += std::max<int64_t>(roundDownToPowerOfTwo(round) / 4, 16))
    for (int64_t size : {round, round + 1})
      if (range.lower <= size && size <= range.upper)
        samples.emplace_back(problem).extents[axis] = static_cast<double>(size);
  return samples;
}

ScheduleAttr raddle::chooseFastest(const Problem &problem,
                                   const GemmCosts &candidates) {
  Sample planned(problem);
  // With a dynamic size, this schedule takes the largest calls, so it must not
  // need a workspace that grows with them. Alternatives take the others.
  bool maySplit = countTiles(*problem.space, {1, 1}).asConstant().has_value();
  constexpr int64_t kHuge = 1 << 20;
  if (auto [axis, range] = dynamicSide(problem);
      sampleSizes(problem).size() > 1)
    planned.extents[axis] = static_cast<double>(std::min(range.upper, kHuge));
  const auto *best =
      std::ranges::min_element(candidates, {}, [&](const GemmCost &cost) {
        return maySplit || cost.schedule.getSplit() == 1 ? planned.clocks(cost)
                                                         : kInfinity;
      });
  return candidates.empty() ? nullptr : best->schedule;
}

/// What no schedule can beat: one pass over the operands, at the share of the
/// bandwidth that a copy reaches.
static double leastClocks(const Problem &problem, const Sample &sample) {
  constexpr double kReached = 0.85;
  const Peaks &peaks = peaksOf(problem.chip);
  double matrices = std::clamp(sample.groups, 1.0, sample.extents[kRows]);
  double bytes =
      sample.batch *
      (sample.extents[kRows] +
       matrices * sample.extents[kCols] * std::ssize(problem.space->roots())) *
      estimate(extentOfK(problem)) *
      elementBytes(factorsOf(problem.root()).front());
  return bytes / (kReached * peaks.memoryBytes) * peaks.clock;
}

SmallVector<ScheduleAttr> raddle::coverSizes(const Problem &problem,
                                             const GemmCosts &candidates,
                                             ScheduleAttr chosen) {
  // Each alternative takes as long to compile as the kernel itself. The waves
  // of pairs are coarser, so more sizes fill them badly.
  bool hasPairs = problem.chip.mma == Mma::TensorMemory;
  size_t mostAlternatives = hasPairs ? 11 : 9;
  double closeEnough = hasPairs ? 1.07 : 1.1;
  constexpr double kLaunchClocks = 7000;
  SmallVector<Sample> samples = sampleSizes(problem);
  if (samples.size() < 2)
    return {};
  // How much slower each candidate is than the fastest, for each sample.
  std::vector<std::valarray<double>> losses(
      candidates.size(), std::valarray<double>(samples.size()));
  for (auto [number, sample] : llvm::enumerate(samples)) {
    double least = leastClocks(problem, sample), fastest = kInfinity;
    for (auto [own, cost] : llvm::zip_equal(losses, candidates)) {
      // Near that limit the estimates are least sure, so differences count
      // less.
      own[number] =
          kLaunchClocks + least + std::max(sample.clocks(cost), least);
      fastest = std::min(fastest, own[number]);
    }
    for (std::valarray<double> &own : losses)
      own[number] /= fastest;
  }

  SmallVector<size_t> picked = {static_cast<size_t>(
      std::ranges::find(candidates, chosen, &GemmCost::schedule) -
      candidates.begin())};
  auto lossesOf = [&](ArrayRef<size_t> numbers) {
    std::valarray<double> least(kInfinity, samples.size());
    for (size_t number : numbers)
      for (auto [loss, own] : llvm::zip_equal(least, losses[number]))
        loss = std::min(loss, own);
    return least;
  };
  auto pickAnother = [&] {
    std::valarray<double> covered = lossesOf(picked);
    auto best = std::ranges::min_element(
        losses, {}, [&](const std::valarray<double> &own) {
          // The eighth power weighs the worst sizes most.
          double sum = 0;
          for (size_t number : llvm::seq(samples.size())) {
            double square = std::pow(std::min(own[number], covered[number]), 2);
            sum += square * square * square * square;
          }
          return sum;
        });
    picked.push_back(best - losses.begin());
  };
  while (lossesOf(picked).max() > closeEnough &&
         picked.size() <= mostAlternatives)
    pickAnother();
  // An early pick was a compromise, so make each again beside the later ones.
  for (size_t turn = 1; turn < picked.size(); ++turn) {
    picked.erase(picked.begin() + 1);
    pickAnother();
  }
  SmallVector<ScheduleAttr> alternatives;
  for (size_t number : llvm::drop_begin(picked))
    alternatives.push_back(candidates[number].schedule);
  return alternatives;
}
