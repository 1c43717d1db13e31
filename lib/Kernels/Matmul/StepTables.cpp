#include "StepTables.h"

#include "raddle/Analysis/Contiguity.h"

using namespace mlir;
using namespace raddle;

/// A table of one line has copies of it, to fill a vector.
static int64_t widthOf(const StepTables::Table &table) {
  return std::max<int64_t>(table.lines, 8);
}

size_t StepTables::add(Table table) {
  tables.push_back(std::move(table));
  return tables.size() - 1;
}

tile::SharedType StepTables::typeOf(const Table &table) const {
  Point shape;
  shape[table.axis] = widthOf(table);
  shape[1 - table.axis] = period * entriesPerStep(table);
  return tile::SharedType::get(k.getContext(), shape[kRows], shape[kCols],
                               table.element, table.axis, kVectorBytes);
}

void StepTables::allocate() {
  if (tables.empty())
    return;
  // A thread's loads are in flight together, so each takes a register.
  constexpr int64_t kMostLoads = 16;
  int64_t perStep = 0;
  for (const Table &table : tables)
    perStep += widthOf(table) * entriesPerStep(table);
  Expr steps = ceilDiv(ceilDiv(extentOfK(k.problem), tileK),
                       countSplitK(k.problem, k.schedule));
  period = std::max<int64_t>(
      std::min(roundDownToPowerOfTwo(kMostLoads * threads / perStep),
               roundUpToPowerOfTwo(std::min(steps.range().upper, threads))),
      1);
  for (const Table &table : tables)
    offsets.push_back(
        std::exchange(bytes, bytes + roundUp(typeOf(table).getBytes(), 128)));
  first = k.allocateShared(groups * bytes);
}

Val StepTables::compute(const Table &table, Val step, const Steps &steps,
                        TileOrigin origin) {
  const KernelSpace &space = *k.problem.space;
  const Dimension &lines = table.axis == kRows ? space.row : space.col;
  bool followsLines =
      llvm::any_of(k.problem.loadsOf(table.source.tensor, table.source.index),
                   [&](const Access &load) {
                     return walksMemory(load.offset, lines.variable);
                   });
  tile::LayoutAttr layout = tile::blockedLayout(
      k.getContext(), typeOf(table).getShape(),
      followsLines ? table.axis : 1 - table.axis, 1, threads);
  Val entry = k.iota(layout, 1 - table.axis),
      perStep = k.index(entriesPerStep(table));
  step = step + entry / perStep;
  auto [source, from] = steps.locate(step, step);
  from = from + entry % perStep * table.run;
  Val line = table.axis == kRows ? origin.row : origin.col;
  if (table.lines > 1)
    line = line + k.iota(layout, table.axis);
  Val end = table.axis == kRows && space.group ? k.rowGroup.end
                                               : k.size(lines.extent);
  Val exists = source.active & (from < k.size(table.dimK.extent));
  exists = exists & (line < end);

  ElementwiseEmitter emitter(k, layout);
  emitter.restrictTo(exists);
  for (auto [variable, value] :
       {std::pair(table.dimK.variable, from), {lines.variable, line}})
    if (variable.varies())
      emitter.bind(variable, value);
  Val values = emitter.evaluate(table.source.tensor, table.source.index);
  if (!table.isSigned && values.element().isInteger(8))
    values = k.convert(values, k.getI32Type()) &
             k.constant(k.getI32IntegerAttr(255));
  values = k.convert(values, table.element);
  return k.broadcast(k.select(exists, values, values.like(0)), layout);
}

void StepTables::enter(Val step, const Steps &steps, TileOrigin origin,
                       Val group) {
  if (tables.empty())
    return;
  place = step % k.index(period);
  own = group * bytes + first;
  k.when(equal(place, k.index(0)), [&] {
    Vals computed(llvm::map_range(tables, [&](const Table &table) {
      return compute(table, step, steps, origin);
    }));
    k.barrier();
    for (auto [table, offset, values] :
         llvm::zip_equal(tables, offsets, computed))
      k.write(values, k.shared(typeOf(table), own + offset));
    k.barrier();
    return Vals();
  });
}

Val StepTables::read(size_t number, tile::LayoutAttr layout, int64_t line,
                     int64_t from, int64_t depth) const {
  const Table &table = tables[number];
  auto isOwn = [&](tile::Digit digit) {
    return table.lines > 1 && digit.movesAlong(table.axis);
  };
  auto registers = llvm::filter_to_vector(layout.getRegisters(), isOwn);
  registers.push_back(
      {std::max<int64_t>(depth / table.run, 1), 1 - table.axis, 1});
  auto lanes = llvm::map_to_vector(layout.getThreads(), [&](tile::Digit digit) {
    return isOwn(digit) ? digit : tile::same(digit.extent);
  });
  std::array<Val, 2> corner;
  corner[table.axis] = k.index(table.lines > 1 ? line : 0);
  corner[1 - table.axis] = place * entriesPerStep(table) + from / table.run;
  return k.read(k.shared(typeOf(table), own + offsets[number]), corner[kRows],
                corner[kCols],
                tile::makeLayout(k.getContext(), registers, lanes));
}
