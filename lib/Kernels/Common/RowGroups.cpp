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

std::pair<Val, Val> raddle::loadRowGroups(KernelBuilder &k, Val group) {
  const KernelSpace &space = *k.problem.space;
  Expr one = k.problem.exprs().constant(1);
  Val groups = k.size(space.group->extent);
  // Ends are checked in 64 bits, before they become indices.
  Type i64 = k.getI64Type();
  auto endOf = [&](Val number, Val otherwise) {
    Val exists = k.compare(arith::CmpIPredicate::ult, number, groups);
    ElementwiseEmitter emitter(k, group.layout());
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

void raddle::enterRowGroup(KernelBuilder &k, Val group, Val begin, Val end) {
  const Dimension &groups = *k.problem.space->group;
  Val zero = k.index(0), exists = zero < end;
  Val isReal = exists & (group < k.size(groups.extent));
  k.bind(groups.variable, k.select(isReal, group, zero));
  k.rowGroup = {begin, end, exists, isReal};
}

Vals raddle::forAllGroups(KernelBuilder &k, Val count, const Vals &initial,
                          function_ref<Vals(Val, const Vals &)> step) {
  constexpr int64_t kGroupsAtOnce = 2 * kWarpSize;
  tile::LayoutAttr layout =
      tile::warpRowLayout(k.getContext(), {1, kGroupsAtOnce}, 2, kWarpSize);
  Vals range = {k.index(0), k.index(kGroupsAtOnce)};
  return k.loop(range[0], count, range[1], initial,
                [&](Val first, const Vals &state) {
                  return step(first + k.iota(layout, kCols), state);
                });
}

GroupEntry raddle::findGroup(KernelBuilder &k, Val count, Val number,
                             size_t kinds, size_t facts,
                             function_ref<GroupEntry(Val)> describe) {
  Val zero = k.index(0);
  // The state is the counts so far, and then the entry, to which at most one
  // lane adds.
  auto search = [&](Val groups, const Vals &state) {
    GroupEntry entry = describe(groups);
    Vals totals, own;
    for (auto [each, earlier] : llvm::zip_first(entry.counts, state)) {
      auto [running, total] = k.scanRows(each, addEach);
      own.push_back(earlier + (running - each));
      totals.push_back(total);
    }
    Val isOwn =
        k.compare(arith::CmpIPredicate::ult, number - own[0], entry.counts[0]);
    own.append(entry.facts);
    for (Val &value : own)
      value = k.select(isOwn, value, zero);
    totals.append(k.reduceRows(own, addEach));
    for (Val &value : totals)
      value = k.scalar(value);
    return addEach(state, totals);
  };
  Vals found = forAllGroups(k, count, Vals(2 * kinds + facts, zero), search);
  return {Vals(ArrayRef(found).slice(kinds, kinds)),
          Vals(ArrayRef(found).take_back(facts))};
}

Val raddle::locateRowTile(KernelBuilder &k, int64_t height, Val number) {
  const KernelSpace &space = *k.problem.space;
  if (!space.group)
    return number * height;
  auto [before, facts] =
      findGroup(k, k.size(space.group->extent) + 1, number, /*kinds=*/1,
                /*facts=*/3, [&](Val groups) -> GroupEntry {
                  auto [begin, end] = loadRowGroups(k, groups);
                  return {{(end - begin + (height - 1)) / k.index(height)},
                          {groups, begin, end}};
                });
  enterRowGroup(k, facts[0], facts[1], facts[2]);
  return k.select(k.rowGroup.exists, facts[1] + (number - before[0]) * height,
                  k.index(0));
}
