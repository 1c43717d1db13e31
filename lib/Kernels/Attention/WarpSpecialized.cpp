// Warp-specialized attention: a producer loads by TMA, and each consumer passes
// over the keys with 64 queries.

#include "CachePipe.h"
#include "Common/RowGroups.h"
#include "Common/TmaEpilogue.h"
#include "Common/WorkQueue.h"
#include "Emit/Algorithm.h"
#include "MultistageTiles.h"
#include "Visibility.h"
#include "WarpSpecializedTiles.h"

using namespace mlir;
using namespace raddle;

using tile::kWgmmaRows;

namespace {

/// What a consumer carries from one tile of keys to the next.
struct Progress {
  Vals flatten() const {
    Vals all = {position};
    all.append(weights);
    all.append({factor, output});
    all.append(softmax);
    return all;
  }
  /// The inverse of `flatten`, for a later state of this.
  Progress with(ArrayRef<Val> all) const {
    ArrayRef<Val> rest = all.drop_front(1 + weights.size());
    return {all[0], Vals(all.slice(1, weights.size())), rest[0], rest[1],
            Vals(rest.drop_front(2))};
  }

  /// The pipe position of the pending tile: its `weights` have not yet
  /// multiplied their values, and its `factor` has not yet rescaled the output.
  Val position;
  Vals weights;
  Val factor, output;
  Vals softmax;
};

class WarpSpecializedAttention {
public:
  explicit WarpSpecializedAttention(KernelBuilder &k);
  void emit();

private:
  /// A work item, which is one tile of queries.
  struct Item {
    Val firstRow;
    Visibility visibility;

    Val first() const { return visibility.visited.begin; }
    Val end() const { return visibility.visited.end; }
  };

  Expr queryTiles() const { return countRowTiles(space, tile[kRows]); }
  bool isUneven() const {
    SdpaOp sdpa = geometry.sdpa;
    return sdpa.getCausal() || sdpa.getMask() || sdpa.getLengths() ||
           sdpa.getEnds();
  }
  tile::LayoutAttr layoutOf(int64_t cols) const {
    return tile::wgmmaLayout(k.getContext(), {kWgmmaRows, cols}, kRows);
  }

  int64_t queryBytes() const {
    return kWgmmaRows * geometry.keySize * tile::bytesOf(geometry.scoreElement);
  }
  int64_t queryRoom() const {
    return roundUp(queryBytes(), tile::kSwizzleAlignment);
  }
  Val queriesOf(Val group, Val position) const;
  void fetchQueries(const Item &item, Val group, Val position);
  Item locate(Val number);
  Vals forEachTile(const Item &item, Val from, const Vals &initial,
                   function_ref<Vals(Val firstKey, const Vals &)> body);
  Vals load(const Item &item, const Vals &positions);
  Val startScores(Val group, Val queryPosition, Val position);
  Val startOutput(const Progress &progress,
                  function_ref<int64_t()> startOthers);
  Val awaitScores(const Item &item, Val scores, int64_t pending, Val firstKey,
                  Val queryPosition, Val position);
  void pingPong(Val group, function_ref<void()> start);
  Vals attend(const Item &item, Val group, const Vals &positions);
  Val letPass(const Item &item, Val from, Val group, Val queryPosition,
              Val position);
  Vals consume(const Item &item, Val group, const Vals &positions);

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
};

} // namespace

WarpSpecializedAttention::WarpSpecializedAttention(KernelBuilder &k)
    : k(k), space(*k.problem.space), geometry(k.problem, k.schedule),
      tile(geometry.tile), operands(operandsOf(k.problem)),
      queue(k, space.batch.extent * queryTiles(),
            isUneven() ? WorkQueue::Items::Uneven : WorkQueue::Items::Even,
            {geometry.consumers * tile::kWarpgroup +
             (geometry.widens() ? tile::SpecializeOp::kHelpers : 0)}),
      queryPipe(k, 1, geometry.consumers * queryRoom(),
                Pipe::Warps::ofConsumers(geometry.consumers)),
      keys(k, *CacheView::of(k.problem, operands.all[1], kCols),
           {geometry.keySize, tile[kCols]}, geometry.scoreElement,
           geometry.consumers),
      values(k, *CacheView::of(k.problem, operands.all[2], kRows),
             {tile[kCols], geometry.valueSize}, geometry.pieces.element,
             geometry.consumers),
      epilogue(k, {kWgmmaRows, geometry.valueSize}, kRows, 1,
               geometry.consumers) {
  if (!space.group && !isFp8(operands.all[0].element()))
    queries.emplace(k, *TmaView::of(k.problem, operands.all[0]),
                    Point{kWgmmaRows, geometry.keySize});
}

Val WarpSpecializedAttention::queriesOf(Val group, Val position) const {
  Val offset = queryPipe.stage(position) + group * queryRoom();
  if (queries)
    return queries->at(offset);
  return k.shared(OperandLoader(k, operands.all[0],
                                {kWgmmaRows, geometry.keySize},
                                geometry.scoreElement)
                      .type(),
                  offset);
}

