#include "Product.h"

using namespace mlir;
using namespace raddle;

//===----------------------------------------------------------------------===//
// Multiplier
//===----------------------------------------------------------------------===//

Multiplier Multiplier::of(Problem &problem, Point warps) {
  Operation *root = problem.root();
  Value lhs = streamedOperands(root).front();
  Type element = tensorType(lhs).getElementType();
  bool usesTensorCores = !element.isF32() || root->getAttr("tf32");
  if (isa<AddmmBsrOp>(root))
    for (Expr blockSize : llvm::drop_begin(problem.sizes.sizesOf(lhs)))
      usesTensorCores &= blockSize.range().upper >= tile::kMmaGranule[kRows];
  return {usesTensorCores ? element : Float32Type::get(root->getContext()),
          usesTensorCores, warps};
}

Point Multiplier::granule() const {
  Point warp = usesTensorCores ? tile::kMmaGranule : tile::kFmaGranule;
  return {warp[kRows] * warps[kRows], warp[kCols] * warps[kCols]};
}

int64_t Multiplier::depth() const {
  return usesTensorCores ? tile::mmaDepth(element) : tile::kFmaDepth;
}

tile::ProductLayouts Multiplier::layouts(Point shape) const {
  return usesTensorCores ? tile::mmaLayouts(element, shape, warps)
                         : tile::fmaLayouts(element.getContext(), shape, warps);
}

Val Multiplier::zeros(TileBuilder &b, Point shape) const {
  return b.broadcast(b.f32(0), layouts(shape).accumulator);
}

Val Multiplier::readLhs(Val shared, Point shape, Val from) const {
  return shared.b->read(shared, from.like(0), from, layouts(shape).lhs);
}

Val Multiplier::readRhs(Val shared, Point shape, Val from) const {
  return shared.b->read(shared, from, from.like(0), layouts(shape).rhs);
}

Val Multiplier::multiply(Val lhs, Val rhs, Val accumulator) const {
  TileBuilder &b = *lhs.b;
  // The two kinds of fp8 mix freely.
  if (!isFp8(element)) {
    lhs = b.convert(lhs, element);
    rhs = b.convert(rhs, element);
  }
  if (usesTensorCores)
    return b.wrap(
        tile::MmaOp::create(b, lhs.value, rhs.value, accumulator.value));
  return b.wrap(
      tile::FmaOp::create(b, lhs.value, rhs.value, accumulator.value));
}

Val Multiplier::multiplyShared(Val lhs, Val rhs, Val accumulator) const {
  TileBuilder &b = *lhs.b;
  Point shape = accumulator.shape();
  int64_t total = cast<tile::SharedType>(lhs.value.getType()).getCols();
  auto step = [&](Val from, Vals sums) -> Vals {
    Val left = readLhs(lhs, shape, from);
    return {multiply(left, readRhs(rhs, shape, from), sums[0])};
  };
  Vals sums = {accumulator};
  // Unrolled, thousands of FMAs would only slow the compiler.
  if (!usesTensorCores) {
    Vals range = {b.index(0), b.index(total), b.index(depth())};
    return b.loop(range[0], range[1], range[2], sums, step)[0];
  }
  for (int64_t from = 0; from < total; from += depth())
    sums = step(b.index(from), sums);
  return sums[0];
}

//===----------------------------------------------------------------------===//
// Tile order
//===----------------------------------------------------------------------===//

Expr raddle::countTiles(const KernelSpace &space, Point tile) {
  return space.batch.extent * ceilDiv(space.row.extent, tile[kRows]) *
         ceilDiv(space.col.extent, tile[kCols]);
}

bool raddle::hasFewRows(const Problem &problem) {
  constexpr int64_t kFewRows = 64;
  return problem.isTuned() &&
         problem.space->row.extent.range().upper <= kFewRows;
}

Expr raddle::countDepthParts(Problem &problem, ArrayRef<int64_t> tile,
                             Expr depth) {
  if (problem.space->family != Family::Matmul || !hasFewRows(problem))
    return problem.exprs().constant(1);
  // Fewer steps would not pay for the trip through the workspace.
  constexpr int64_t kLeastSteps = 8;
  return countParts(countTiles(*problem.space, {tile[0], tile[1]}),
                    2 * problem.chip.multiprocessors, ceilDiv(depth, tile[2]),
                    kLeastSteps);
}

TileOrigin raddle::locateTile(KernelBuilder &k, Point tile, Val number) {
  const KernelSpace &space = *k.problem.space;
  Expr rowTiles = ceilDiv(space.row.extent, tile[kRows]);
  Expr colTiles = ceilDiv(space.col.extent, tile[kCols]);
  Expr height = space.batch.extent * rowTiles;

  // Go down bands of tile rows, a column at a time; batches continue the rows.
  constexpr int64_t kBand = 8;
  Val bandTiles = k.size(colTiles * kBand);
  Val top = number / bandTiles * kBand;
  Val rowsLeft = k.size(height) - top;
  Val band = k.map<arith::MinUIOp>(rowsLeft, k.index(kBand));
  Val within = number % bandTiles;
  Val row = top + within % band;
  Val col = within / band;
  if (space.batch.extent != 1) {
    k.bind(space.batch.variable, row / k.size(rowTiles));
    row = row % k.size(rowTiles);
  }
  return {row * tile[kRows], col * tile[kCols]};
}

