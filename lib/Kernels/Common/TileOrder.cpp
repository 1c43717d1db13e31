#include "TileOrder.h"
#include "RowGroups.h"

using namespace mlir;
using namespace raddle;

Expr raddle::countTiles(const KernelSpace &space, Point tile) {
  return space.batch.extent * countRowTiles(space, tile[kRows]) *
         ceilDiv(space.col.extent, tile[kCols]);
}

Expr raddle::expectTiles(const KernelSpace &space, Point tile) {
  return space.batch.extent * expectRowTiles(space, tile[kRows]) *
         ceilDiv(space.col.extent, tile[kCols]);
}

TileOrigin raddle::locateTile(KernelBuilder &k, Point tile, Val number) {
  const KernelSpace &space = *k.problem.space;
  Expr rowTiles = countRowTiles(space, tile[kRows]);
  Expr colTiles = ceilDiv(space.col.extent, tile[kCols]);
  Expr height = space.batch.extent * rowTiles;

  // Walk down bands of tile rows, a column at a time; batches continue the
  // rows.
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
  return {locateRowTile(k, tile[kRows], row), col * tile[kCols]};
}
