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

/// The first and the end row of each of the `groups`, which are a tile. A group
/// whose ends are invalid is reported, and has no rows.
std::pair<Val, Val> loadRowGroups(KernelBuilder &k, Val groups);
/// Binds a group, and sets `k.rowGroup`. A tile that does not exist has an
/// `end` of 0.
void enterRowGroup(KernelBuilder &k, Val group, Val begin, Val end);

/// Calls `step` for tiles of the numbers from 0 that cover `count`.
Vals forAllGroups(KernelBuilder &k, Val count, const Vals &initial,
                  llvm::function_ref<Vals(Val groups, const Vals &)> step);

/// What a search knows of a group: how many things of some kinds it has, and
/// other facts.
struct GroupEntry {
  Vals counts, facts;
};
/// Of `count` groups, finds the one that has thing `number` of the first kind.
/// Its entry has the counts of all earlier groups, and is 0 if there is none.
GroupEntry findGroup(KernelBuilder &k, Val count, Val number, size_t kinds,
                     size_t facts,
                     llvm::function_ref<GroupEntry(Val groups)> describe);

/// The first row of tile `number`. If the rows are grouped, this binds the
/// group and sets `k.rowGroup`. Each warp finds them on its own.
Val locateRowTile(KernelBuilder &k, int64_t height, Val number);

} // namespace raddle
