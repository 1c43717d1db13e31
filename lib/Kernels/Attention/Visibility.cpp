#include "Visibility.h"

#include "OnlineSoftmax.h"

using namespace mlir;
using namespace raddle;

static Expr rowsOf(Problem &problem, Value tensor) {
  return problem.sizes.sizesOf(tensor).end()[-2];
}

Expr raddle::mostVisitedKeys(Problem &problem) {
  auto sdpa = cast<SdpaOp>(problem.root());
  Expr queries = rowsOf(problem, sdpa.getQuery());
  Expr keys = rowsOf(problem, sdpa.getKey());
  if (sdpa.getCausal() && !sdpa.getFromEnd())
    keys = min(keys, queries + std::max<int64_t>(sdpa.getOffsetValue(), 0));
  if (sdpa.getWindow())
    keys = min(keys, queries + sdpa.getWindowAttr().getInt());
  return keys;
}

//===----------------------------------------------------------------------===//
// The tiles to visit
//===----------------------------------------------------------------------===//

/// The numbers below `count`, spread over the lanes of each warp.
static Val alongLanes(TileBuilder &b, int64_t count) {
  return b.iota(
      tile::blockedLayout(b.getContext(), {1, count}, kCols, 1, kWarpSize),
      kCols);
}

static Exprs scoreIndex(Problem &problem, Expr key) {
  Exprs index = problem.space->find(problem.root()->getResult(0))->index;
  index.back() = key;
  return index;
}

static IndexMask analyseMask(KernelBuilder &k, const Exprs &index, Expr key,
                             int64_t rows, Val firstRow) {
  Value mask = cast<SdpaOp>(k.problem.root()).getMask();
  if (!mask || !tensorType(mask).getElementType().isInteger(1))
    return {k, {}, key, {}};
  Val lastRow = k.rowGroup.end ? max(k.rowGroup.end + -1, firstRow)
                               : k.size(k.problem.space->row.extent - 1);
  return {k,
          {mask, broadcastIndex(mask, index)},
          key,
          min(firstRow + alongLanes(k, rows), lastRow)};
}

Visibility::Visibility(KernelBuilder &k, const StreamedOperands &operands,
                       Point tile, Val firstRow)
    : k(k), sdpa(cast<SdpaOp>(k.problem.root())), keys(keysOf(operands)),
      tile(tile), index(scoreIndex(k.problem, keys.variable)),
      mask(analyseMask(k, index, keys.variable, tile[kRows], firstRow)) {
  length = loadLength();
  findBand(firstRow, tile[kRows]);
  if (!mask.indexed.empty())
    narrowToMask();
  clampClear();
}

Visibility Visibility::ofRows(Val firstRow, int64_t rows) const {
  Visibility part = *this;
  // An index mask was evaluated for all rows together, so its range stays.
  if (mask.indexed.empty())
    part.findBand(firstRow, rows);
  Val exists =
      firstRow <
      (k.rowGroup.end ? k.rowGroup.end : k.size(k.problem.space->row.extent));
  Val end = max(part.visited.end, visited.begin);
  part.visited = {visited.begin, k.select(exists, end, visited.begin)};
  part.clampClear();
  return part;
}

void Visibility::clampClear() {
  clear.begin = min(max(clear.begin, visited.begin), visited.end);
  clear.end = max(min(clear.end, visited.end), clear.begin);
}

IndexMask::Element raddle::lengthOf(Problem &problem) {
  const KernelSpace &space = *problem.space;
  auto sdpa = cast<SdpaOp>(problem.root());
  Exprs sequence(ArrayRef(space.find(sdpa)->index).drop_back(3));
  if (space.group)
    sequence = {space.group->variable};
  return {sdpa.getLengths(), broadcastIndex(sdpa.getLengths(), sequence)};
}

std::optional<IndexMask::Element> raddle::guessLength(Problem &problem,
                                                      Expr key) {
  auto sdpa = cast<SdpaOp>(problem.root());
  std::optional<IndexMask::Element> length;
  if (sdpa.getLengths())
    length = lengthOf(problem);
  else if (Value mask = sdpa.getMask();
           mask && !sdpa.getEnds() && sdpa.getType().getRank() > 3)
    length = IndexMask::findLimit(
        problem, {mask, broadcastIndex(mask, scoreIndex(problem, key))}, key);
  const KernelSpace &space = *problem.space;
  Expr sequence = (space.group ? *space.group : space.batch).variable;
  bool differs = length && sequence.varies() &&
                 llvm::any_of(problem.loadsOf(length->tensor, length->index),
                              [&](const Access &load) {
                                return load.offset.dependsOn(sequence);
                              });
  return differs ? length : std::nullopt;
}

