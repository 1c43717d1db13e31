// Flash attention. A block takes a tile of queries, which its warps divide, and
// passes over the keys with an online softmax; the scores stay in registers.

#include "Epilogue.h"
#include "Schedules.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace raddle;

static constexpr double kInfinity = std::numeric_limits<double>::infinity();
static constexpr int64_t kStages = 2;
static constexpr int64_t kMaxHeadSize = 256;

namespace {

/// What follows from an op and the warps, whatever the tile.
struct Geometry {
  Geometry(SdpaOp sdpa, SizeAnalysis &sizes, int64_t warps)
      : bytes(elementBytes(sdpa.getQuery())) {
    Type element = sdpa.getQuery().getType().getElementType();
    scores = {element, !element.isF32() || sdpa.getTf32(), {warps, 1}};
    // Probabilities in fp8 would lose too much, so the values are widened.
    values = scores;
    if (isFp8(element))
      values.element = Float16Type::get(sdpa.getContext());
    auto padded = [&](Value tensor, int64_t multiple) {
      int64_t bound = sizes.sizesOf(tensor).back().range().upper;
      return roundUp(std::clamp<int64_t>(bound, 1, kMaxHeadSize + 1),
                     std::max<int64_t>(multiple, 16));
    };
    keySize = padded(sdpa.getKey(), scores.depth());
    valueSize = padded(sdpa.getValue(), scores.granule()[kCols]);
  }

  /// Only a half-precision accumulator has the layout of a left operand.
  bool keepsWeightsInRegisters() const { return !values.element.isF32(); }
  Point leastTile() const {
    return {scores.granule()[kRows],
            std::max<int64_t>(scores.granule()[kCols], 16)};
  }
  int64_t sharedBytes(Point tile) const {
    auto [queries, keys] = tile;
    return bytes * (queries * keySize + kStages * keys * (keySize + valueSize) +
                    (keepsWeightsInRegisters() ? 0 : queries * keys));
  }

  int64_t bytes;
  Multiplier scores, values;
  int64_t keySize, valueSize;
};

class Attention {
public:
  explicit Attention(KernelBuilder &k)
      : k(k), sdpa(cast<SdpaOp>(k.problem.root())), space(*k.problem.space),
        geometry(sdpa, k.problem.sizes, k.schedule.getWarps().front()),
        tile{k.schedule.getTile()[0], k.schedule.getTile()[1]},
        operands(k.problem),
        queries(k, operands.all[0], {tile[kRows], geometry.keySize}),
        keys(k, operands.all[1], {geometry.keySize, tile[kCols]}),
        values(k, operands.all[2], {tile[kCols], geometry.valueSize}),
        split(k, space.batch.extent * queryTiles(), countKeyParts()) {}

  void emit();

private:
  Expr queryTiles() const { return ceilDiv(space.row.extent, tile[kRows]); }
  Expr countKeyParts();
  void assignTile();
  Val exponential(Val x, Val rowMax);
  Val scale();
  Val maskScores(Val scores, Val firstKey);
  Vals softmaxStep(Val scores, Val &rowMax, Val &rowSums);
  Val addWeightedValues(Val weights, Val sharedValues, Val output);
  void finish(Val output, Val rowMax, Val rowSum);

  KernelBuilder &k;
  SdpaOp sdpa;
  const KernelSpace &space;
  Geometry geometry;
  Point tile;
  Operands operands;
  OperandLoader queries, keys, values;
  Split split;
  Val firstQuery;
};

} // namespace

/// A column, in the layout of another tile whose rows lie alike.
static Val inRowsOf(Val other, Val column) {
  return column.b->broadcast(column, tile::layoutOf(other.value.getType()),
                             column.shape());
}

/// A few queries cannot fill the chip, so blocks share their keys.
Expr Attention::countKeyParts() {
  const Chip &chip = k.problem.chip;
  if (!hasFewRows(k.problem) || sdpa.getCausal())
    return k.problem.exprs().constant(1);
  int64_t resident = std::clamp<int64_t>(
      chip.sharedBytesPerMultiprocessor / geometry.sharedBytes(tile), 1, 2);
  Expr parts = countParts(
      space.batch.extent * queryTiles(), resident * chip.multiprocessors,
      ceilDiv(operands.keys.extent, tile[kCols]), /*leastSteps=*/2);
  // Past this many, the last block would read more partial results than keys.
  constexpr int64_t kTypicalCache = 8192;
  double cacheBytes =
      static_cast<double>(estimate(operands.keys.extent, kTypicalCache)) *
      static_cast<double>(keys.bytes() + values.bytes()) /
      static_cast<double>(tile[kCols]);
  auto partialBytes =
      static_cast<double>(std::min(estimate(space.row.extent), tile[kRows]) *
                          geometry.valueSize * sizeof(float));
  auto most =
      static_cast<int64_t>(std::ceil(std::sqrt(cacheBytes / partialBytes)));
  return min(parts, k.problem.exprs().constant(most));
}

