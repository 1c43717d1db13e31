#pragma once

#include "Common/Operands.h"
#include "IndexMask.h"

namespace raddle {

inline const Dimension &keysOf(const StreamedOperands &operands) {
  return operands.all[1].cols;
}

/// The keys from `begin` up to `end`, which are multiples of the tile width.
struct KeyRange {
  Val begin, end;
};

/// Which keys one tile of queries sees, and how its scores are adjusted.
///
/// Constructing it uses no shared memory and no barrier, so any whole warp may
/// do so on its own once the batch is bound, and all get the same ranges.
class Visibility {
public:
  /// `tile` is [queries, keys], and `firstRow` a multiple of its queries.
  Visibility(KernelBuilder &k, const StreamedOperands &operands, Point tile,
             Val firstRow);

  /// The visibility of some of the tile's rows. They start at the same key, but
  /// may stop earlier.
  Visibility ofRows(Val firstRow, int64_t rows) const;

  /// Whether the tile at `firstKey` may hold a visible key. Null if the tiles
  /// of `visited` are not worth asking about.
  Val isWorthVisiting(Val firstKey) const;

  /// Applies the score function and the masks to raw Q * K^T `scores` in any
  /// layout, for all or some of the tile's rows from `row` on. The result is
  /// what `OnlineSoftmax` takes.
  Val adjust(Val scores, Val row, Val firstKey) const;

  /// Every visible key lies here.
  KeyRange visited;
  /// The tiles of `visited` in which no key is hidden by its index; it may be
  /// empty.
  KeyRange clear;
  /// How many keys the sequence has. With the op's `lengths`, the values past
  /// that must be zeroed before they are multiplied.
  Val length;

private:
  Val loadLength() const;
  /// For packed sequences.
  Val queryAt(Val row) const;
  /// Whether `bandOf` may leave out some keys of a tile.
  bool hasBand() const;
  Val hide(Val scores, Val row, Val firstKey) const;
  /// The keys [first, second) that `query` sees under the causal rule and the
  /// length. The first is null without a window.
  std::pair<Val, Val> bandOf(Val query) const;
  /// To the start of a tile. A null key gives 0.
  Val roundDown(Val key) const;
  Val roundUp(Val key) const;
  void findBand(Val firstRow, int64_t rows);
  void clampClear();
  void narrowToMask();
  IndexMask::Extremes judge(Val firstKey, int64_t count,
                            bool readsLabels) const;
  ElementwiseEmitter emitterOf(Val scores, Val row, Val firstKey) const;
  Val elementOf(ElementwiseEmitter &emitter, mlir::Value tensor) const;

  KernelBuilder &k;
  mutable SdpaOp sdpa;
  Dimension keys;
  Point tile;
  /// The index of the score at the point that the variables name.
  Exprs index;
  IndexMask mask;
};

/// The op's `lengths`, for the sequence that the variables name.
IndexMask::Element lengthOf(Problem &problem);
/// What tells the sequences' lengths apart: `lengths`, or else a limit in the
/// mask. The latter is only a guess, and may depend on the row and the key.
std::optional<IndexMask::Element> guessLength(Problem &problem, Expr key);

/// A bound, over sizes alone, on the keys that one tile of queries visits.
Expr mostVisitedKeys(Problem &problem);

} // namespace raddle
