#include "TmaEpilogue.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

TmaEpilogue::TmaEpilogue(KernelBuilder &k, Point slab, int64_t axis,
                         int64_t slabs, int64_t consumers)
    : k(k), slab(slab), part(slab), axis(axis) {
  // The loads of a part are under way together, as far as registers allow.
  if (int64_t width = slab[1 - axis]; width > 128 && width % 64 == 0)
    part[1 - axis] = std::gcd(width, 128);
  Problem &problem = k.problem;
  for (auto [number, result] : llvm::enumerate(problem.results())) {
    int64_t bytes = elementBytes(result);
    Point piece = slab;
    piece[1 - axis] = std::gcd(part[1 - axis], tile::kWgmmaPanelBytes / bytes);
    std::optional<TmaView> view = TmaView::ofResult(problem, number);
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
  for (Point corner = {}; corner[1 - axis] < part[1 - axis];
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

void TmaEpilogue::storePart(TileOrigin origin, Point granule, const Vals &sums,
                            Val buffers, FinishRoot finish) {
  const KernelSpace &space = *k.problem.space;
  Frame frame(k, tile::layoutOf(sums.front().value.getType()),
              {space.row, origin.row, granule[kRows]},
              {space.col, origin.col, granule[kCols]}, kEpilogueAssumes);
  defineRoots(frame, sums, finish);
  // No load would move above a store, so all values come first.
  Vals values;
  for (Value result : k.problem.results())
    values.push_back(k.broadcast(
        frame.evaluate(result, space.find(result)->index), frame.layout));
  for (size_t number : direct)
    frame.storeResult(number);
  for (const Staged &result : staged)
    send(result, values[result.number], origin, buffers);
}

void TmaEpilogue::store(Val group, TileOrigin origin, Point granule,
                        ArrayRef<Vals> accumulators, FinishRoot finish) {
  tile::LayoutAttr layout = tile::wgmmaLayout(k.getContext(), part, axis);
  Val buffers = group * consumerBytes + first;
  for (const Vals &sums : accumulators) {
    for (Point corner = {}; corner[1 - axis] < slab[1 - axis];
         corner[1 - axis] += part[1 - axis]) {
      Vals own(llvm::map_range(
          sums, [&](Val all) { return k.slice(all, corner, layout); }));
      storePart({origin.row + corner[kRows], origin.col + corner[kCols]},
                granule, own, buffers, finish);
    }
    Val &next = axis == kRows ? origin.row : origin.col;
    next = next + slab[axis];
  }
}

void TmaEpilogue::drain() {
  if (!staged.empty())
    tile::TmaStoreWaitOp::create(k);
}
