// The keys or the values of warp-specialized attention, which may lie in pages
// or start at a row that is data, and may end before their tensor does.

#pragma once

#include "Common/Pipe.h"
#include "Common/Tma.h"

namespace raddle {

/// A cache that TMA can follow.
struct CacheView {
  /// Adds the conditions that TMA needs to the guard.
  static std::optional<CacheView>
  of(Problem &problem, const StreamedOperand &operand, int64_t keyAxis);

  /// What lies in memory.
  const StreamedOperand &stored() const {
    return narrow ? narrow->source : operand;
  }

  StreamedOperand operand;
  int64_t keyAxis;
  std::optional<NarrowSource> narrow;
  /// With pages, this is a view of the one that the variable `page` names.
  /// Without pages, a gather picks among its rows.
  TmaView view;
  std::optional<Copy> gathered;
  Expr page;
  /// Whether TMA may bring values from past the length, which must be cleared.
  bool needsClearing = false;
};

/// Writes a shared tile of `type` at `offset` for wgmma, in *patches* of eight
/// contiguous rows of a panel. This warp is one of `warps` that take turns.
void writePatches(
    KernelBuilder &k, tile::SharedType type, Val offset, Val warp,
    int64_t warps,
    llvm::function_ref<Val(tile::LayoutAttr, Val row, Val col)> patchAt);

/// Loads tiles of a cache into the stages of a pipe.
class TmaCache {
public:
  TmaCache(KernelBuilder &k, const CacheView &cache, Point shape);

  Val at(Val offset) const { return boxes.at(offset, shape); }
  int64_t room() const { return roundUp(bytes, tile::kSwizzleAlignment); }
  /// Fills the stage at `position`. The keys from `length` on arrive as
  /// anything, and such values as zeros unless they are narrow.
  void load(const Pipe &pipe, Val position, Val firstKey, Val length) const;

private:
  Val lookUp(ElementwiseEmitter &emitter, Val key, Val exists) const;
  StepSource findPage(Val key, Val length) const;
  /// The first row of the tile's keys, and whether the others follow it.
  std::pair<Val, Val> findRows(Val firstKey, Val length) const;
  void gatherRows(Val firstKey, Val length, Val stage) const;
  void loadByTma(const Pipe &pipe, Val position, Val firstKey, Val length,
                 Val firstRow) const;
  void start(Val firstKey, Val length, Val stage, Val barrier) const;
  void clearFrom(Val row, Val stage) const;

  KernelBuilder &k;
  CacheView cache;
  Point shape;
  int64_t bytes, panelBytes;
  /// What one TMA load moves.
  Point box;
  TmaTile boxes;
  /// The mbarrier on which the producer waits for values that it must clear.
  std::optional<int64_t> ownBarrier;
};

} // namespace raddle
