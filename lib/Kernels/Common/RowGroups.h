// Rows that come in groups whose ends are data: the experts of a grouped GEMM,
// and the packed sequences of attention. Each group starts a new tile, and the
// rows after the last end form one more group.

#pragma once

#include "Emit/KernelBuilder.h"

namespace raddle {

/// The most tiles of `height` that the rows of one batch may take.
Expr countRowTiles(const KernelSpace &space, int64_t height);
/// The number to plan for, where groups are about even.
Expr expectRowTiles(const KernelSpace &space, int64_t height);

/// The first row of tile `number`. If the rows are grouped, this binds the
/// group and sets `k.rowGroup`. Each warp finds them on its own.
Val locateRowTile(KernelBuilder &k, int64_t height, Val number);

} // namespace raddle