Val Visibility::loadLength() const {
  Val all = k.size(keys.extent);
  Value lengths = sdpa.getLengths();
  Val isReal = k.rowGroup.isReal;
  if (!lengths)
    return k.select(isReal, all, k.index(0));
  ElementwiseEmitter point(k);
  point.restrictTo(isReal);
  // The length is checked in 64 bits, before it becomes an index.
  auto [tensor, at] = lengthOf(k.problem);
  Val given = k.convert(point.evaluate(tensor, at), k.getI64Type());
  given = k.select(isReal, given, given.like(0));
  Val clamped = min(max(given, given.like(0)), k.convert(all, k.getI64Type()));
  k.report(negate(equal(given, clamped)), sdpa,
           "has a length that is out of range");
  return k.convert(clamped, k.getIndexType());
}

Val Visibility::queryAt(Val row) const {
  return row / k.index(k.problem.space->rowsPerEnd);
}

std::pair<Val, Val> Visibility::bandOf(Val query) const {
  if (!sdpa.getCausal())
    return {{}, length};
  Val end = query + (sdpa.getOffsetValue() + 1);
  if (sdpa.getFromEnd())
    end = end + (length - (sdpa.getEnds()
                               ? queryAt(k.rowGroup.end)
                               : k.size(rowsOf(k.problem, sdpa.getQuery()))));
  else if (sdpa.getEnds())
    end = end - queryAt(k.rowGroup.begin);
  return {sdpa.getWindow() ? end + -sdpa.getWindowAttr().getInt() : Val(),
          min(end, length)};
}

Val Visibility::roundDown(Val key) const {
  Val zero = k.index(0);
  return key ? max(key, zero) / k.index(tile[kCols]) * tile[kCols] : zero;
}

Val Visibility::roundUp(Val key) const {
  return roundDown(key ? key + (tile[kCols] - 1) : key);
}

void Visibility::findBand(Val firstRow, int64_t rows) {
  Val zero = k.index(0);
  Expr queries = rowsOf(k.problem, sdpa.getQuery());
  Val firstQuery = zero;
  Val lastQuery = k.size(queries - 1);
  if (sdpa.getEnds()) {
    firstQuery = queryAt(firstRow);
    lastQuery = queryAt(max(min(firstRow + rows, k.rowGroup.end) + -1, zero));
  } else if (queries == k.problem.space->row.extent) {
    // Otherwise GQA packs several heads into the rows, which hold every query.
    firstQuery = firstRow;
    lastQuery = min(firstRow + (rows - 1), lastQuery);
  }
  auto [firstFrom, firstTo] = bandOf(firstQuery);
  auto [lastFrom, lastTo] = bandOf(lastQuery);
  visited.end = roundUp(lastTo);
  visited.begin = min(roundDown(firstFrom), visited.end);
  clear = {roundUp(lastFrom), roundDown(firstTo)};
}

IndexMask::Extremes Visibility::judge(Val firstKey, int64_t count,
                                      bool readsLabels) const {
  Val last = k.size(keys.extent - 1);
  if (readsLabels && !mask.labels.empty())
    last = min(last, visited.end + -1);
  return mask.judge(firstKey, min(firstKey + (count - 1), last), readsLabels);
}

