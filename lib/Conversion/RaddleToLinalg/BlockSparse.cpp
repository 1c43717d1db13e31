#include "Lowerings.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::scalars;
using namespace raddle::to_linalg;

/// `A * dense`, with each index checked before its use. Each of the three is
/// taken as a stack of matrices.
static Value buildSparseSums(LinalgBuilder &b, AddmmBsrOp op, Sizes sizes) {
  Value sums = b.zeros(sizes, b.sumType(b.getF32Type()));
  Value values = buildOperand(b, op.getValues());
  Value dense = buildOperand(b, op.getDense());
  MixedSizes blocks = buildSizes(b, values);
  OpFoldResult zero = b.getIndexAttr(0);
  OpFoldResult one = b.getIndexAttr(1);
  auto stack = [&](Value &matrix, OpFoldResult height) {
    Value count = b.createOrFold<DivUIOp>(
        b.indexValue(buildSizes(b, matrix)[0]), b.indexValue(height));
    matrix = b.reshaped(matrix, {getAsOpFoldResult(count), height, sizes[1]});
    return count;
  };
  if (llvm::is_contained(tensorType(sums).getShape(), 0))
    return sums;
  Value entries = b.indexValue(blocks[0]);
  Value rows = stack(sums, blocks[1]);
  Value columns = stack(dense, blocks[2]);

  auto matrixOf = [&](Value tensor, Value number, OpFoldResult height,
                      OpFoldResult width) {
    Values unused;
    return tensor::ExtractSliceOp::create(
        b,
        typeOfSizes({height, width}, tensorType(tensor).getElementType(),
                    unused),
        tensor, MixedSizes{number, zero, zero}, MixedSizes{one, height, width},
        MixedSizes(3, one));
  };
  auto addBlock = [&](Value row, Value entry, Value sums) -> Value {
    Value column = b.readIndex(op.getCol(), entry);
    b.check(b, CmpIOp::create(b, CmpIPredicate::ult, column, columns),
            "'raddle.addmm_bsr' op has an index out of range: col[{0}] is {1}, "
            "but there are {2} block columns",
            {entry, column, columns});
    Value block = matrixOf(values, entry, blocks[1], blocks[2]);
    Value facing = matrixOf(dense, column, blocks[2], sizes[1]);
    auto band = matrixOf(sums, row, blocks[1], sizes[1]);
    return tensor::InsertSliceOp::create(
        b, buildProducts(b, block, facing, band, op), sums,
        band.getMixedOffsets(), band.getMixedSizes(), band.getMixedStrides());
  };
  auto addRow = [&](Value row, const Values &sums) {
    Value begin = b.readIndex(op.getCrow(), row);
    Value end =
        b.readIndex(op.getCrow(), b.createOrFold<AddIOp>(row, b.index(1)));
    Value ordered = CmpIOp::create(b, CmpIPredicate::ule, begin, end);
    Value inside = CmpIOp::create(b, CmpIPredicate::ule, end, entries);
    b.check(b, AndIOp::create(b, ordered, inside),
            "'raddle.addmm_bsr' op has an index out of range: crow gives block "
            "row {0} the entries from {1} up to {2}, but there are {3}",
            {row, begin, end, entries});
    return b.loop(begin, end, sums, [&](Value entry, const Values &partial) {
      return Values{addBlock(row, entry, partial[0])};
    });
  };
  return b.reshaped(b.loop(b.index(0), rows, {sums}, addRow)[0], sizes);
}

template <>
Value to_linalg::lower(LinalgBuilder &b, AddmmBsrOp op, Sizes sizes) {
  Type wide = b.sumType(b.getF32Type());
  // A factor of 0 drops its term, and any NaN in it.
  SmallVector<Access> terms;
  Values factors;
  auto addTerm = [&](const APFloat &factor, const Access &term) {
    if (factor.isZero())
      return;
    terms.push_back(term);
    factors.push_back(buildFloat(b, factor.convertToDouble(), wide));
  };
  addTerm(op.getAlpha(), b.leading(buildSparseSums(b, op, sizes)));
  addTerm(op.getBeta(), b.broadcast(op.getInput(), sizes.size()));

  Type element = op.getType().getElementType();
  return b.map(sizes, element, terms, [&](ValueRange elements) {
    Value y = buildFloat(b, terms.empty() ? 0.0 : -0.0, wide);
    for (auto [factor, x] : llvm::zip_equal(factors, elements))
      y = b.createOrFold<AddFOp>(b.createOrFold<MulFOp>(b.widen(x), factor), y);
    return convert(b, y, element);
  });
}
