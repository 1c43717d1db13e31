// Multistage flash attention on mma.sync. A block takes a tile of queries and
// passes over the keys that they see, with an online softmax.

#include "CacheReader.h"
#include "Common/Epilogue.h"
#include "Common/StageRing.h"
#include "Common/Tma.h"
#include "Emit/Algorithm.h"
#include "HalfQueries.h"
#include "MultistageTiles.h"
#include "OnlineSoftmax.h"
#include "SplitKeys.h"
#include "Visibility.h"

using namespace mlir;
using namespace raddle;

/// The keys as the right operand of the second GEMM. Its tile has the same
/// bytes.
static StreamedOperand asValues(StreamedOperand keys) {
  std::swap(keys.rows, keys.cols);
  return keys;
}

static Val multiplyShared(const TiledMma &mma, Val lhs,
                          const CacheReader &reader, Val rhs, Val accumulator) {
  if (!mma.usesTensorCores)
    return mma.multiplyShared(lhs, rhs, accumulator);
  auto read = [&](int64_t from) {
    return mma.readLhs(lhs, accumulator.shape(), lhs.b->index(from));
  };
  return reader.multiply(read, rhs, accumulator);
}

namespace {

class MultistageAttention {
public:
  MultistageAttention(KernelBuilder &k, const KeyShare &share)
      : k(k), sdpa(cast<SdpaOp>(k.problem.root())),
        geometry(k.problem, warpsOf(k.schedule)),
        tile{k.schedule.getTile()[0], k.schedule.getTile()[1]},
        stages(k.schedule.getStages()), operands(operandsOf(k.problem)),
        keyReader(k, geometry.scores, operands.all[1], kCols),
        valueReader(k, geometry.values, operands.all[2], kRows),
        queries(k, keyReader.matching(operands.all[0]),
                {tile[kRows], geometry.keySize}),
        keys(k, keyReader.stored(), {geometry.keySize, tile[kCols]}),
        values(k,
               geometry.valuesAreKeys ? asValues(operands.all[1])
                                      : valueReader.stored(),
               {tile[kCols], geometry.valuesAreKeys ? geometry.keySize
                                                    : geometry.valueSize}),
        split(share.split), firstRow(share.firstRow),
        variesByTile(share.exists), visibility(k, operands, tile, firstRow),
        softmax(k, geometry.scores.layouts(tile).accumulator) {}

  void emit();

private:
  int64_t valuesOffset() const {
    return geometry.valuesAreKeys ? 0 : keys.bytes();
  }
  Vals tilesAt(Val stage);
  void startTile(Val firstKey, Val stage);
  Vals addTile(Val firstKey, Val stage, Vals carried);
  Val addWeightedValues(Val weights, Val sharedValues, Val output);
  void finish(const Vals &partial);

  KernelBuilder &k;
  SdpaOp sdpa;
  AttentionGeometry geometry;
  Point tile;
  int64_t stages;
  StreamedOperands operands;
  CacheReader keyReader, valueReader;
  OperandLoader queries, keys, values;
  CrossBlockSplit split;
  Val firstRow;
  /// Whether only the device knows if this tile is split.
  bool variesByTile;
  Visibility visibility;
  OnlineSoftmax softmax;
  Val sharedQueries;
  std::optional<HalfQueries> halfQueries;
  std::optional<int64_t> weightsOffset;
};

} // namespace

/// The key tile and the value tile of the stage at this byte offset.
Vals MultistageAttention::tilesAt(Val stage) {
  tile::SharedType loaded = values.type();
  auto used = tile::SharedType::get(k.getContext(), tile[kCols],
                                    geometry.valueSize, loaded.getElement(),
                                    loaded.getAxis(), loaded.getChunk());
  return {k.shared(keys.type(), stage), k.shared(used, stage + valuesOffset())};
}

void MultistageAttention::startTile(Val firstKey, Val stage) {
  Val isNeeded = firstKey < visibility.visited.end;
  k.when(isNeeded & visibility.isWorthVisiting(firstKey), [&] {
    Vals shared = tilesAt(stage);
    Val end = sdpa.getLengths() ? visibility.length : Val();
    Val zero = k.index(0);
    if (!geometry.valuesAreKeys)
      keys.fetch(shared[0], zero, firstKey, {.end = end, .endAxis = kCols});
    values.fetch(geometry.valuesAreKeys ? k.shared(values.type(), stage)
                                        : shared[1],
                 firstKey, zero, {.end = end, .endAxis = kRows});
    return Vals();
  });
  k.commit();
}