/// Each lane evaluates the mask for one tile at a time, or for as many keys as
/// it reads labels of.
void Visibility::narrowToMask() {
  int64_t width = mask.labels.empty() ? tile[kCols] : IndexMask::kLabelsAtOnce;
  // The state is the hull of the tiles that may show a key, the hull of those
  // that show all, and how many keys those have.
  auto join = [](const Vals &a, const Vals &b) -> Vals {
    return {min(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), max(a[3], b[3]),
            a[4] + b[4]};
  };
  Val lane = alongLanes(k, kWarpSize);
  Vals nothing = {visited.end, visited.begin, visited.end, visited.begin,
                  k.index(0)};
  for (Val &entry : nothing)
    entry = k.broadcast(entry, lane.layout());
  auto addTiles = [&](Val start, const Vals &state) {
    Val begin = start + lane * width;
    Val end = begin + width;
    auto [showsAll, mayShow] = judge(begin, width, /*readsLabels=*/true);
    Val exists = begin < visited.end;
    Vals own = {begin, end, begin, end, k.index(width)};
    for (size_t entry : llvm::seq(own.size()))
      own[entry] = k.select(exists & (entry < 2 ? mayShow : showsAll),
                            own[entry], nothing[entry]);
    return join(state, own);
  };
  Val stride = k.index(kWarpSize * width);
  Vals all = k.reduceRows(
      k.loop(visited.begin, visited.end, stride, nothing, addTiles), join);
  for (Val &entry : all)
    entry = k.scalar(entry);
  Val isUnbroken = equal(all[3] - all[2], all[4]);
  if (width != tile[kCols])
    all = {roundDown(all[0]), roundUp(all[1]), roundUp(all[2]),
           roundDown(all[3])};
  visited = {all[0], max(all[0], all[1])};
  clear = {max(clear.begin, all[2]),
           min(clear.end, k.select(isUnbroken, all[3], all[2]))};
}

bool Visibility::hasBand() const {
  return sdpa.getCausal() || sdpa.getLengths() ||
         mod(keys.extent, tile[kCols]) != 0;
}

Val Visibility::isWorthVisiting(Val firstKey) const {
  return mask.hasGaps ? judge(firstKey, tile[kCols], /*readsLabels=*/false).most
                      : Val();
}

//===----------------------------------------------------------------------===//
// The scores of a tile
//===----------------------------------------------------------------------===//

ElementwiseEmitter Visibility::emitterOf(Val scores, Val row,
                                         Val firstKey) const {
  return {k,
          scores.layout(),
          {k.problem.space->row, row, tile[kRows]},
          {keys, firstKey, tile[kCols]},
          Problem::Assume::Alignment};
}

Val Visibility::elementOf(ElementwiseEmitter &emitter, Value tensor) const {
  return emitter.evaluate(tensor, broadcastIndex(tensor, index));
}

static Val allOf(ElementwiseEmitter &emitter,
                 ArrayRef<IndexMask::Element> terms) {
  Val all;
  for (const IndexMask::Element &term : terms)
    all = all & emitter.evaluate(term.tensor, term.index);
  return all;
}

static Val applyScore(SdpaOp sdpa, const Vals &arguments) {
  TileBuilder &b = *arguments.front().b;
  auto values = llvm::map_to_vector(arguments, [](Val x) { return x.value; });
  Value result = sdpa.applyScore(values, [&](Operation *op, ValueRange inputs) {
    Vals operands(llvm::map_range(inputs, [&](Value x) { return b.wrap(x); }));
    return b.apply(op, operands).value;
  });
  return b.broadcast(b.wrap(result), arguments.front().layout());
}

Val Visibility::adjust(Val scores, Val row, Val firstKey) const {
  ElementwiseEmitter emitter = emitterOf(scores, row, firstKey);
  if (!hasPlainScores(sdpa)) {
    Vals arguments = {scores * scaleOf(k, /*unit=*/1)};
    for (Value input : sdpa.getScoreInputs())
      arguments.push_back(elementOf(emitter, input));
    scores = applyScore(sdpa, arguments);
    Value bias = sdpa.getMask();
    if (bias && tensorType(bias).getElementType().isFloat())
      scores = scores + additive(elementOf(emitter, bias));
  }
  Val isSeen = allOf(emitter, mask.opaque);
  scores = k.select(isSeen, scores, k.f32(-kInfinity));
  if (!hasBand() && mask.indexed.empty())
    return scores;
  Val isBefore = firstKey < clear.begin;
  Val isEdge = isBefore | (clear.end <= firstKey);
  return k.when(isEdge, [&]() -> Vals { return {hide(scores, row, firstKey)}; },
                {scores})[0];
}

/// Sets -inf for each key that is hidden by its index.
Val Visibility::hide(Val scores, Val row, Val firstKey) const {
  ElementwiseEmitter emitter = emitterOf(scores, row, firstKey);
  Val isSeen = allOf(emitter, mask.indexed);
  // Against a row's own bounds, each column is a constant.
  Val col = k.iota(emitter.layout, kCols);
  auto [from, to] = bandOf(emitter.emit(index.end()[-2]));
  if (from)
    isSeen = isSeen & (from - firstKey <= col);
  if (hasBand())
    isSeen = isSeen & (col < to - firstKey);
  return k.select(isSeen, scores, k.f32(-kInfinity));
}
