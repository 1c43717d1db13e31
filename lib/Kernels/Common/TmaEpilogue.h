#pragma once

#include "Epilogue.h"
#include "Tma.h"

namespace raddle {

/// The epilogue of a consumer. It computes the results where the accumulators
/// are, and hands them to TMA a piece at a time, through two buffers, so that
/// the next tile's products need not wait for memory. A result that TMA cannot
/// follow is stored from those buffers by the threads.
class TmaEpilogue {
public:
  /// Each of `consumers` has `slabs` accumulators of `slab` in a tile, whose
  /// warps divide `axis`.
  TmaEpilogue(KernelBuilder &k, Point slab, int64_t axis, int64_t slabs,
              int64_t consumers);

  /// The most shared memory that this takes for each consumer.
  static constexpr int64_t kMostBytes =
      2 * tile::kWgmmaRows * tile::kWgmmaPanelBytes;

  /// Stores the slabs from `origin` on, each with one accumulator for each
  /// root. `granule` is the tile whose multiples the kernel covers.
  void store(Val group, TileOrigin origin, Point granule,
             llvm::ArrayRef<Vals> accumulators, FinishRoot finish = nullptr);
  /// A slab is computed in parts of this shape.
  static Point partOf(const Problem &problem, Point slab, int64_t axis);
  Point partShape() const { return part; }
  /// Stores the next of them, at `origin`.
  void storePart(Val group, TileOrigin origin, Point granule,
                 const Vals &accumulators, FinishRoot finish = nullptr);
  /// Must come before the consumer ends.
  void drain();

private:
  struct Staged {
    size_t number;
    tile::SharedType piece;
    std::optional<TmaTile> tma;
  };

  tile::LayoutAttr layoutOf(Point shape) const;
  void send(const Staged &result, Val value, TileOrigin origin, Point granule,
            Val buffers);

  KernelBuilder &k;
  /// The parts are sent in pieces.
  Point slab, part;
  int64_t axis;
  llvm::SmallVector<Staged, 1> staged;
  int64_t piecesPerTile = 0, piecesSent = 0;
  int64_t bufferBytes = 0, consumerBytes = 0, first = 0;
};

} // namespace raddle
