// Warp-specialized attention: a producer loads by TMA, and each consumer passes
// over the keys with 64 queries.

#include "Emit/Algorithm.h"
#include "MultistageTiles.h"
#include "PersistentAttention.h"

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

class WarpSpecializedAttention : PersistentAttention {
public:
  explicit WarpSpecializedAttention(KernelBuilder &k)
      : PersistentAttention(k) {}
  void emit();

private:
  tile::LayoutAttr layoutOf(int64_t cols) const {
    return tile::wgmmaLayout(k.getContext(), {kWgmmaRows, cols}, kRows);
  }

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
};

} // namespace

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
  // The barriers of the previous item's epilogue have ended the reads of its
  // queries.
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
  Item own = shareOf(item, group);
  OnlineSoftmax softmax(k, layoutOf(tile[kCols]));
  Vals nothing = softmax.nothing();
  nothing[0] = k.broadcast(nothing[0], layoutOf(geometry.valueSize));
  Vals done = softmax.results(nothing);
  done.insert(done.begin(), positions[1]);
  done = k.when(
      own.first() < own.end(), [&] { return attend(own, group, positions); },
      done);
  Val position = mayEndEarlier()
                     ? letPass(item, own.end(), group, positions[0], done[0])
                     : done[0];
  epilogue.store(group, {own.firstRow, k.index(0)},
                 {tile[kRows], geometry.valueSize},
                 Vals(llvm::drop_begin(done)));
  Val next = queryPipe.after(positions[0]);
  return {k.select(item.first() < item.end(), next, positions[0]), position};
}

void WarpSpecializedAttention::emit() {
  queue.open();
  Vals start = {queryPipe.start(), keyPipe.start()};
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
  auto runHelper = [&](Val helper) { widen(helper); };
  k.specialize(
      geometry.roles(), [&] { produce(); }, runConsumer,
      geometry.widens() ? function_ref<void(Val)>(runHelper) : nullptr);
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