void Attention::assignTile() {
  Val tiles = k.size(queryTiles());
  k.bind(space.batch.variable, split.tile / tiles);
  // Under a causal mask the last queries take longest, so they go first.
  Val fromLast = split.tile % tiles;
  firstQuery = (tiles + -1 - fromLast) * tile[kRows];
}

/// Scores are kept in units of log 2, so that an exponential is one
/// instruction. With a mask they are not, since its lowest finite value would
/// overflow.
Val Attention::scale() {
  double unit = sdpa.getMask() ? 1 : std::numbers::log2e;
  if (sdpa.getScale())
    return k.f32(unit * sdpa.getScaleAttr().getValueAsDouble());
  Expr headSize = max(operands.depth.extent, k.problem.exprs().constant(1));
  if (std::optional<int64_t> constant = headSize.asConstant())
    return k.f32(unit / std::sqrt(*constant));
  Val root = k.map<math::RsqrtOp>(k.convert(k.size(headSize), k.getF32Type()));
  return root * k.f32(unit);
}

Val Attention::maskScores(Val scores, Val firstKey) {
  tile::LayoutAttr layout = geometry.scores.layouts(tile).accumulator;
  if (Value mask = sdpa.getMask()) {
    Frame frame(k, layout, {space.row, firstQuery, tile[kRows]},
                {operands.keys, firstKey, tile[kCols]},
                Problem::Assume::Alignment);
    Exprs index = space.find(sdpa)->index;
    index.back() = operands.keys.variable;
    scores =
        scores + additive(frame.evaluate(mask, broadcastIndex(mask, index)));
  }
  bool isRagged = mod(operands.keys.extent, tile[kCols]) != 0;
  if (!isRagged && !sdpa.getCausal())
    return scores;

  // Query `row` sees the keys below `visible(row)`. Most tiles lie wholly
  // there.
  auto visible = [&](Val row) {
    Val all = k.size(operands.keys.extent);
    return sdpa.getCausal() ? k.map<arith::MinSIOp>(row + 1, all) : all;
  };
  Val seenByAll = visible(firstQuery);
  auto hide = [&]() -> Vals {
    Val limit = visible(firstQuery + k.iota(layout, kRows)) - firstKey;
    Val isSeen = k.iota(layout, kCols) < limit;
    return {k.select(isSeen, scores, k.f32(-kInfinity))};
  };
  return k.when(seenByAll < firstKey + tile[kCols], hide, {scores})[0];
}

/// e to the power of `x - rowMax`, in the scores' units.
Val Attention::exponential(Val x, Val rowMax) {
  // A row that has seen no key yet gets weights of 0, not NaN.
  Val isEmpty = equal(rowMax, k.f32(-kInfinity));
  x = x - k.select(isEmpty, k.f32(0), rowMax);
  return k.map<math::Exp2Op>(sdpa.getMask() ? x * k.f32(std::numbers::log2e)
                                            : x);
}

/// Updates each row's maximum and partial sums. Gives the weights of this tile
/// and the factor that brings the earlier ones to the new maximum.
Vals Attention::softmaxStep(Val scores, Val &rowMax, Val &rowSums) {
  // A NaN need not win the maximum: it spreads through its own weight.
  auto larger = [&](const Vals &a, const Vals &b) -> Vals {
    return {k.map<arith::MaxNumFOp>(a[0], b[0])};
  };
  Val earlier = rowMax;
  rowMax = larger({earlier}, k.reduceRows({scores}, larger))[0];
  Val factor = exponential(earlier, rowMax);
  Val weights = exponential(scores, rowMax);

  // Each thread sums its own columns; the lanes meet once, after the last tile.
  tile::LayoutAttr strip = tile::layoutOf(rowSums.value.getType());
  rowSums = rowSums * inRowsOf(rowSums, factor);
  for (int64_t col = 0; col < tile[kCols]; col += rowSums.shape()[kCols])
    rowSums = rowSums + k.slice(weights, {0, col}, strip);
  return {weights, factor};
}

