// How far a right result may be from the reference's depends on the graph and
// on the data, and differs from element to element. Runs with noise measure it.

#include "HostFunction.h"

#include "mlir/IR/Threading.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::reference;

/// With fewer, an element among millions would often have met too little noise.
static constexpr unsigned kMostRuns = 32;
/// Each of the runs that go side by side has all its tensors in memory.
static constexpr unsigned kMostAtOnce = 4;
/// How much further than all runs a right result may be.
static constexpr double kMargin = 1.5;

static void widen(std::vector<double> &bounds, const HostTensor &noisy,
                  const HostTensor &exact) {
  for (auto [index, bound] : llvm::enumerate(bounds))
    bound = std::max(
        bound, kMargin * distance(noisy, exact, static_cast<int64_t>(index)));
}

FailureOr<std::vector<Comparison>>
raddle::checkResults(func::FuncOp function, ArrayRef<HostTensor> arguments,
                     ArrayRef<HostTensor> results,
                     std::optional<double> tolerance) {
  FailureOr<std::vector<HostTensor>> expected =
      runReference(function, arguments);
  if (failed(expected))
    return failure();
  std::vector<std::vector<double>> bounds;
  for (const HostTensor &right : *expected)
    bounds.emplace_back(right.numElements());
  std::vector<Comparison> verdicts;
  auto allMatch = [&] {
    verdicts.clear();
    for (auto [got, right, own] : llvm::zip_equal(results, *expected, bounds))
      verdicts.push_back(tolerance ? compare(got, right, tolerance)
                                   : compareWithin(got, right, own));
    return llvm::all_of(verdicts, std::mem_fn(&Comparison::matches));
  };
  if (allMatch() || tolerance)
    return verdicts;

  FailureOr<HostFunction> noisy =
      HostFunction::compile(function, Workload::Large, Exactness::Noisy);
  if (failed(noisy))
    return failure();
  // Bounds only grow, so the verdict is that of all runs once it is a pass.
  MLIRContext *context = function.getContext();
  unsigned atOnce = std::min(context->getNumThreads(), kMostAtOnce);
  for (unsigned done = 0; done < kMostRuns && !allMatch(); done += atOnce) {
    std::vector<FailureOr<std::vector<HostTensor>>> runs(
        std::min(atOnce, kMostRuns - done));
    parallelFor(context, 0, runs.size(), [&](size_t number) {
      runs[number] = noisy->call(arguments, done + number);
    });
    for (const auto &run : llvm::make_filter_range(runs, succeeded))
      for (auto [own, got, right] : llvm::zip_equal(bounds, *run, *expected))
        widen(own, got, right);
  }
  allMatch();
  return verdicts;
}
