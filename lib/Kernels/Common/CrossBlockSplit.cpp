#include "CrossBlockSplit.h"

using namespace mlir;
using namespace raddle;

Expr raddle::countParts(Expr tiles, int64_t blocks, Expr steps,
                        int64_t leastSteps) {
  ExprContext &exprs = tiles.context();
  Expr one = exprs.constant(1);
  Expr toFill = floorDiv(exprs.constant(blocks), max(tiles, one));
  return max(min(toFill, floorDiv(steps, exprs.constant(leastSteps))), one);
}

CrossBlockSplit::CrossBlockSplit(KernelBuilder &k, Expr tiles, Expr parts,
                                 Val block)
    : tiles(tiles), parts(parts), spacing(parts), count(k.size(parts)),
      tile(block / count), part(block % count) {}

std::tuple<Value, Value, int64_t> Partials::locate(const Table &table,
                                                   tile::LayoutAttr layout,
                                                   Val part, Val row, Val col,
                                                   Val mask) {
  Val offsets = (split.tile * k.size(split.spacing) + part) * rows + row;
  int64_t width = 1;
  if (table.cols > 1) {
    offsets = offsets * table.cols + col;
    Type element = cast<MemRefType>(table.buffer.getType()).getElementType();
    width =
        std::min(layout.getRun(kCols), kVectorBytes / tile::bytesOf(element));
  }
  return {offsets.value,
          mask ? k.broadcast(mask, layout, offsets.shape()).value : Value(),
          width};
}

void Partials::write(const Vals &states, Val mask) {
  for (Val state : states) {
    int64_t cols = state.shape()[kCols];
    tables.push_back(
        {k.scratch(tiles * split.spacing * (rows * cols), state.element()),
         cols});
    tile::LayoutAttr layout = state.layout();
    Val row = k.iota(layout, kRows);
    auto [offsets, exists, width] = locate(tables.back(), layout, split.part,
                                           row, k.iota(layout, kCols), mask);
    tile::StoreOp::create(k, state.value, tables.back().buffer, offsets, exists,
                          kCols, width);
  }
}

Val Partials::publish(const Vals &states, Val mask) {
  write(states, mask);
  return k.wrap(tile::ArriveOp::create(k, k.counters(tiles), split.tile.value,
                                       split.count.value,
                                       k.allocateShared(sizeof(int32_t))));
}

Vals Partials::load(tile::LayoutAttr layout, Val part, Val row, Val col,
                    Val mask, const Vals &nothing) {
  Vals states;
  for (auto [table, otherwise] : llvm::zip_equal(tables, nothing)) {
    auto [offsets, exists, width] = locate(table, layout, part, row, col, mask);
    Value loaded = tile::LoadOp::create(
        k, withElement(offsets.getType(), otherwise.element()), table.buffer,
        offsets, exists, kCols, width, /*ragged=*/false, /*repeat=*/false,
        /*coherent=*/true);
    states.push_back(k.select(mask, k.wrap(loaded), otherwise));
  }
  return states;
}
