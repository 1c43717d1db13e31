// The scales of `raddle.mx_mm`, which TMA brings with each step. They stay in
// their tiles, since the tensor cores of both Blackwell families read those.

#pragma once

#include "Common/Tma.h"
#include "Gemm.h"

namespace raddle {

class MxScales {
public:
  static constexpr int64_t kTileBytes = 512;
  /// Whether TMA can follow them, and a step of `tileK` takes whole tiles.
  static bool suit(Problem problem, int64_t tileK);
  /// The tiles of one step, for a block that computes `shape`.
  static int64_t countTiles(const Problem &problem, Point shape, int64_t tileK);

  MxScales(KernelBuilder &k, Point shape, bool isPaired);

  int64_t bytes() const {
    return countTiles(k.problem, shape, tileK) * kTileBytes;
  }
  /// Loads the scales of the step at `from` to `offset`.
  void load(Val offset, TileOrigin origin, Val from, Val barrier) const;

  /// Copies those to tensor memory, and returns where the scales of the rows
  /// and of the columns start there.
  std::array<Val, 2> copy(Val offset, TileOrigin origin, Val address) const;
  /// `accumulator` plus the product of two shared tiles, by `mma.sync`. Its
  /// rows start at `origin`.
  Val multiply(Val lhs, Val rhs, Val accumulator, Val offset,
               TileOrigin origin) const;

private:
  /// The offset of a tile from the step's first.
  int64_t offsetOf(int64_t axis, int64_t line, int64_t depth) const;
  Val read(int64_t axis, Val offset, Val start, tile::LayoutAttr layout) const;

  KernelBuilder &k;
  mutable MxMmOp op;
  Point shape;
  int64_t tileK;
  /// The tiles of 128 rows that a step takes along K.
  int64_t depth;
  /// For the rows and for the columns: the variable that numbers those 128.
  llvm::SmallVector<std::pair<TmaTile, Expr>, 2> loaders;
};

/// The main loop for operands that TMA cannot follow. It widens them to bf16 on
/// their way from global memory.
Vals multiplyMxSlowly(KernelBuilder &k, const TiledMma &mma, TileOrigin origin,
                      const Steps &steps);

} // namespace raddle
