#pragma once

#include "Emit/KernelBuilder.h"

namespace raddle {

/// The position of a block's tile in the [batch, row, col] space.
struct TileOrigin {
  Val row, col;
};

Expr countTiles(const KernelSpace &space, Point tile);
/// How many of them to plan for. Groups of rows seldom need all.
Expr expectTiles(const KernelSpace &space, Point tile);

/// Finds tile `number` and binds its batch. Blocks that run together take a
/// compact patch of tiles, so that they share their operands in L2.
TileOrigin locateTile(KernelBuilder &k, Point tile, Val number);

} // namespace raddle
