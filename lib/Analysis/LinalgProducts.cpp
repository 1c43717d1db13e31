#include "raddle/Analysis/LinalgProducts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace raddle;

using linalg::LinalgOp;

Operation *raddle::findCombiner(LinalgOp op, OpOperand &init) {
  if (op.getNumReductionLoops() == 0)
    return nullptr;
  Value accumulator = op.getMatchingBlockArgument(&init);
  Value next = op.getMatchingYieldValue(&init)->get();
  Operation *combiner = next.getDefiningOp();
  bool combines = combiner && combiner->getNumOperands() == 2 &&
                  next.hasOneUse() && accumulator.hasOneUse() &&
                  *accumulator.user_begin() == combiner;
  return combines ? combiner : nullptr;
}

static Value stripCasts(LinalgOp op, Value value) {
  while (value.getParentBlock() == op.getBlock() &&
         isa_and_present<CastOpInterface>(value.getDefiningOp()) &&
         value.getDefiningOp()->getNumOperands() == 1)
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

static OpOperand *inputOf(LinalgOp op, Value value) {
  auto argument = dyn_cast<BlockArgument>(stripCasts(op, value));
  return argument && argument.getOwner() == op.getBlock()
             ? op.getMatchingOpOperand(argument)
             : nullptr;
}

/// The input that `factor` is, but for casts and a scalar zero point.
static OpOperand *sourceOf(LinalgOp op, Value factor) {
  if (auto shift = factor.getDefiningOp<arith::SubIOp>())
    if (OpOperand *zero = inputOf(op, shift.getRhs());
        zero && op.isScalar(zero))
      factor = shift.getLhs();
  OpOperand *input = inputOf(op, factor);
  return input && !op.isScalar(input) ? input : nullptr;
}

std::optional<LinalgProduct> raddle::matchProduct(LinalgOp op) {
  if (op.getNumDpsInits() != 1)
    return std::nullopt;
  OpOperand &init = *op.getDpsInitOperand(0);
  Operation *sum = findCombiner(op, init);
  if (!isa_and_present<arith::AddFOp, arith::AddIOp>(sum))
    return std::nullopt;
  Value term =
      sum->getOperand(sum->getOperand(0) == op.getMatchingBlockArgument(&init));
  while (isa_and_present<arith::ExtFOp, arith::ExtSIOp>(term.getDefiningOp()))
    term = term.getDefiningOp()->getOperand(0);
  Operation *multiply = term.getDefiningOp();
  if (!isa_and_present<arith::MulFOp, arith::MulIOp>(multiply))
    return std::nullopt;
  auto factor = [&](unsigned number) -> LinalgProduct::Factor {
    Value value = multiply->getOperand(number);
    return {value, sourceOf(op, value)};
  };
  LinalgProduct product{factor(0), factor(1)};
  if (!product.lhs.operand || !product.rhs.operand ||
      product.lhs.operand == product.rhs.operand)
    return std::nullopt;

  auto has = [&](OpOperand *operand, unsigned loop) {
    return op.getMatchingIndexingMap(operand).isFunctionOfDim(loop);
  };
  bool reuses = llvm::any_of(llvm::seq(op.getNumLoops()), [&](unsigned loop) {
    return has(&init, loop) &&
           !(has(product.lhs.operand, loop) && has(product.rhs.operand, loop));
  });
  bool isDot = op.getNumLoops() == 1;
  return reuses || isDot ? std::optional(product) : std::nullopt;
}
