#include "MxScales.h"

#include "raddle/Dialect/Raddle/IR/Builders.h"

using namespace mlir;
using namespace raddle;

using tile::kLanes;

/// A tile has four scales of each row, in four columns of tensor memory.
static constexpr int64_t kPerTile = 4;
/// TMA sees a tile as eight rows.
static constexpr int64_t kLineBytes = MxScales::kTileBytes / 8;

static int64_t bytesOfTileK(MxMmOp op) {
  return kPerTile * op.getBlockSize() / op.codesPerByte();
}

static Value scalesAlong(MxMmOp op, int64_t axis) {
  return axis == kRows ? Value(op.getLhsScale()) : op.getRhsScale();
}

/// The view of the tiles of 128 rows, and the variable that picks those.
static std::pair<std::optional<TmaView>, Expr> viewOf(Problem &problem,
                                                      int64_t axis) {
  Value scales = scalesAlong(cast<MxMmOp>(problem.root()), axis);
  Exprs sizes = problem.sizes.sizesOf(scales);
  Dimension tiles("tiles", sizes[0]), lines("line", sizes[1] * 8),
      bytes("byte", problem.exprs().constant(kLineBytes));
  Exprs index = delinearize(lines.variable * kLineBytes + bytes.variable,
                            ArrayRef(sizes).drop_front());
  index.insert(index.begin(), tiles.variable);
  return {TmaView::of(problem, {scales, index, lines, bytes, kCols}),
          tiles.variable};
}

bool MxScales::suit(Problem problem, int64_t tileK) {
  return tileK % bytesOfTileK(cast<MxMmOp>(problem.root())) == 0 &&
         viewOf(problem, kRows).first && viewOf(problem, kCols).first;
}

int64_t MxScales::countTiles(const Problem &problem, Point shape,
                             int64_t tileK) {
  auto op = dyn_cast<MxMmOp>(problem.root());
  return op ? (llvm::divideCeilSigned(shape[kRows], kLanes) +
               llvm::divideCeilSigned(shape[kCols], kLanes)) *
                  tileK / bytesOfTileK(op)
            : 0;
}

MxScales::MxScales(KernelBuilder &k, Point shape, bool isPaired)
    : k(k), op(cast<MxMmOp>(k.problem.root())), shape(shape),
      tileK(k.schedule.getTile()[2]), depth(tileK / bytesOfTileK(op)) {
  for (int64_t axis : {kRows, kCols}) {
    auto [view, tiles] = viewOf(k.problem, axis);
    loaders.emplace_back(TmaTile(k, *view, {8 * depth, kLineBytes},
                                 {.isPaired = isPaired, .isSwizzled = false}),
                         tiles);
  }
}

int64_t MxScales::offsetOf(int64_t axis, int64_t line, int64_t along) const {
  int64_t before =
      axis == kCols ? llvm::divideCeilSigned(shape[kRows], kLanes) : 0;
  return ((before + line / kLanes) * depth + along) * kTileBytes;
}

void MxScales::load(Val offset, TileOrigin origin, Val from,
                    Val barrier) const {
  for (auto [axis, start] : {std::pair(kRows, origin.row), {kCols, origin.col}})
    for (int64_t line = 0; line < shape[axis]; line += kLanes) {
      const auto &[loader, tiles] = loaders[axis];
      StepSource source;
      if (tiles.varies())
        source.variables.emplace_back(tiles, (start + line) / k.index(kLanes));
      loader.load(offset + offsetOf(axis, line, 0),
                  from / k.index(bytesOfTileK(op) / 8), k.index(0), barrier,
                  source);
    }
}

std::array<Val, 2> MxScales::copy(Val offset, TileOrigin origin,
                                  Val address) const {
  std::array<Val, 2> starts = {origin.row, origin.col};
  int64_t column = 0;
  for (int64_t axis : {kRows, kCols}) {
    // A narrow block may start in the middle of its tiles.
    starts[axis] = address + column +
                   (shape[axis] < kLanes
                        ? starts[axis] % k.index(kLanes) / k.index(kWarpSize)
                        : k.index(0));
    for (int64_t along : llvm::seq(depth))
      for (int64_t line = 0; line < shape[axis];
           line += kLanes, column += kPerTile)
        tile::TmemCopyOp::create(
            k, (offset + offsetOf(axis, line, along)).value,
            (address + column).value, k.schedule.getCluster() > 1);
  }
  return starts;
}

/// The word of row `r` lies at [r % 32, r / 32] of its tile.
Val MxScales::read(int64_t axis, Val offset, Val start,
                   tile::LayoutAttr layout) const {
  auto inTile = [](ArrayRef<tile::Digit> digits) {
    SmallVector<tile::Digit> moved;
    for (auto [extent, _, stride] : digits) {
      int64_t low = stride == 0
                        ? extent
                        : std::clamp<int64_t>(kWarpSize / stride, 1, extent);
      moved.append({tile::rows(low, stride),
                    tile::cols(extent / low, stride * low / kWarpSize)});
    }
    return moved;
  };
  auto type = tile::SharedType::get(k.getContext(), kWarpSize, kPerTile,
                                    k.getI32Type(), kCols, kVectorBytes);
  Val words =
      k.read(k.shared(type, offset + offsetOf(axis, 0, 0)), k.index(0),
             start % k.index(kLanes) / k.index(kWarpSize),
             tile::makeLayout(k.getContext(), inTile(layout.getRegisters()),
                              inTile(layout.getThreads())));
  return k.relabel(words, layout);
}

