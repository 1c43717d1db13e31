// The keys or the values of warp-specialized attention, which may lie in pages
// and may end before their tensor does.

#pragma once

#include "Common/Pipe.h"
#include "Common/Tma.h"

namespace raddle {

/// A cache that TMA can follow.
struct CacheView {
  /// Adds the conditions that TMA needs to the guard.
  static std::optional<CacheView>
  of(Problem &problem, const StreamedOperand &operand, int64_t keyAxis);

  StreamedOperand operand;
  int64_t keyAxis;
  /// With pages, this is a view of the one that the variable `page` names.
  TmaView view;
  std::optional<Copy> paged;
  Expr page;
};

/// Loads tiles of a cache into the stages of a pipe.
class TmaCache {
public:
  TmaCache(KernelBuilder &k, const CacheView &cache, Point shape);

  Val at(Val offset) const { return boxes.at(offset, shape); }
  int64_t room() const { return roundUp(bytes, tile::kSwizzleAlignment); }
  /// Fills the stage at `position`. The keys from `length` on arrive as
  /// anything, and such values as zeros.
  void load(const Pipe &pipe, Val position, Val firstKey, Val length) const;

private:
  StepSource findPage(Val key, Val length) const;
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
