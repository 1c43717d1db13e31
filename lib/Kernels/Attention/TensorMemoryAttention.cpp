// Blackwell's attention. Each consumer has 128 queries, one in each thread, and
// its scores and its output lie in tensor memory. One warp issues the products
// of all consumers by turns, so that one's softmax overlaps the other's GEMMs.
//
// The weights overwrite their scores, and the next scores overwrite the weights
// once the second GEMM has read them, since products run in order. When those
// scores are done, so is that GEMM, and the consumer may rescale its output.

#include "Common/TensorMemory.h"
#include "Emit/Algorithm.h"
#include "MultistageTiles.h"
#include "PersistentAttention.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

namespace {

class TensorMemoryAttention : PersistentAttention {
public:
  explicit TensorMemoryAttention(KernelBuilder &k);
  void emit();

private:
  tile::LayoutAttr layoutOf(int64_t cols) const {
    return tile::laneLayout(k.getContext(), {tile::kLanes, cols}, kRows);
  }
  Val scoresOf(Val group) const { return group * tile[kCols]; }
  Val outputOf(Val group) const {
    return group * geometry.valueSize + geometry.consumers * tile[kCols];
  }

  /// The tile of keys whose values have yet to be multiplied.
  struct Pending {
    Val firstKey, position;
  };
  Val multiplyValues(const Item &own, Val group, Pending pending, Val turn,
                     Val isLast);
  Vals issue(const Item &item, const Vals &positions);
  void rescale(Val group, Val factor);
  Vals attend(const Item &own, Val group, const Vals &turns);
  Vals consume(const Item &item, Val group, const Vals &positions);

  /// Each consumer has one stage of these. The issuer fills `scores`, and the
  /// consumer's release says that its weights are there. `outputs` is only
  /// filled.
  PipeRow scores, outputs;
  TensorMemory memory;
};

} // namespace

TensorMemoryAttention::TensorMemoryAttention(KernelBuilder &k)
    : PersistentAttention(k),
      scores(k, geometry.consumers, Pipe::Warps::ofConsumers(1)),
      outputs(k, geometry.consumers, Pipe::Warps::ofConsumers(1)),
      memory(k, geometry.columns()) {}

/// `turn` is the position in the consumer's pipe of scores. Returns the next.
Val TensorMemoryAttention::multiplyValues(const Item &own, Val group,
                                          Pending pending, Val turn,
                                          Val isLast) {
  auto multiply = [&]() -> Vals {
    Val next = scores[group].after(turn);
    memory.awaitEmpty(scores[group], next);
    memory.multiply(scoresOf(group), values.at(pending.position),
                    outputOf(group), own.first() < pending.firstKey, kRows);
    k.when(isLast, [&] {
      memory.signalAfterProducts(outputs[group], turn);
      return Vals();
    });
    return {next};
  };
  return k.when(pending.firstKey < own.end(), multiply, {turn})[0];
}

/// `positions` are those of the queries, of the keys, and each consumer's turn.
Vals TensorMemoryAttention::issue(const Item &item, const Vals &positions) {
  SmallVector<Item, 2> shares;
  for (int64_t group : llvm::seq(geometry.consumers))
    shares.push_back(shareOf(item, k.index(group)));
  auto whenPending = [&](Pending pending, function_ref<void()> build) {
    k.when(pending.firstKey < item.end(), [&] {
      build();
      return Vals();
    });
  };
  // It carries the pending tile, the next position of the keys, and the turns.
  auto addTile = [&](Val firstKey, const Vals &carried) {
    Pending pending = {carried[0], carried[1]};
    Val position = carried[2];
    Vals next = {firstKey, position, keyPipe.after(position)};
    whenPending(pending, [&] { memory.await(valuePipe, pending.position); });
    for (auto [number, own] : llvm::enumerate(shares)) {
      Val group = k.index(static_cast<int64_t>(number));
      Val isPast = own.end() <= firstKey;
      Val turn =
          multiplyValues(own, group, pending, carried[3 + number], isPast);
      if (number + 1 == shares.size())
        whenPending(pending, [&] {
          memory.releaseAfterProducts(valuePipe, pending.position);
        });
      if (number == 0)
        memory.await(keyPipe, position);
      k.when(negate(isPast), [&] {
        memory.multiply(queriesOf(group, positions[0]), keys.at(position),
                        scoresOf(group), k.boolean(false), kRows);
        memory.signalAfterProducts(scores[group], turn);
        return Vals();
      });
      next.push_back(turn);
    }
    memory.releaseAfterProducts(keyPipe, position);
    return next;
  };

  memory.await(queryPipe, positions[0]);
  Vals state = {item.end(), positions[1]};
  llvm::append_range(state, llvm::drop_begin(positions));
  state = forEachTile(item, item.first(), state, addTile);
  memory.releaseAfterProducts(queryPipe, positions[0]);
  Pending last = {state[0], state[1]};
  Vals next = {queryPipe.after(positions[0]), state[2]};
  memory.await(valuePipe, last.position);
  for (auto [number, own] : llvm::enumerate(shares))
    next.push_back(multiplyValues(own, k.index(static_cast<int64_t>(number)),
                                  last, state[3 + number], k.boolean(true)));
  memory.releaseAfterProducts(valuePipe, last.position);
  return next;
}

