#include "SplitKeys.h"

#include "Common/RowGroups.h"
#include "MultistageTiles.h"
#include "Visibility.h"

using namespace mlir;
using namespace raddle;

/// Under a causal mask the last queries take longest, so they go first.
static KeyShare shareEvenly(KernelBuilder &k) {
  const KernelSpace &space = *k.problem.space;
  int64_t height = k.schedule.getTile()[kRows];
  CrossBlockSplit split(k, countQueryTiles(space, height),
                        countKeyParts(k.problem, k.schedule));
  Val tiles = k.size(countRowTiles(space, height));
  k.bind(space.batch.variable, split.tile / tiles);
  return {split, locateRowTile(k, height, tiles + -1 - split.tile % tiles)};
}

namespace {

/// Each head has a block for each of its tiles, and some *spare* ones. Its keys
/// are cut into chunks of one length, so that the spare blocks just suffice.
class ShareByLength {
public:
  ShareByLength(KernelBuilder &k, IndexMask::Element length, Expr key);
  KeyShare assign();

private:
  struct Sequences {
    Val begin, end, tiles, steps;
  };
  Sequences describe(Val numbers);
  Val findChunk();

  KernelBuilder &k;
  const KernelSpace &space;
  IndexMask::Element length;
  Expr key;
  Point tile;
  /// Packed sequences have one more, for the rows after the last end.
  Expr sequences, heads;
  /// Of one head.
  Expr tiles, spare;
  Expr mostParts;
};

} // namespace

ShareByLength::ShareByLength(KernelBuilder &k, IndexMask::Element length,
                             Expr key)
    : k(k), space(*k.problem.space), length(std::move(length)), key(key),
      tile{k.schedule.getTile()[kRows], k.schedule.getTile()[kCols]},
      mostParts(mostKeyParts(k.problem, k.schedule)) {
  ExprContext &exprs = k.problem.exprs();
  Expr one = exprs.constant(1), expected = expectRowTiles(space, tile[kRows]);
  tiles = countRowTiles(space, tile[kRows]);
  if (space.group) {
    sequences = space.group->extent + 1;
    heads = space.batch.extent;
  } else {
    sequences = exprs.product(
        ArrayRef<Expr>(k.problem.sizes.sizesOf(k.problem.root()->getResult(0)))
            .drop_back(3));
    heads = floorDiv(space.batch.extent, max(sequences, one));
    expected = tiles = tiles * sequences;
  }
  // Few tiles fill one wave. Many get fewer spare blocks than would split each
  // of them, were they alike.
  Expr wave = floorDiv(exprs.constant(blocksInWave(k.problem, k.schedule)),
                       max(heads, one));
  spare = max(wave - expected, min(expected - 1, wave * 2));
  spare = max(min(spare, tiles * (mostParts - 1)), one);
}

ShareByLength::Sequences ShareByLength::describe(Val numbers) {
  ElementwiseEmitter emitter(k, numbers.layout());
  Val exists = numbers < k.size(space.group ? space.group->extent : sequences);
  // Without rows or keys, there may be no mask to read.
  Expr any = min(space.row.extent, mostVisitedKeys(k.problem));
  if (any.range().lower < 1)
    exists = exists & (k.index(0) < k.size(any));
  emitter.restrictTo(exists);
  Val zero = k.index(0), begin = zero, end;
  if (space.group) {
    emitter.bind(space.group->variable, numbers);
    std::tie(begin, end) = loadRowGroups(k, numbers);
  } else {
    emitter.bind(space.batch.variable, numbers * k.size(heads));
    end = k.select(numbers < k.size(sequences), k.size(space.row.extent), zero);
    for (Expr variable : {space.row.variable, key})
      if (variable.varies())
        emitter.bind(variable, zero);
  }
  // The blocks of a sequence report its length if that is out of range.
  Val given =
      k.convert(emitter.evaluate(length.tensor, length.index), k.getI64Type());
  given = k.select(exists, given, given.like(0));
  Val most = k.convert(k.size(mostVisitedKeys(k.problem)), given.element());
  Val keys = max(min(given, most), given.like(1));
  auto tilesOf = [&](Val count, int64_t size) {
    return (count + (size - 1)) / k.index(size);
  };
  return {begin, end, tilesOf(end - begin, tile[kRows]),
          tilesOf(k.convert(keys, k.getIndexType()), tile[kCols])};
}

/// The most steps of a block.
Val ShareByLength::findChunk() {
  // This keeps the sum within the kernel's indices.
  k.size(tiles * ceilDiv(mostVisitedKeys(k.problem), tile[kCols]) + spare);
  Val steps = forAllGroups(
      k, k.size(sequences), {k.index(0)}, [&](Val numbers, const Vals &sum) {
        Sequences some = describe(numbers);
        Val more = k.reduceRows({some.tiles * some.steps}, addEach)[0];
        return Vals{sum[0] + k.scalar(more)};
      })[0];
  return max((steps + k.size(spare - 1)) / k.size(spare),
             k.index(kLeastKeySteps));
}

KeyShare ShareByLength::assign() {
  Val block = k.grid(heads * (tiles + spare));
  Val head = block / k.size(tiles + spare),
      number = block % k.size(tiles + spare);
  Val chunk = findChunk();
  auto [before, facts] =
      findGroup(k, k.size(sequences), number, /*kinds=*/2, /*facts=*/4,
                [&](Val numbers) -> GroupEntry {
                  Sequences some = describe(numbers);
                  Val parts =
                      min((some.steps + -1) / chunk + 1, k.size(mostParts));
                  return {{some.tiles * parts, some.tiles},
                          {numbers, some.begin, some.end, parts}};
                });
  Val sequence = facts[0], begin = facts[1], end = facts[2];
  if (space.group)
    enterRowGroup(k, sequence, begin, end);
  k.bind(space.batch.variable,
         space.group ? head : sequence * k.size(heads) + head);

  // A tile is known by its first spare block, and has at most twice as many
  // parts as spare blocks.
  CrossBlockSplit split(k, heads * spare, mostParts, block);
  split.spacing = k.problem.exprs().constant(2);
  split.count = max(facts[3], k.index(1));
  Val within = number - before[0], rowTile = within / split.count;
  split.part = within % split.count;
  split.tile = head * k.size(spare) + (before[0] - before[1]) +
               rowTile * (split.count + -1);
  Val lastTile = max(end - begin + -1, k.index(0)) / k.index(tile[kRows]);
  return {split, begin + (lastTile - rowTile) * tile[kRows], begin < end};
}

KeyShare raddle::shareKeys(KernelBuilder &k) {
  // Higher tiles are for prefill, and would have large partial results.
  constexpr int64_t kMostRows = 64;
  Problem &problem = k.problem;
  Expr key = keysOf(operandsOf(problem)).variable;
  std::optional<IndexMask::Element> length = guessLength(problem, key);
  bool goesByLength = length && k.schedule.getCluster() == 1 &&
                      k.schedule.getTile()[kRows] <= kMostRows &&
                      mostKeyParts(problem, k.schedule) != 1;
  return goesByLength ? ShareByLength(k, *length, key).assign()
                      : shareEvenly(k);
}
