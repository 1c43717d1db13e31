#include "TmaEpilogue.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

// The loads of a part are in flight together, as far as registers allow.
Point TmaEpilogue::partOf(const Problem &problem, Point slab, int64_t axis) {
  int64_t &width = slab[1 - axis];
  if (slab[axis] == tile::kLanes)
    width = std::gcd(width, problem.space->roots().size() > 1 ? 32 : 64);
  else if (width > 128 && width % 64 == 0)
    width = std::gcd(width, 128);
  return slab;
}

tile::LayoutAttr TmaEpilogue::layoutOf(Point shape) const {
  return slab[axis] == tile::kLanes
             ? tile::laneLayout(k.getContext(), shape, axis)
             : tile::wgmmaLayout(k.getContext(), shape, axis);
}

TmaEpilogue::TmaEpilogue(KernelBuilder &k, Point slab, int64_t axis,
                         int64_t slabs, int64_t consumers)
    : k(k), slab(slab), part(partOf(k.problem, slab, axis)), axis(axis) {
  Problem &problem = k.problem;
  for (auto [number, result] : llvm::enumerate(problem.results())) {
    if (problem.space->find(result)->perRow)
      continue;
    int64_t bytes = elementBytes(result);
    Point piece = slab;
    piece[1 - axis] =
        std::gcd(part[1 - axis], kMostBytes / 2 / slab[axis] / bytes);
    auto type =
        tile::SharedType::get(k.getContext(), piece[kRows], piece[kCols],
                              tensorType(result).getElementType(),
                              findStoreAxis(problem, number), kVectorBytes);
    staged.push_back({number, type});
    std::optional<TmaView> view = TmaView::ofResult(problem, number);
    if (view && view->axis == type.getAxis() &&
        type.getPanelBytes() >= kVectorBytes)
      staged.back().tma.emplace(k, *view, piece);
    bufferBytes = std::max(bufferBytes,
                           roundUp(type.getBytes(), tile::kSwizzleAlignment));
    piecesPerTile += slabs * slab[1 - axis] / piece[1 - axis];
  }
  consumerBytes = std::min<int64_t>(piecesPerTile, 2) * bufferBytes;
  first = k.allocateShared(consumers * consumerBytes);
}

void TmaEpilogue::send(const Staged &result, Val value, TileOrigin origin,
                       Point granule, Val buffers) {
  Point piece = result.piece.getShape();
  tile::LayoutAttr layout = layoutOf(piece);
  for (Point corner = {}; corner[1 - axis] < part[1 - axis];
       corner[1 - axis] += piece[1 - axis]) {
    // With an odd number of pieces, this buffer holds the previous tile's last
    // one.
    if (piecesSent == 0 && piecesPerTile % 2 != 0) {
      drain();
      k.barrier();
    }
    Val buffer = buffers + piecesSent++ % 2 * bufferBytes;
    Val shared = k.shared(result.piece, buffer);
    k.write(k.slice(value, corner, layout), shared);
    if (result.tma)
      tile::FenceOp::create(k);
    // The same barrier also shows that the other buffer is free.
    drain();
    k.barrier();
    TileOrigin at = {origin.row + corner[kRows], origin.col + corner[kCols]};
    if (result.tma)
      result.tma->store(buffer, at.row, at.col);
    else
      storeFromShared(k, result.number, shared, at, granule);
  }
}

void TmaEpilogue::storePart(Val group, TileOrigin origin, Point granule,
                            const Vals &accumulators, FinishRoot finish) {
  Val buffers = group * consumerBytes + first;
  const KernelSpace &space = *k.problem.space;
  ElementwiseEmitter emitter(
      k, accumulators.front().layout(), {space.row, origin.row, granule[kRows]},
      {space.col, origin.col, granule[kCols]}, kEpilogueAssumes);
  defineRoots(emitter, accumulators, finish);
  // No load would move above a store, so all values come first.
  Vals values;
  for (Value result : k.problem.results())
    values.push_back(k.broadcast(
        emitter.evaluate(result, space.find(result)->index), emitter.layout));
  for (auto [number, result] : llvm::enumerate(k.problem.results()))
    if (space.find(result)->perRow)
      emitter.storeResult(number);
  for (const Staged &result : staged)
    send(result, values[result.number], origin, granule, buffers);
}

void TmaEpilogue::store(Val group, TileOrigin origin, Point granule,
                        ArrayRef<Vals> accumulators, FinishRoot finish) {
  tile::LayoutAttr layout = layoutOf(part);
  for (const Vals &ofSlab : accumulators) {
    for (Point corner = {}; corner[1 - axis] < slab[1 - axis];
         corner[1 - axis] += part[1 - axis]) {
      Vals own(llvm::map_range(
          ofSlab, [&](Val all) { return k.slice(all, corner, layout); }));
      storePart(group, {origin.row + corner[kRows], origin.col + corner[kCols]},
                granule, own, finish);
    }
    Val &next = axis == kRows ? origin.row : origin.col;
    next = next + slab[axis];
  }
}

void TmaEpilogue::drain() {
  if (llvm::any_of(staged,
                   [](const Staged &result) { return result.tma.has_value(); }))
    tile::TmaStoreWaitOp::create(k);
}
