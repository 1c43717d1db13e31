#include "TmaEpilogue.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

TmaEpilogue::TmaEpilogue(KernelBuilder &k, Point slab, int64_t axis,
                         int64_t slabs, int64_t consumers)
    : k(k), slab(slab), axis(axis) {
  Problem &problem = k.problem;
  const KernelSpace &space = *problem.space;
  for (auto [number, result] : llvm::enumerate(problem.results())) {
    int64_t bytes = elementBytes(result);
    Point piece = slab;
    piece[1 - axis] = std::gcd(slab[1 - axis], tile::kWgmmaPanelBytes / bytes);
    std::optional<TmaView> view;
    if (!scatterInto(problem.op.getResult(number)))
      view = TmaView::of(problem,
                         problem.storeOf(number, space.find(result)->index),
                         {space.row, space.col}, kEpilogueAssumes);
    if (!view || piece[view->axis] * bytes < kVectorBytes) {
      direct.push_back(number);
      continue;
    }
    staged.push_back({number, piece, TmaTile(k, *view, piece)});
    bufferBytes = std::max(bufferBytes, staged.back().tile.room());
    piecesPerTile += slabs * slab[1 - axis] / piece[1 - axis];
  }
  consumerBytes = std::min<int64_t>(piecesPerTile, 2) * bufferBytes;
  first = k.allocateShared(consumers * consumerBytes);
}

void TmaEpilogue::send(const Staged &result, Val value, TileOrigin origin,
                       Val buffers) {
  tile::LayoutAttr layout =
      tile::wgmmaLayout(k.getContext(), result.piece, axis);
  for (Point corner = {}; corner[1 - axis] < slab[1 - axis];
       corner[1 - axis] += result.piece[1 - axis]) {
    // After an odd number of pieces, the last tile's last one is in this
    // buffer.
    if (piecesSent == 0 && piecesPerTile % 2 != 0) {
      drain();
      k.barrier();
    }
    Val buffer = buffers + piecesSent++ % 2 * bufferBytes;
    k.write(k.slice(value, corner, layout), result.tile.at(buffer));
    tile::FenceOp::create(k);
    // The one barrier also tells that the other buffer is free.
    drain();
    k.barrier();
    Val row = origin.row + corner[kRows];
    result.tile.store(buffer, row, origin.col + corner[kCols]);
  }
}

void TmaEpilogue::store(Val group, TileOrigin origin, Point granule,
                        ArrayRef<Vals> accumulators, FinishRoot finish) {
  const KernelSpace &space = *k.problem.space;
  tile::LayoutAttr layout = tile::wgmmaLayout(k.getContext(), slab, axis);
  // All loads come before the first barrier, so that they are under way at
  // once.
  SmallVector<std::tuple<const Staged *, Val, TileOrigin>> ready;
  for (const Vals &sums : accumulators) {
    Frame frame(k, layout, {space.row, origin.row, granule[kRows]},
                {space.col, origin.col, granule[kCols]}, kEpilogueAssumes);
    defineRoots(frame, sums, finish);
    for (size_t number : direct)
      frame.storeResult(number);
    for (const Staged &result : staged) {
      Value tensor = k.problem.results()[result.number];
      Val value = frame.evaluate(tensor, space.find(tensor)->index);
      ready.emplace_back(&result, k.broadcast(value, layout), origin);
    }
    Val &next = axis == kRows ? origin.row : origin.col;
    next = next + slab[axis];
  }
  Val buffers = group * consumerBytes + first;
  for (auto [result, value, corner] : ready)
    send(*result, value, corner, buffers);
}

void TmaEpilogue::drain() {
  if (!staged.empty())
    tile::TmaStoreWaitOp::create(k);
}