Val MxScales::multiply(Val lhs, Val rhs, Val accumulator, Val offset,
                       TileOrigin origin) const {
  TiledMma mma = {
      op.getLhs().getType().getElementType(), true, {tile::kWarpgroup, 1}};
  Point own = accumulator.shape();
  auto [ofRows, ofCols] = tile::scaleLayouts(k.getContext(), own);
  int64_t count = kPerTile * mma.stepK() / bytesOfTileK(op);
  Vals scales;
  for (int64_t from = 0; from < tileK; from += mma.stepK()) {
    int64_t first = from / mma.stepK() * count;
    if (first % kPerTile == 0) {
      Val tiles = offset + first / kPerTile * kTileBytes;
      scales = {read(kRows, tiles, origin.row, ofRows),
                read(kCols, tiles, origin.col, ofCols)};
    }
    Val left = mma.readLhs(lhs, own, k.index(from));
    Val right = mma.readRhs(rhs, own, k.index(from));
    accumulator = k.wrap(tile::ScaledMmaOp::create(
        k, left.value, right.value, accumulator.value, scales[kRows].value,
        scales[kCols].value, count, first % kPerTile));
  }
  return accumulator;
}

/// The fragment of an operand whose lines lie along `axis`.
static Val loadFragment(KernelBuilder &k, int64_t axis, tile::LayoutAttr layout,
                        Val start, Val from) {
  auto op = cast<MxMmOp>(k.problem.root());
  ExprContext &exprs = k.problem.exprs();
  const Dimension &lines =
      axis == kRows ? k.problem.space->row : k.problem.space->col;
  Dimension dimK("k", extentOfK(k.problem) * op.codesPerByte());
  Val line = start + k.iota(layout, axis), at = from + k.iota(layout, 1 - axis);
  Val exists = (line < k.size(lines.extent)) & (at < k.size(dimK.extent));
  ElementwiseEmitter emitter(k, layout);
  emitter.restrictTo(exists);
  emitter.bind(dimK.variable, at);
  if (lines.variable.varies())
    emitter.bind(lines.variable, line);
  auto over = [&](Expr value, int64_t divisor) {
    return floorDiv(value, exprs.constant(divisor));
  };
  Expr row = lines.variable, block = over(dimK.variable, op.getBlockSize());
  Val number = k.broadcast(
      emitter.evaluate(op->getOperand(axis),
                       {row, over(dimK.variable, op.codesPerByte())}),
      layout);
  Val scale = k.broadcast(
      emitter.evaluate(scalesAlong(op, axis),
                       {over(row, kLanes), over(block, kPerTile),
                        mod(row, kWarpSize),
                        over(mod(row, kLanes), kWarpSize) * kPerTile +
                            mod(block, kPerTile)}),
      layout);

  auto constant = [&](Type element, int64_t value) {
    return k.broadcast(k.constant(k.getIntegerAttr(element, value)), layout)
        .value;
  };
  if (op.codesPerByte() == 2) {
    Val shift = k.convert(at % k.index(2) * 4, k.getI8Type());
    number = k.wrap(
        buildE2M1(k, k.map<arith::ShRUIOp>(number, shift).value, constant));
  }
  scale = k.wrap(buildMxScale(k, scale.value, constant));
  return k.convert(number, k.getF32Type()) * k.convert(scale, k.getF32Type());
}

Vals raddle::multiplyMxSlowly(KernelBuilder &k, const TiledMma &mma,
                              TileOrigin origin, const Steps &steps) {
  ArrayRef<int64_t> tile = k.schedule.getTile();
  Point shape = {tile[kRows], tile[kCols]};
  int64_t codes = cast<MxMmOp>(k.problem.root()).codesPerByte();
  tile::MmaLayouts layouts = mma.layouts(shape);
  auto addFragments = [&](Val from, const Vals &sums) -> Vals {
    Val lhs = loadFragment(k, kRows, layouts.lhs, origin.row, from);
    Val rhs = loadFragment(k, kCols, layouts.rhs, origin.col, from);
    return {mma.multiply(lhs, rhs, sums[0])};
  };
  return k.repeat(steps.count, {mma.zeros(k, shape)},
                  [&](Val step, const Vals &sums) {
                    Val from = steps.locate(step, step).second * codes;
                    Vals range = {from + tile[2] * codes, k.index(mma.stepK())};
                    return k.loop(from, range[0], range[1], sums, addFragments);
                  });
}