Val Attention::addWeightedValues(Val weights, Val sharedValues, Val output) {
  const Multiplier &multiplier = geometry.values;
  if (!geometry.keepsWeightsInRegisters()) {
    auto type = tile::SharedType::get(k.getContext(), tile[kRows], tile[kCols],
                                      k.getF32Type(), kCols, kVectorBytes);
    Val shared = k.shared(type, k.index(k.allocateShared(type.getBytes())));
    k.write(weights, shared);
    k.barrier();
    return multiplier.multiplyShared(shared, sharedValues, output);
  }
  weights = k.convert(weights, multiplier.element);
  for (int64_t key = 0; key < tile[kCols]; key += multiplier.depth()) {
    Val lhs =
        k.slice(weights, {0, key}, multiplier.layouts(output.shape()).lhs);
    Val rhs = multiplier.readRhs(sharedValues, output.shape(), k.index(key));
    output = multiplier.multiply(lhs, rhs, output);
  }
  return output;
}

/// Divides the weighted sums of values by the sums of the weights, and stores
/// them.
void Attention::finish(Val output, Val rowMax, Val rowSum) {
  auto normalise = [&](const Vals &state) -> Vals {
    Val total = state[2];
    Val inverse = total.like(1) / total;
    Val sawNoKey = equal(total, total.like(0));
    return {state[0] * k.select(sawNoKey, total, inverse)};
  };
  auto combine = [&](const Vals &a, const Vals &b) -> Vals {
    Val top = k.map<arith::MaxNumFOp>(a[1], b[1]);
    Vals factors = {exponential(a[1], top), exponential(b[1], top)};
    auto mix = [&](size_t entry) {
      return k.map<math::FmaOp>(a[entry], factors[0], b[entry] * factors[1]);
    };
    return {mix(0), top, mix(2)};
  };
  Vals state = {output, inRowsOf(output, rowMax), inRowsOf(output, rowSum)};
  TileOrigin origin = {firstQuery, k.index(0)};
  if (split.parts == 1)
    return emitEpilogue(k, geometry.scores, origin, normalise(state));
  emitSplitEpilogue(
      k, split, origin, state,
      {{k.f32(0), k.f32(-kInfinity), k.f32(0)}, combine, normalise});
}

void Attention::emit() {
  assignTile();
  Val zero = k.index(0);
  Val keyCount = k.size(operands.keys.extent);
  if (sdpa.getCausal())
    keyCount = k.map<arith::MinSIOp>(keyCount, firstQuery + tile[kRows]);

  Val sharedQueries =
      k.shared(queries.type(), k.index(k.allocateShared(queries.bytes())));
  int64_t stageBytes = keys.bytes() + values.bytes();
  int64_t ring = k.allocateShared(kStages * stageBytes);
  auto tilesAt = [&](Val stage) -> Vals {
    return {k.shared(keys.type(), stage),
            k.shared(values.type(), stage + keys.bytes())};
  };
  auto startTile = [&](Val firstKey, Val stage) {
    k.when(firstKey < keyCount, [&] {
      Vals shared = tilesAt(stage);
      keys.fetch(shared[0], zero, firstKey);
      values.fetch(shared[1], firstKey, zero);
      return Vals();
    });
    k.commit();
  };
  queries.fetch(sharedQueries, firstQuery, zero);
  Val start = split.part * tile[kCols];
  Val stride = split.count * tile[kCols];
  startTile(start, k.index(ring));

  const Multiplier &multiplier = geometry.scores;
  Point perRow = {tile[kRows], 1};
  Val scoreScale = scale();
  auto step = [&](Val firstKey, Vals state) -> Vals {
    auto [stage, rowMax, rowSums, output] =
        std::tuple(state[0], state[1], state[2], state[3]);
    k.wait(0);
    k.barrier();
    Val otherStage = k.index(2 * ring + stageBytes) - stage;
    startTile(firstKey + stride, otherStage);

    Vals shared = tilesAt(stage);
    Val scores = multiplier.multiplyShared(sharedQueries, shared[0],
                                           multiplier.zeros(k, tile));
    scores = maskScores(scores * scoreScale, firstKey);
    Vals softmax = softmaxStep(scores, rowMax, rowSums);
    output = output * inRowsOf(output, softmax[1]);
    return {otherStage, rowMax, rowSums,
            addWeightedValues(softmax[0], shared[1], output)};
  };
  Vals state = {k.index(ring),
                k.broadcast(k.f32(-kInfinity),
                            multiplier.layouts(tile).accumulator, perRow),
                multiplier.zeros(k, {tile[kRows], multiplier.granule()[kCols]}),
                multiplier.zeros(k, {tile[kRows], geometry.valueSize})};
  state = k.loop(start, keyCount, stride, state, step);
  k.wait(0);
  finish(state[3], state[1], k.reduceRows({state[2]}, addEach)[0]);
}

