// The epilogue of all products. Accumulators pass through shared memory, so the
// results are computed in a coalesced layout, whichever way they lie in memory,
// and by a short loop instead of code for each accumulator.

#include "Product.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

/// How many rows to stage at once, to stay within `bytes` if that can be done.
static int64_t rowsPerPass(Point shape, int64_t granule, size_t tiles,
                           int64_t bytes) {
  int64_t rows = shape[kRows];
  auto rowBytes = static_cast<int64_t>(tiles * sizeof(float)) * shape[kCols];
  while (rows * rowBytes > bytes && rows % (2 * granule) == 0)
    rows /= 2;
  return rows;
}

/// The layout of one iteration: whole lines of `staged` along `axis`.
static tile::LayoutAttr sweepLayout(KernelBuilder &k, Point staged,
                                    int64_t axis, int64_t run, size_t tiles) {
  // Enough elements to have several loads under way.
  int64_t perThread =
      k.problem.isTuned() ? 32 / static_cast<int64_t>(tiles) : 8;
  run = std::gcd(run, staged[axis]);
  Point shape = staged;
  int64_t &lines = shape[1 - axis];
  int64_t leastLines = k.threads / std::gcd(k.threads, staged[axis] / run);
  int64_t wanted =
      llvm::bit_floor<uint64_t>(k.threads * perThread / staged[axis]);
  lines = std::gcd(lines, std::max(leastLines, wanted));
  return tile::blockedLayout(k.getContext(), shape, axis, run, k.threads);
}

void raddle::emitEpilogue(KernelBuilder &k, const Multiplier &multiplier,
                          TileOrigin origin, const Vals &accumulators,
                          function_ref<Val(Frame &, Operation *, Val)> finish) {
  Problem &problem = k.problem;
  const KernelSpace &space = *problem.space;
  // Scalar stores are better than sending the whole product the general way.
  constexpr Problem::Assume kAssume = Problem::Assume::Alignment;
  Access store = problem.storeOf(0, space.find(problem.results()[0])->index);
  int64_t axis = !walksMemory(store.offset, space.col.variable) &&
                         walksMemory(store.offset, space.row.variable)
                     ? kRows
                     : kCols;
  int64_t run = problem.runFor(
      store, (axis == kRows ? space.row : space.col).variable, kAssume);

  constexpr int64_t kLeastStaging = 16 << 10;
  Point shape = accumulators.front().shape();
  Point staged = {rowsPerPass(shape, multiplier.granule()[kRows],
                              accumulators.size(),
                              std::max(k.releaseShared(), kLeastStaging)),
                  shape[kCols]};
  auto stagingType =
      tile::SharedType::get(k.getContext(), staged[kRows], staged[kCols],
                            k.getF32Type(), axis, axis == kCols ? 32 : 16);
  Vals staging;
  while (staging.size() < accumulators.size())
    staging.push_back(k.shared(
        stagingType, k.index(k.allocateShared(stagingType.getBytes()))));
  tile::LayoutAttr layout = sweepLayout(k, staged, axis, run, staging.size());

  for (int64_t top = 0; top < shape[kRows]; top += staged[kRows]) {
    if (top > 0)
      k.barrier();
    for (auto [sums, shared] : llvm::zip_equal(accumulators, staging))
      k.write(k.slice(sums, {top, 0}, multiplier.layouts(staged).accumulator),
              shared);
    k.barrier();

    Val zero = k.index(0);
    auto sweep = [&](Val line, const Vals &) {
      Val row = axis == kCols ? line : zero;
      Val col = axis == kCols ? zero : line;
      Span rows = {space.row, origin.row + top + row, shape[kRows]};
      Frame frame(k, layout, rows, {space.col, origin.col + col, shape[kCols]},
                  kAssume);
      for (auto [root, shared] : llvm::zip_equal(space.roots(), staging)) {
        Val sums = k.read(shared, row, col, layout);
        Value result = root->getResult(0);
        frame.define(result,
                     k.convert(finish ? finish(frame, root, sums) : sums,
                               tensorType(result).getElementType()));
      }
      for (size_t number : llvm::seq(problem.results().size()))
        frame.storeResult(number);
      return Vals();
    };
    Val lines = k.index(staged[1 - axis]);
    k.loop(zero, lines, k.index(layout.getShape()[1 - axis]), {}, sweep);
  }
}
