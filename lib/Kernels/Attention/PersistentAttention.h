// What the attention kernels with a producer share: the order of their tiles,
// and the way of the operands into shared memory.

#pragma once

#include "CachePipe.h"
#include "Common/TmaEpilogue.h"
#include "Common/WorkQueue.h"
#include "Visibility.h"
#include "WarpSpecializedTiles.h"

namespace raddle {

class PersistentAttention {
protected:
  explicit PersistentAttention(KernelBuilder &k);

  /// A work item, which is one tile of queries.
  struct Item {
    Val firstRow;
    Visibility visibility;

    Val first() const { return visibility.visited.begin; }
    Val end() const { return visibility.visited.end; }
  };
  /// Binds the item's batch.
  Item locate(Val number);
  /// Whether a consumer may need fewer tiles of keys than the block.
  bool mayEndEarlier() const;
  /// The consumer's part of the item.
  Item shareOf(const Item &item, Val group) const;
  Vals forEachTile(const Item &item, Val from, const Vals &initial,
                   llvm::function_ref<Vals(Val firstKey, const Vals &)> body);

  Val queriesOf(Val group, Val position) const;
  /// For a consumer without `queries`. Its writes are fenced.
  void fetchQueries(const Item &own, Val group, Val position);
  void produce();
  /// For each helper that widens the caches.
  void widen(Val helper);

  KernelBuilder &k;
  const KernelSpace &space;
  WarpSpecializedGeometry geometry;
  Point tile;
  StreamedOperands operands;
  /// Packed rows of several heads are not evenly spaced, and fp8 must be
  /// widened, so there each consumer fetches its own queries.
  std::optional<TmaTile> queries;
  WorkQueue queue;
  Pipe queryPipe;
  /// Keys and values move in step, so one position serves both.
  CachePipe keys, values;
  const Pipe &keyPipe = keys.pipe, &valuePipe = values.pipe;
  TmaEpilogue epilogue;

private:
  Expr queryTiles() const;
  bool isUneven() const;
  bool loadsQueries() const;
  int64_t queryBytes() const;
  int64_t queryRoom() const {
    return roundUp(queryBytes(), tile::kSwizzleAlignment);
  }
  Vals load(const Item &item, const Vals &positions);
};

} // namespace raddle