//===----------------------------------------------------------------------===//
// Choosing the tile
//===----------------------------------------------------------------------===//

std::string raddle::whyNotFused(SdpaOp sdpa, SizeAnalysis &sizes,
                                const Chip &chip) {
  Geometry geometry(sdpa, sizes, /*warps=*/2);
  if (std::max(geometry.keySize, geometry.valueSize) > kMaxHeadSize)
    return llvm::formatv("its head sizes are not known to be at most {0}",
                         kMaxHeadSize);
  if (geometry.sharedBytes(geometry.leastTile()) > chip.sharedBytesPerBlock)
    return llvm::formatv("its heads do not fit the shared memory of {0}",
                         chip.name);
  return "";
}

static ScheduleAttr chooseAttention(Problem &problem) {
  auto sdpa = cast<SdpaOp>(problem.root());
  const KernelSpace &space = *problem.space;
  int64_t warps = 4;
  Geometry geometry(sdpa, problem.sizes, warps);
  bool isFast = problem.isTuned() && !findSlowOperand(problem).first;
  bool isHalf = geometry.keepsWeightsInRegisters();
  int64_t headSize = std::max(geometry.keySize, geometry.valueSize);

  Point tile = {geometry.scores.usesTensorCores ? 64 : 32, 32};
  if (isFast && isHalf && headSize <= 128) {
    tile[kCols] = 64;
    // Twice the queries halve the traffic of keys, if the chip is still full.
    int64_t queries = estimate(space.row.extent);
    if (queries > 64 &&
        static_cast<double>(estimate(space.batch.extent, 8)) * queries >=
            128.0 * problem.chip.multiprocessors) {
      tile[kRows] = 128;
      // Two rows of fragments to a warp halve its reads, if the registers
      // allow.
      warps = headSize <= 64 && !sdpa.getMask() ? 4 : 8;
    }
  }
  if (!isFast && headSize > 64)
    tile[kCols] = geometry.leastTile()[kCols];

  while (geometry.sharedBytes(tile) > problem.chip.sharedBytesPerBlock)
    tile[tile[kCols] > geometry.leastTile()[kCols] ? kCols : kRows] /= 2;
  warps = std::min(warps, tile[kRows] * 4 / geometry.leastTile()[kRows]);
  return ScheduleAttr::get(sdpa.getContext(), tile, warps, kStages);
}

static std::string checkAttention(Problem &problem, ScheduleAttr schedule) {
  ArrayRef<int64_t> tile = schedule.getTile();
  if (tile.size() != 2 || schedule.getWarps().size() != 1 ||
      schedule.getStages() != kStages)
    return "it takes two tile sizes, one number of warps and 2 stages";
  int64_t warps = schedule.getWarps().front();
  Geometry geometry(cast<SdpaOp>(problem.root()), problem.sizes, warps);
  auto [queries, keys] = geometry.leastTile();
  if (tile[0] % queries != 0 || tile[1] % keys != 0)
    return llvm::formatv("its tile must be a multiple of [{0}, {1}]", queries,
                         keys);
  int64_t widest = std::max(geometry.keySize, geometry.valueSize);
  if (tile[0] * (tile[1] + geometry.valueSize) > 224 * warps * kWarpSize ||
      std::max(tile[0], tile[1]) * widest > 512 * warps * kWarpSize)
    return "a thread would hold more than 224 accumulators, or load more than "
           "512 "
           "elements of a tile";
  return "";
}

const FamilySchedule raddle::kAttention = {
    chooseAttention, checkAttention,
    [](KernelBuilder &k) { Attention(k).emit(); }};
