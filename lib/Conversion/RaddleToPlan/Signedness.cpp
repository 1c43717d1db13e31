#include "Signedness.h"

#include "raddle/Analysis/IndexMaps.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;
using namespace raddle;

/// Whether the user's results are right for an unsigned operand, whatever reads
/// them.
static bool endsUnsigned(OpOperand &use) {
  using namespace arith;
  Operation *op = use.getOwner();
  if (auto compare = dyn_cast<CmpIOp>(op))
    return !llvm::is_contained({CmpIPredicate::slt, CmpIPredicate::sle,
                                CmpIPredicate::sgt, CmpIPredicate::sge},
                               compare.getPredicate());
  if (auto product = dyn_cast<QuantizedMmOp>(op))
    return &use == &product.getScalesMutable() ||
           (&use == &product.getCodesMutable() && product.codesPerByte() == 2);
  if (isa<func::ReturnOp>(op))
    return op->getParentOfType<func::FuncOp>().getResultAttr(
               use.getOperandNumber(), RaddleDialect::kInPlaceAttr) != nullptr;
  return isa<ExtUIOp, UIToFPOp, IndexCastUIOp, TruncIOp, BitcastOp, MxMmOp,
             tensor::DimOp>(op);
}

/// The result that takes over an operand's bits and ignores its sign; null if
/// there is none.
static Value heirOf(OpOperand &use) {
  using namespace arith;
  Operation *op = use.getOwner();
  unsigned number = use.getOperandNumber();
  if (isa<YieldOp>(op) && isa<KernelOp>(op->getParentOp()))
    return op->getParentOp()->getResult(number);
  bool passesOn = isView(op) || (isa<GatherOp>(op) && number == 0) ||
                  (isa<ScatterOp>(op) && number < 2) ||
                  isa<PadOp, ConcatOp, CheckOp, SelectOp, AddIOp, SubIOp,
                      MulIOp, AndIOp, OrIOp, XOrIOp, ShLIOp, ShRUIOp, DivUIOp,
                      CeilDivUIOp, RemUIOp, MinUIOp, MaxUIOp>(op);
  return passesOn ? op->getResult(0) : nullptr;
}

llvm::BitVector raddle::findUnsignedArguments(func::FuncOp function) {
  // Users come first, so each value is judged once.
  DenseSet<Value> mayBeUnsigned;
  auto judge = [&](Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (type && type.getElementType().isInteger() &&
        !type.getElementType().isInteger(1) &&
        llvm::all_of(value.getUses(), [&](OpOperand &use) {
          return endsUnsigned(use) || mayBeUnsigned.contains(heirOf(use));
        }))
      mayBeUnsigned.insert(value);
  };
  function.walk<WalkOrder::PreOrder, ReverseIterator>(
      [&](Operation *op) { llvm::for_each(op->getResults(), judge); });
  llvm::BitVector found;
  for (Value argument : function.getArguments()) {
    judge(argument);
    found.push_back(mayBeUnsigned.contains(argument));
  }
  return found;
}