void TensorMemoryAttention::rescale(Val group, Val factor) {
  int64_t width = std::gcd(geometry.valueSize, 32);
  Vals range = {outputOf(group), outputOf(group + 1), k.index(width)};
  k.loop(range[0], range[1], range[2], {}, [&](Val place, const Vals &) {
    Val output = memory.load(place, layoutOf(width));
    memory.store(output * k.broadcast(factor, output.layout(), factor.shape()),
                 place);
    return Vals();
  });
}

/// Takes and returns the positions in the consumer's two pipes. After them come
/// the top and the total of each row.
Vals TensorMemoryAttention::attend(const Item &own, Val group,
                                   const Vals &turns) {
  OnlineSoftmax softmax(k, layoutOf(tile[kCols]));
  auto addTile = [&](Val firstKey, const Vals &carried) {
    Val turn = carried[0];
    Vals state(llvm::drop_begin(carried));
    memory.await(scores[group], turn);
    Val adjusted = own.visibility.adjust(
        memory.load(scoresOf(group), layoutOf(tile[kCols])), own.firstRow,
        firstKey);
    auto [weights, factor] = softmax.step(adjusted, state);
    memory.store(k.convert(weights, geometry.pieces.element), scoresOf(group));
    k.when((own.first() < firstKey) & OnlineSoftmax::hasMoved(factor), [&] {
      rescale(group, factor);
      return Vals();
    });
    memory.release(scores[group], turn);
    state.insert(state.begin(), scores[group].after(turn));
    return state;
  };
  Vals state = softmax.start();
  state.insert(state.begin(), turns[0]);
  state = forEachTile(own, own.first(), state, addTile);
  Vals partial = softmax.partial(k.broadcast(k.f32(0), layoutOf(tile[kCols])),
                                 Vals(llvm::drop_begin(state)));
  memory.await(outputs[group], turns[1]);
  return {state[0], outputs[group].after(turns[1]), partial[1], partial[2]};
}

/// `positions` are those of the scores, of the output and of the queries.
Vals TensorMemoryAttention::consume(const Item &item, Val group,
                                    const Vals &positions) {
  Item own = shareOf(item, group);
  Val queryPosition = positions[2];
  auto fetch = [&]() -> Vals {
    queryPipe.awaitEmpty(queryPosition);
    fetchQueries(own, group, queryPosition);
    queryPipe.signal(queryPosition);
    return {queryPipe.after(queryPosition)};
  };
  if (!queries)
    queryPosition =
        k.when(item.first() < item.end(), fetch, {queryPosition})[0];

  OnlineSoftmax softmax(k, layoutOf(tile[kCols]));
  Vals done = {positions[0], positions[1]};
  for (Val nothing : llvm::drop_begin(softmax.nothing()))
    done.push_back(
        k.broadcast(nothing, layoutOf(tile[kCols]), {tile::kLanes, 1}));
  Val seesKeys = own.first() < own.end();
  done = k.when(seesKeys, [&] { return attend(own, group, positions); }, done);

  int64_t width = epilogue.partShape()[kCols];
  for (int64_t from = 0; from < geometry.valueSize; from += width) {
    Vals partial = k.when(
        seesKeys,
        [&] {
          return Vals{memory.load(outputOf(group) + from, layoutOf(width))};
        },
        {k.broadcast(k.f32(0), layoutOf(width))});
    for (Val column : llvm::drop_begin(done, 2))
      partial.push_back(k.broadcast(column, layoutOf(width), column.shape()));
    epilogue.storePart(group, {own.firstRow, k.index(from)},
                       {tile[kRows], geometry.valueSize},
                       softmax.results(partial));
  }
  return {done[0], done[1], queryPosition};
}

void TensorMemoryAttention::emit() {
  queue.open();
  memory.open();
  Val zero = k.index(0);
  auto runConsumer = [&](Val group) {
    queue.consume(Vals(3, zero), [&](Val number, const Vals &positions) {
      return consume(locate(number), group, positions);
    });
    epilogue.drain();
  };
  auto issueItem = [&](Val number, const Vals &positions) {
    Item item = locate(number);
    return k.when(
        item.first() < item.end(), [&] { return issue(item, positions); },
        positions);
  };
  auto runHelper = [&](Val helper) {
    Val issues = equal(helper, zero);
    k.when(issues, [&] {
      queue.consume(Vals(2 + geometry.consumers, zero), issueItem);
      return Vals();
    });
    if (geometry.widens())
      k.when(negate(issues), [&] {
        widen(helper + -1);
        return Vals();
      });
  };
  k.specialize(geometry.roles(), [&] { produce(); }, runConsumer, runHelper);
  memory.close();
}

namespace raddle {
extern const Algorithm kTensorMemoryAttention = {
    "tensor-memory attention",
    withTensorMemory,
    chooseTensorMemoryAttention,
    checkTensorMemoryAttention,
    [](KernelBuilder &k) { TensorMemoryAttention(k).emit(); },
    nullptr,
    listDecodingTiles,
    excessOfSequences};
} // namespace raddle