/// The barriers of the previous item's epilogue have ended the reads of its
/// queries.
void WarpSpecializedAttention::fetchQueries(const Item &item, Val group,
                                            Val position) {
  OperandLoader(k, operands.all[0], {kWgmmaRows, geometry.keySize},
                geometry.scoreElement)
      .fetch(queriesOf(group, position), item.firstRow, k.index(0));
  k.commit();
  k.wait(0);
  tile::FenceOp::create(k);
  k.barrier();
}

/// Binds the item's batch. The last queries see most keys, so they go first,
/// within each band of heads whose keys and values fit L2 together.
WarpSpecializedAttention::Item WarpSpecializedAttention::locate(Val number) {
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

Vals WarpSpecializedAttention::forEachTile(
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
Vals WarpSpecializedAttention::load(const Item &item, const Vals &positions) {
  Val zero = k.index(0);
  auto loadQueries = [&] {
    Val barrier =
        queryPipe.acquire(positions[0], geometry.consumers * queryBytes());
    for (int64_t group : llvm::seq(geometry.consumers))
      queries->load(queryPipe.stage(positions[0]) + group * queryRoom(),
                    item.firstRow + group * kWgmmaRows, zero, barrier);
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

Val WarpSpecializedAttention::startScores(Val group, Val queryPosition,
                                          Val position) {
  return k.startWgmma(queriesOf(group, queryPosition), keys.at(position),
                      layoutOf(tile[kCols]));
}

/// `startOthers` starts more wgmmas before the output's last one, and returns
/// their number. They keep the tensor cores busy after the low pieces.
Val WarpSpecializedAttention::startOutput(const Progress &progress,
                                          function_ref<int64_t()> startOthers) {
  const WeightPieces &pieces = geometry.pieces;
  auto multiply = [&](Val weights, Val output) {
    return k.startWgmma(weights, values.at(progress.position),
                        layoutOf(geometry.valueSize), output);
  };
  if (pieces.count == 1) {
    startOthers();
    valuePipe.await(progress.position);
    return multiply(progress.weights[0], progress.output);
  }
  valuePipe.await(progress.position);
  Val output = pieces.addLow(progress.weights, progress.output, multiply);
  output = k.awaitWgmmas(startOthers(), {output})[0];
  return multiply(progress.weights[0], pieces.afterLow(output));
}

/// Waits for the scores, releases their operands' stages, and masks them.
Val WarpSpecializedAttention::awaitScores(const Item &item, Val scores,
                                          int64_t pending, Val firstKey,
                                          Val queryPosition, Val position) {
  scores = k.awaitWgmmas(pending, {scores})[0];
  keyPipe.release(position);
  if (queries)
    queryPipe.release(queryPosition, item.end() <= firstKey + tile[kCols]);
  return item.visibility.adjust(scores, item.firstRow, firstKey);
}

/// Ping-pong: consumers start their GEMMs alternately, so that one consumer's
/// GEMMs overlap another's softmax.
void WarpSpecializedAttention::pingPong(Val group, function_ref<void()> start) {
  if (geometry.consumers == 1)
    return start();
  Val next = (group + 1) % k.index(geometry.consumers);
  tile::PingPongWaitOp::create(k, group.value);
  start();
  tile::PingPongSignalOp::create(k, next.value);
}

/// Returns the next position of the key pipe, and the rows of the results.
Vals WarpSpecializedAttention::attend(const Item &item, Val group,
                                      const Vals &positions) {
  OnlineSoftmax softmax(k, layoutOf(tile[kCols]));
  Progress progress = {positions[1],
                       {},
                       {},
                       k.broadcast(k.f32(0), layoutOf(geometry.valueSize)),
                       softmax.start()};
  if (queries)
    queryPipe.await(positions[0]);
  else
    fetchQueries(item, group, positions[0]);
  keyPipe.await(progress.position);
  Val first =
      awaitScores(item, startScores(group, positions[0], progress.position), 0,
                  item.first(), positions[0], progress.position);
  OnlineSoftmax::Step step = softmax.step(first, progress.softmax);
  progress.weights = geometry.pieces.split(step.weights);
  progress.factor =
      k.broadcast(k.f32(1), layoutOf(tile[kCols]), step.factor.shape());

  // A tile's softmax runs while the tensor cores multiply the previous tile's
  // weights and values.
  auto addTile = [&](Val firstKey, const Vals &carried) {
    Progress p = progress.with(carried);
    // Placed after the last wait, this branch would pull the softmax below it.
    p.output = OnlineSoftmax::rescale(p.output, p.factor);
    Val position = keyPipe.after(p.position);
    keyPipe.await(position);
    Val scores;
    pingPong(group, [&] {
      p.output = startOutput(p, [&] {
        scores = startScores(group, positions[0], position);
        return 1;
      });
    });
    scores = awaitScores(item, scores, 1, firstKey, positions[0], position);
    auto [weights, factor] = softmax.step(scores, p.softmax);
    // This wait never blocks, but without its loop ptxas would move the next
    // wait above the softmax.
    valuePipe.await(p.position);
    // The new weights take the registers of the old ones, so they wait too.
    Vals ready = k.awaitWgmmas(0, {p.output, weights});
    valuePipe.release(p.position);
    p.position = position;
    p.weights = geometry.pieces.split(ready[1]);
    p.factor = factor;
    p.output = ready[0];
    return p.flatten();
  };
  progress = progress.with(forEachTile(item, item.first() + tile[kCols],
                                       progress.flatten(), addTile));

  progress.output = OnlineSoftmax::rescale(progress.output, progress.factor);
  Val output = k.awaitWgmmas(0, {startOutput(progress, [] { return 0; })})[0];
  valuePipe.release(progress.position);
  output = geometry.pieces.finish(output);
  Vals done = softmax.results(softmax.partial(output, progress.softmax));
  done.insert(done.begin(), keyPipe.after(progress.position));
  return done;
}

/// Keeps the pipes and the ping-pong going for the keys that only other
/// consumers see, and returns the next position.
Val WarpSpecializedAttention::letPass(const Item &item, Val from, Val group,
                                      Val queryPosition, Val position) {
  auto skip = [](const Pipe &pipe, Val at) {
    pipe.await(at);
    pipe.release(at);
    return Vals();
  };
  return forEachTile(
      item, from, {position}, [&](Val firstKey, const Vals &at) -> Vals {
        Val isFirst = equal(firstKey, item.first());
        if (queries)
          k.when(isFirst, [&] { return skip(queryPipe, queryPosition); });
        skip(keyPipe, at[0]);
        k.when(negate(isFirst), [&] {
          pingPong(group, [] {});
          return Vals();
        });
        skip(valuePipe, at[0]);
        return {keyPipe.after(at[0])};
      })[0];
}

Vals WarpSpecializedAttention::consume(const Item &item, Val group,
                                       const Vals &positions) {
  Val row = item.firstRow + group * kWgmmaRows;
  // Whether a consumer may need fewer tiles of keys than the block.
  bool isNarrower =
      geometry.consumers > 1 &&
      (space.group || mod(space.row.extent, tile[kRows]) != 0 ||
       (geometry.sdpa.getCausal() && tile[kCols] % tile[kRows] != 0));
  Item own = {row, isNarrower ? item.visibility.ofRows(row, kWgmmaRows)
                              : item.visibility};
  OnlineSoftmax softmax(k, layoutOf(tile[kCols]));
  Vals nothing = softmax.nothing();
  nothing[0] = k.broadcast(nothing[0], layoutOf(geometry.valueSize));
  Vals done = softmax.results(nothing);
  done.insert(done.begin(), positions[1]);
  done = k.when(
      own.first() < own.end(), [&] { return attend(own, group, positions); },
      done);
  Val position = isNarrower
                     ? letPass(item, own.end(), group, positions[0], done[0])
                     : done[0];
  epilogue.store(group, {row, k.index(0)}, {tile[kRows], geometry.valueSize},
                 Vals(llvm::drop_begin(done)));
  Val next = queryPipe.after(positions[0]);
  return {k.select(item.first() < item.end(), next, positions[0]), position};
}

void WarpSpecializedAttention::emit() {
  queue.open();
  Vals start = {queryPipe.start(), keyPipe.start()};
  auto runProducer = [&] {
    queue.produce(start, [&](Val number, const Vals &positions) {
      Item item = locate(number);
      return k.when(
          item.first() < item.end(), [&] { return load(item, positions); },
          positions);
    });
  };
  auto runConsumer = [&](Val group) {
    // The last consumer starts the ping-pong by signalling the first one, which
    // consumes the leftover signal at the end.
    auto inGroup = [&](int64_t number, auto build) {
      if (geometry.consumers > 1)
        k.when(equal(group, k.index(number)), [&] {
          build(k.index(0).value);
          return Vals();
        });
    };
    inGroup(geometry.consumers - 1,
            [&](Value to) { tile::PingPongSignalOp::create(k, to); });
    queue.consume(start, [&](Val number, const Vals &positions) {
      return consume(locate(number), group, positions);
    });
    inGroup(0, [&](Value own) { tile::PingPongWaitOp::create(k, own); });
    epilogue.drain();
  };
  auto runHelper = [&](Val helper) {
    queue.consume({keyPipe.start()}, [&](Val number, const Vals &position) {
      Item item = locate(number);
      return forEachTile(
          item, item.first(), position, [&](Val firstKey, const Vals &at) {
            for (const CachePipe *cache : {&keys, &values})
              cache->widen(at[0], helper, firstKey, item.visibility.length);
            return Vals{keyPipe.after(at[0])};
          });
    });
  };
  k.specialize(geometry.roles(), runProducer, runConsumer,
               geometry.widens() ? function_ref<void(Val)>(runHelper)
                                 : nullptr);
}

namespace raddle {
extern const Algorithm kWarpSpecializedAttention = {
    "warp-specialized attention",
    withTma,
    chooseWarpSpecializedAttention,
    checkWarpSpecializedAttention,
    [](KernelBuilder &k) { WarpSpecializedAttention(k).emit(); },
    nullptr,
    listDecodingTiles,
    excessOfSequences};
} // namespace raddle
