#include "Loops.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

using Map = Loops::Map;

/// The first `count` loops, and then `last`.
static Map leading(int64_t count, ArrayRef<int64_t> last = {}) {
  Map map = llvm::to_vector(llvm::seq(count));
  llvm::append_range(map, last);
  return map;
}

Loops::Loops(Operation *op) {
  // Most ops have a loop for each dimension of the result.
  int64_t rank = tensorType(op->getResult(0)).getRank();
  int64_t col = rank - 1, depth = rank;
  reduces.resize(rank);
  results = {leading(rank)};
  operands.resize(op->getNumOperands());
  auto alongRows = [&](int64_t dim) {
    reduces[dim] = true;
    operands.front() = leading(rank);
  };
  auto multiply = [&](ArrayRef<Map> maps) {
    reduces.push_back(true);
    llvm::copy(maps.take_front(operands.size()), operands.begin());
  };
  TypeSwitch<Operation *>(op)
      .Case([&](MatmulOp) { multiply({leading(col, depth), {depth, col}}); })
      .Case([&](BmmOp) {
        multiply({leading(col, depth), leading(col - 1, {depth, col})});
      })
      .Case([&](Fp8RowwiseMmOp) {
        multiply(
            {leading(col, depth), {col, depth}, leading(col), {col}, {col}});
        if (BlockScales::of(op))
          std::tie(operands[2], operands[3]) =
              std::pair(leading(col, kNone), Map());
      })
      .Case([&](AddmmBsrOp) {
        operands.front() = leading(rank);
        operands.back() = {kNone, col};
      })
      .Case([&](ConvOp conv) {
        operands = {Map(rank, kNone), Map(rank, kNone)};
        operands[0][0] = 0;
        operands[1][conv.getTransposed()] = 1;
      })
      .Case([&](SdpaOp sdpa) {
        llvm::fill(operands, leading(col, kNone));
        operands[1] = leading(rank - 3, {kNone, kNone, kNone});
        operands[2] = leading(
            rank - 3, {kNone, kNone, sdpa.getLogSumExp() ? kNone : col});
        for (OpOperand &lengths : sdpa.getLengthsMutable())
          operands[lengths.getOperandNumber()] = leading(rank - 3);
      })
      .Case<SoftmaxOp, ScanOp>([&](auto typed) { alongRows(typed.getDim()); })
      .Case([&](QuantizeFp8RowwiseOp quantize) {
        alongRows(col);
        results.push_back(quantize.getBlockRows() ? leading(col, kNone)
                                                  : leading(col));
      })
      .Case([&](ReduceOp reduce) {
        operands = {leading(reduce.getInput().getType().getRank())};
        reduces.clear();
        results.front().clear();
        for (int64_t dim : operands.front()) {
          reduces.push_back(reduce.reduces(dim));
          if (!reduces.back() || reduce.getKeepdim())
            results.front().push_back(reduces.back() ? kNone : dim);
        }
      });

  // Operands broadcast from their last dimension, and along a static 1.
  for (auto [map, operand] : llvm::zip_equal(operands, op->getOperands())) {
    ArrayRef<int64_t> shape = tensorType(operand).getShape();
    map = map.empty() ? Map(shape.size(), kNone)
                      : Map(ArrayRef(map).take_back(shape.size()));
    for (auto [loop, size] : llvm::zip_equal(map, shape))
      if (size == 1 && loop != kNone && !reduces[loop])
        loop = kNone;
  }
}
