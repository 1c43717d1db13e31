#include "RowGroups.h"

#include "Emit/ElementwiseEmitter.h"

using namespace mlir;
using namespace raddle;

Expr raddle::countRowTiles(const KernelSpace &space, int64_t height) {
  Expr tiles = ceilDiv(space.row.extent, height);
  return space.group ? min(tiles + space.group->extent, space.row.extent)
                     : tiles;
}

Expr raddle::expectRowTiles(const KernelSpace &space, int64_t height) {
  Expr tiles = ceilDiv(space.row.extent, height);
  if (!space.group)
    return tiles;
  Expr groups = space.group->extent;
  return min(max(tiles + ceilDiv(groups, 2), groups), space.row.extent);
}

/// The rows of the groups from `first` on. A group whose ends are invalid is
/// reported, and has none.
static std::pair<Val, Val> loadGroups(KernelBuilder &k, tile::LayoutAttr layout,
                                      Val first) {
  const KernelSpace &space = *k.problem.space;
  Expr one = k.problem.exprs().constant(1);
  Val group = first + k.iota(layout, kCols);
  Val groups = k.size(space.group->extent);
  // Ends are checked in 64 bits, before they become indices.
  Type i64 = k.getI64Type();
  auto endOf = [&](Val number, Val otherwise) {
    Val exists = k.compare(arith::CmpIPredicate::ult, number, groups);
    ElementwiseEmitter emitter(k, layout, {{"one", one}, first, 1},
                               {{"one", one}, first, 1});
    emitter.restrictTo(exists);
    emitter.bind(space.group->variable, number);
    Val end = emitter.evaluate(endsOf(k.problem.root()), space.group->variable);
    return k.select(exists, k.convert(end, i64), otherwise);
  };
  Val last = k.convert(
      k.size(floorDiv(space.row.extent, one * space.rowsPerEnd)), i64);
  Val begin = endOf(group + -1, last.like(0));
  Val end = endOf(group, last);
  Val isValid = (last.like(0) <= begin) & (begin <= end);
  isValid = isValid & (end <= last);
  k.report(negate(isValid), k.problem.root(),
           "has an end that is out of range or out of order");
  isValid = isValid & (group <= groups);
  auto rowOf = [&](Val given) {
    return k.convert(k.select(isValid, given, last.like(0)), k.getIndexType()) *
           space.rowsPerEnd;
  };
  return {rowOf(begin), rowOf(end)};
}

Val raddle::locateRowTile(KernelBuilder &k, int64_t height, Val number) {
  const KernelSpace &space = *k.problem.space;
  if (!space.group)
    return number * height;
  constexpr int64_t kGroupsAtOnce = 2 * kWarpSize;
  tile::LayoutAttr layout =
      tile::warpRowLayout(k.getContext(), {1, kGroupsAtOnce}, 2, kWarpSize);
  Val zero = k.index(0);
  // The state is the number of earlier tiles, and then the group, its begin and
  // end, and the first row. At most one lane adds to those four.
  auto search = [&](Val first, const Vals &state) {
    auto [begin, end] = loadGroups(k, layout, first);
    Val tiles = (end - begin + (height - 1)) / k.index(height);
    auto [running, total] = k.scanRows(tiles, addEach);
    Val within = number - state[0] - (running - tiles);
    Val isOwn = k.compare(arith::CmpIPredicate::ult, within, tiles);
    Vals own = {first + k.iota(layout, kCols), begin, end,
                begin + within * height};
    for (Val &entry : own)
      entry = k.select(isOwn, entry, zero);
    own = k.reduceRows(own, addEach);
    own.insert(own.begin(), total);
    for (Val &entry : own)
      entry = k.scalar(entry);
    return addEach(state, own);
  };
  Val groups = k.size(space.group->extent);
  Vals range = {groups + 1, k.index(kGroupsAtOnce)};
  Vals found = k.loop(zero, range[0], range[1], Vals(5, zero), search);
  Val exists = zero < found[3];
  Val isReal = exists & (found[1] < groups);
  k.bind(space.group->variable, k.select(isReal, found[1], zero));
  k.rowGroup = {found[2], found[3], exists, isReal};
  return found[4];
}
