#include "BlockScaler.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace raddle;

BlockScaler::BlockScaler(KernelBuilder &k, StepTables &tables, Point shape)
    : k(k), tables(tables) {
  const KernelSpace &space = *k.problem.space;
  ExprContext &exprs = k.problem.exprs();
  Value known;
  for (Operation *root : space.roots()) {
    std::optional<BlockScales> scales = BlockScales::of(root);
    if (!scales)
      return;
    Dimension dimK("k", extentOfK(k.problem));
    Expr block = floorDiv(dimK.variable, exprs.constant(kScaleBlock));
    Expr column = floorDiv(space.col.variable, exprs.constant(scales->columns));
    Exprs ofRow = space.find(root->getResult(0))->index;
    ofRow.back() = block;
    Exprs ofColumn = space.group ? Exprs{space.group->variable, block, column}
                                 : Exprs{column, block};
    auto add = [&](TensorElement source, int64_t axis, int64_t lines) {
      return tables.add(
          {std::move(source), dimK, axis, lines, kScaleBlock, k.getF32Type()});
    };
    size_t rows = std::exchange(known, scales->lhs) == scales->lhs
                      ? numbers.back()[kRows]
                      : add({scales->lhs, ofRow}, kRows, shape[kRows]);
    numbers.push_back(
        {rows, add({scales->rhs, ofColumn}, kCols,
                   scales->columns % shape[kCols] == 0 ? 1 : shape[kCols])});
  }
}

Val BlockScaler::add(Val earlier, Val fresh, size_t number,
                     Point corner) const {
  if (numbers.empty())
    return earlier + fresh;
  Vals scales;
  for (int64_t axis : {kRows, kCols}) {
    Val line = tables.read(numbers[number][axis], fresh.layout(), corner[axis]);
    scales.push_back(k.broadcast(line, fresh.layout(), line.shape()));
  }
  return k.map<math::FmaOp>(fresh, scales[kRows] * scales[kCols], earlier);
}