//===----------------------------------------------------------------------===//
// Main loop
//===----------------------------------------------------------------------===//

namespace {

/// A ring of stages in shared memory, each with a tile of every operand.
class Ring {
public:
  Ring(KernelBuilder &k, const Multiplier &multiplier, const Operands &operands)
      : k(k), multiplier(multiplier),
        shape{k.schedule.getTile()[0], k.schedule.getTile()[1]} {
    int64_t depth = k.schedule.getTile()[2];
    loaders.emplace_back(k, operands.all.front(), Point{shape[kRows], depth});
    for (const Operand &rhs : llvm::drop_begin(operands.all))
      loaders.emplace_back(k, rhs, Point{depth, shape[kCols]});
    for (const OperandLoader &loader : loaders)
      stageBytes += loader.bytes();
    first = k.allocateShared(stageBytes * k.schedule.getStages());
  }

  /// Stages are named by their byte offsets.
  Val stage(int64_t number) { return k.index(first + number * stageBytes); }
  Val after(Val current) {
    Val next = current + stageBytes;
    Val wraps = equal(next, stage(k.schedule.getStages()));
    return k.select(wraps, stage(0), next);
  }

  void fill(Val current, TileOrigin origin, const StepSource &source,
            Val from) {
    Vals shared = tilesOf(current);
    loaders.front().fetch(shared.front(), origin.row, from, source);
    for (auto [loader, tile] : llvm::drop_begin(llvm::zip(loaders, shared)))
      loader.fetch(tile, from, origin.col, source);
    k.commit();
  }

  /// One fragment of each operand.
  Vals read(Val current, int64_t from) {
    Vals shared = tilesOf(current);
    Vals fragments = {multiplier.readLhs(shared.front(), shape, k.index(from))};
    for (Val rhs : llvm::drop_begin(shared))
      fragments.push_back(multiplier.readRhs(rhs, shape, k.index(from)));
    return fragments;
  }

  KernelBuilder &k;
  const Multiplier &multiplier;
  const Point shape;

private:
  Vals tilesOf(Val offset) {
    Vals tiles;
    for (const OperandLoader &loader : loaders) {
      tiles.push_back(k.shared(loader.type(), offset));
      offset = offset + loader.bytes();
    }
    return tiles;
  }

  SmallVector<OperandLoader, 3> loaders;
  int64_t stageBytes = 0;
  int64_t first = 0;
};

} // namespace

Vals raddle::multiplyTiles(KernelBuilder &k, const Multiplier &multiplier,
                           const Operands &operands, TileOrigin origin,
                           const Steps &steps) {
  Ring ring(k, multiplier, operands);
  int64_t depth = k.schedule.getTile()[2];
  int64_t ahead = k.schedule.getStages() - 1;
  size_t products = operands.all.size() - 1;
  auto lookUp = [&](Val step) {
    return steps.lookUp ? steps.lookUp(step) : step;
  };
  auto startStep = [&](Val step, Val lookedUp, Val stage) {
    auto [source, from] = steps.locate(step, lookedUp);
    ring.fill(stage, origin, source, from);
  };
  auto awaitStep = [&] {
    k.wait(ahead - 1);
    k.barrier();
  };

  Vals lookedUp;
  for (int64_t step : llvm::seq_inclusive<int64_t>(0, ahead))
    lookedUp.push_back(lookUp(k.index(step)));
  for (int64_t step : llvm::seq(ahead))
    startStep(k.index(step), lookedUp[step], ring.stage(step));
  awaitStep();

  Vals state = {ring.stage(0), ring.stage(ahead), lookedUp.back()};
  state.append(products, multiplier.zeros(k, ring.shape));
  state.append(ring.read(state[0], 0));
  auto runStep = [&](Val step, Vals carried) {
    auto [reading, free, key] = std::tuple(carried[0], carried[1], carried[2]);
    Vals earlier(ArrayRef<Val>(carried).slice(3, products));
    // The tensor core's own fp8 sums are narrow, so each step starts from zero.
    bool promotes = isFp8(multiplier.element);
    Vals sums =
        promotes ? Vals(products, multiplier.zeros(k, ring.shape)) : earlier;
    Vals fragments(ArrayRef<Val>(carried).drop_front(3 + products));
    // The last barrier came after all reads of the free stage.
    startStep(step + ahead, key, free);
    Vals next = {ring.after(reading), reading, lookUp(step + (ahead + 1))};
    // Each fragment is read while the one before it is multiplied.
    for (int64_t from = multiplier.depth(); from <= depth;
         from += multiplier.depth()) {
      if (from == depth)
        awaitStep();
      Vals current =
          std::exchange(fragments, from == depth ? ring.read(next[0], 0)
                                                 : ring.read(reading, from));
      for (auto [sum, rhs] : llvm::zip_equal(sums, llvm::drop_begin(current)))
        sum = multiplier.multiply(current.front(), rhs, sum);
    }
    next.append(promotes ? addEach(earlier, sums) : sums);
    next.append(fragments);
    return next;
  };
  Val zero = k.index(0);
  state = k.loop(zero, steps.count, k.index(1), state, runStep);
  // The steps past the end still fill their stages with zeros.
  k.wait(0);
  return Vals(ArrayRef(state).slice(3, products));
}