/// `carried` is the softmax's state and then the output accumulators.
Vals MultistageAttention::addTile(Val firstKey, Val stage, Vals carried) {
  Vals shared = tilesAt(stage);
  auto score = [&] {
    return multiplyShared(geometry.scores, sharedQueries, keyReader, shared[0],
                          geometry.scores.zeros(k, tile));
  };
  Val scores =
      halfQueries ? halfQueries->score(shared[0], tile, score) : score();
  scores = visibility.adjust(scores, firstRow, firstKey);

  Val output = carried.pop_back_val();
  auto [weights, factor] = softmax.step(scores, carried);
  output = OnlineSoftmax::rescale(output, factor);
  WeightPieces weightPieces(k.problem);
  Vals pieces = weightPieces.split(weights);
  output = weightPieces.addLow(pieces, output, [&](Val piece, Val earlier) {
    Val sum = addWeightedValues(piece, shared[1], earlier);
    // The pieces reuse the weights' shared memory, one after another.
    if (!geometry.keepsWeightsInRegisters())
      k.barrier();
    return sum;
  });
  carried.push_back(
      addWeightedValues(pieces[0], shared[1], weightPieces.afterLow(output)));
  return carried;
}

Val MultistageAttention::addWeightedValues(Val weights, Val sharedValues,
                                           Val output) {
  const TiledMma &mma = geometry.values;
  if (!geometry.keepsWeightsInRegisters()) {
    auto type = tile::SharedType::get(k.getContext(), tile[kRows], tile[kCols],
                                      mma.element, kCols, kVectorBytes);
    if (!weightsOffset)
      weightsOffset = k.allocateShared(type.getBytes());
    Val shared = k.shared(type, k.index(*weightsOffset));
    k.write(weights, shared);
    k.barrier();
    return multiplyShared(mma, shared, valueReader, sharedValues, output);
  }
  auto slice = [&](int64_t key) {
    return k.slice(weights, {0, key}, mma.layouts(output.shape()).lhs);
  };
  return valueReader.multiply(slice, sharedValues, output);
}

void MultistageAttention::finish(const Vals &partial) {
  auto normalise = [&](const Vals &whole) { return softmax.results(whole); };
  auto merge = [&](const Vals &a, const Vals &b) {
    return softmax.merge(a, b);
  };
  TileOrigin origin = {firstRow, k.index(0)};
  auto alone = [&] {
    emitEpilogue(k, geometry.scores, origin, normalise(partial));
    return Vals();
  };
  auto together = [&] {
    emitSplitEpilogue(
        k, split, origin, partial,
        {softmax.nothing(), merge, normalise, /*elementsInFlight=*/64});
    return Vals();
  };
  if (!variesByTile) {
    split.parts == 1 ? alone() : together();
    return;
  }
  Val isSplit = k.index(1) < split.count;
  k.when(isSplit, together);
  k.when(negate(isSplit), alone);
}

void MultistageAttention::emit() {
  sharedQueries =
      k.shared(queries.type(), k.index(k.allocateShared(queries.bytes())));
  queries.fetch(sharedQueries, firstRow, k.index(0));

  int64_t stageBytes = valuesOffset() + values.bytes();
  StageRing ring(k, k.allocateShared(stages * stageBytes), stageBytes,
                 stages - 1);
  Val start = visibility.visited.begin + split.part * tile[kCols];
  Val stride = split.count * tile[kCols];
  ring.start([&](int64_t step, Val stage) {
    startTile(start + stride * step, stage);
  });
  if (geometry.hasHalfQueries(tile)) {
    ring.wait();
    k.barrier();
    halfQueries.emplace(k, geometry.scores, operands.all[1], sharedQueries);
  }

  auto step = [&](Val firstKey, const Vals &carried) {
    Val stage = carried[0];
    ring.wait();
    k.barrier();
    startTile(firstKey + stride * ring.ahead, carried[1]);

    Vals earlier(llvm::drop_begin(carried, 2));
    auto add = [&] { return addTile(firstKey, stage, earlier); };
    Val isNeeded = visibility.isWorthVisiting(firstKey);
    Vals state = isNeeded ? k.when(isNeeded, add, earlier) : add();
    Vals next = {ring.after(stage), stage};
    next.append(state);
    return next;
  };
  Vals carried = ring.firstStages();
  carried.append(softmax.start());
  carried.push_back(
      geometry.values.zeros(k, {tile[kRows], geometry.valueSize}));
  carried = k.loop(start, visibility.visited.end, stride, carried, step);
  k.wait(0);
  Val output = WeightPieces(k.problem).finish(
      valueReader.finish(carried.pop_back_val()));
  finish(softmax.partial(output, Vals(llvm::drop_begin(carried, 2))));
}

static void emit(KernelBuilder &k) {
  KeyShare share = shareKeys(k);
  auto attend = [&] {
    MultistageAttention(k, share).emit();
    return Vals();
  };
  share.exists ? k.when(share.exists, attend) : attend();
}

namespace raddle {
extern const Algorithm kMultistageAttention = {"multistage attention",
                                               withoutTma,
                                               chooseMultistageAttention,
                                               checkMultistageAttention,
                                               emit,
                                               remarkOnLoads,
                                               listDecodingTiles,
                                               excessOfSequences};
} // namespace raddle
