#include "PersistentAttention.h"
#include "Common/RowGroups.h"

using namespace mlir;
using namespace raddle;

PersistentAttention::PersistentAttention(KernelBuilder &k)
    : k(k), space(*k.problem.space), geometry(k.problem, k.schedule),
      tile(geometry.tile), operands(operandsOf(k.problem)),
      queue(k, space.batch.extent * queryTiles(),
            isUneven() ? WorkQueue::Items::Uneven : WorkQueue::Items::Even,
            {geometry.consumers * tile::kWarpgroup + geometry.inTensorMemory +
             geometry.cacheWarps().filling * geometry.widens()}),
      queryPipe(k, 1, geometry.consumers * queryRoom(),
                {geometry.cacheWarps().reading,
                 loadsQueries() ? 1 : geometry.consumers * tile::kWarpgroup}),
      keys(k, *CacheView::of(k.problem, operands.all[1], kCols),
           {geometry.keySize, tile[kCols]}, geometry.scoreElement,
           geometry.cacheWarps()),
      values(k, *CacheView::of(k.problem, operands.all[2], kRows),
             {tile[kCols], geometry.valueSize}, geometry.pieces.element,
             geometry.cacheWarps()),
      epilogue(k, {geometry.rows, geometry.valueSize}, kRows, 1,
               geometry.consumers) {
  if (loadsQueries())
    queries.emplace(k, *TmaView::of(k.problem, operands.all[0]),
                    Point{geometry.rows, geometry.keySize});
}

Expr PersistentAttention::queryTiles() const {
  return countRowTiles(space, tile[kRows]);
}

bool PersistentAttention::isUneven() const {
  SdpaOp sdpa = geometry.sdpa;
  return sdpa.getCausal() || sdpa.getMask() || sdpa.getLengths() ||
         sdpa.getEnds();
}

bool PersistentAttention::loadsQueries() const {
  return !space.group && !isFp8(operands.all[0].element());
}

int64_t PersistentAttention::queryBytes() const {
  return geometry.rows * geometry.keySize *
         tile::bytesOf(geometry.scoreElement);
}

bool PersistentAttention::mayEndEarlier() const {
  return geometry.consumers > 1 &&
         (space.group || mod(space.row.extent, tile[kRows]) != 0 ||
          (geometry.sdpa.getCausal() && tile[kCols] % tile[kRows] != 0));
}

PersistentAttention::Item PersistentAttention::shareOf(const Item &item,
                                                       Val group) const {
  Val row = item.firstRow + group * geometry.rows;
  return {row, mayEndEarlier() ? item.visibility.ofRows(row, geometry.rows)
                               : item.visibility};
}

Val PersistentAttention::queriesOf(Val group, Val position) const {
  Val offset = queryPipe.stage(position) + group * queryRoom();
  if (queries)
    return queries->at(offset);
  return k.shared(OperandLoader(k, operands.all[0],
                                {geometry.rows, geometry.keySize},
                                geometry.scoreElement)
                      .type(),
                  offset);
}

void PersistentAttention::fetchQueries(const Item &own, Val group,
                                       Val position) {
  OperandLoader(k, operands.all[0], {geometry.rows, geometry.keySize},
                geometry.scoreElement)
      .fetch(queriesOf(group, position), own.firstRow, k.index(0));
  k.commit();
  k.wait(0);
  tile::FenceOp::create(k);
  k.barrier();
}

/// The last queries see most keys, so they go first,
/// within each band of heads whose keys and values fit L2 together.
PersistentAttention::Item PersistentAttention::locate(Val number) {
  constexpr int64_t kBandBytes = 24 << 20;
  ExprContext &exprs = k.problem.exprs();
  Expr one = exprs.constant(1);
  Expr heads = one;
  if (isUneven()) {
    auto headsOf = [&](Value tensor) {
      return k.problem.sizes.sizesOf(tensor).end()[-3];
    };
    Expr cacheBytes =
        keysOf(operands).extent * ((geometry.keySize + geometry.valueSize) *
                                   elementBytes(geometry.sdpa.getKey()));
    heads =
        max(floorDiv(exprs.constant(kBandBytes), max(cacheBytes, one)), one) *
        floorDiv(headsOf(geometry.sdpa.getQuery()),
                 headsOf(geometry.sdpa.getKey()));
    // Make the bands equal in size, so that all end on short tiles alike.
    heads = max(ceilDiv(space.batch.extent,
                        max(ceilDiv(space.batch.extent, max(heads, one)), one)),
                one);
  }
  Val bandItems = k.size(heads * queryTiles());
  Val firstHead = number / bandItems * k.size(heads);
  Val band = k.size(heads);
  if (mod(space.batch.extent, heads) != 0)
    band = min(k.size(space.batch.extent) - firstHead, band);
  Val within = number % bandItems;
  k.bind(space.batch.variable, firstHead + within % band);
  Val firstRow =
      locateRowTile(k, tile[kRows], k.size(queryTiles() - 1) - within / band);
  return {firstRow, Visibility(k, operands, tile, firstRow)};
}

Vals PersistentAttention::forEachTile(
    const Item &item, Val from, const Vals &initial,
    function_ref<Vals(Val, const Vals &)> body) {
  auto visit = [&](Val firstKey, const Vals &carried) {
    Val isNeeded = item.visibility.isWorthVisiting(firstKey);
    auto run = [&] { return body(firstKey, carried); };
    return isNeeded ? k.when(isNeeded, run, carried) : run();
  };
  return k.loop(from, item.end(), k.index(tile[kCols]), initial, visit);
}

/// `positions` are those of the queries and of the keys.
Vals PersistentAttention::load(const Item &item, const Vals &positions) {
  Val zero = k.index(0);
  auto loadQueries = [&] {
    Val barrier =
        queryPipe.acquire(positions[0], geometry.consumers * queryBytes());
    for (int64_t group : llvm::seq(geometry.consumers))
      queries->load(queryPipe.stage(positions[0]) + group * queryRoom(),
                    item.firstRow + group * geometry.rows, zero, barrier);
    return Vals();
  };
  auto loadTile = [&](Val firstKey, const Vals &carried) -> Vals {
    Val at = carried[0];
    keys.load(at, firstKey, item.visibility.length);
    // The first keys need not wait for the previous work item to free the
    // queries.
    if (queries)
      k.when(equal(firstKey, item.first()), loadQueries);
    values.load(at, firstKey, item.visibility.length);
    return {keyPipe.after(at)};
  };
  Val end = forEachTile(item, item.first(), {positions[1]}, loadTile)[0];
  return {queryPipe.after(positions[0]), end};
}

void PersistentAttention::produce() {
  queue.produce({queryPipe.start(), keyPipe.start()},
                [&](Val number, const Vals &positions) {
                  Item item = locate(number);
                  return k.when(
                      item.first() < item.end(),
                      [&] { return load(item, positions); }, positions);
                });
}

void PersistentAttention::widen(Val helper) {
  queue.consume({keyPipe.start()}, [&](Val number, const Vals &position) {
    Item item = locate(number);
    return forEachTile(
        item, item.first(), position, [&](Val firstKey, const Vals &at) {
          for (const CachePipe *cache : {&keys, &values})
            cache->widen(at[0], helper, firstKey, item.visibility.length);
          return Vals{keyPipe.after(at[0])};
        });
  });
}
