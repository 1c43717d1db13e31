// A *front* is the first few columns of a tensor of whole rows. Ops on a front
// are done on the whole rows instead, and reductions ignore the other columns.

#include "../PassDetail.h"
#include "Steps.h"

#include "raddle/Analysis/IndexMaps.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace raddle;

namespace {

class Widening {
public:
  Widening(SortOp op, Value values)
      : b(op.getLoc(), op), sizes(buildSizes(b, values)),
        dim(op.getDimAttr().getInt()),
        count(op.getValues().getType().getShape().back()) {}

  /// Replaces `old` by the front of `whole`, and widens its users.
  void replace(Value old, Value whole);

private:
  Value wholeOf(Value operand);
  void widenPointwise(Operation *op);
  void widenReduction(ReduceOp op, Value whole);

  ImplicitLocOpBuilder b;
  MixedSizes sizes;
  int64_t dim, count;
  DenseMap<Value, Value> wholes;
};

} // namespace

/// Null unless `operand` is a front, or is the same in all its columns.
Value Widening::wholeOf(Value operand) {
  if (Value known = wholes.lookup(operand))
    return known;
  if (SplatElementsAttr splat; matchPattern(operand, m_Constant(&splat)))
    return buildSplat(b, splat.getSplatValue<Attribute>(), sizes);
  auto broadcast = operand.getDefiningOp<BroadcastOp>();
  if (!broadcast)
    return {};
  ArrayRef<int64_t> shape = broadcast.getInput().getType().getShape();
  return shape.empty() || shape.back() == 1
             ? buildBroadcast(b, broadcast.getInput(), sizes)
             : Value();
}

void Widening::widenPointwise(Operation *op) {
  IRMapping mapping;
  for (Value operand : op->getOperands()) {
    Value whole = wholeOf(operand);
    if (!whole)
      return;
    mapping.map(operand, whole);
  }
  Value result = b.clone(*op, mapping)->getResult(0);
  result.setType(tensorType(mapping.lookup(op->getOperand(0)))
                     .clone(tensorType(result).getElementType()));
  replace(op->getResult(0), result);
}

void Widening::widenReduction(ReduceOp op, Value whole) {
  Value places = buildIota(b, dim, sizes);
  Value isInFront =
      arith::CmpIOp::create(b, arith::CmpIPredicate::slt, places,
                            buildSplat(b, b.getI64IntegerAttr(count), sizes));
  Value neutral = buildSplat(
      b, identityOf(op.getKind(), tensorType(whole).getElementType()), sizes);
  op.getInputMutable().assign(
      arith::SelectOp::create(b, isInFront, whole, neutral));
}

void Widening::replace(Value old, Value whole) {
  MixedSizes front = sizes;
  front.back() = b.getIndexAttr(count);
  Value sliced = buildShapeCast(
      b, buildSlice(b, whole, SmallVector<int64_t>(sizes.size()), front),
      old.getType());
  old.replaceAllUsesWith(sliced);
  if (!tensorType(old).getElementType().isFloat())
    return;
  wholes[sliced] = whole;
  for (Operation *user : llvm::to_vector(sliced.getUsers())) {
    if (user->use_empty())
      continue;
    Inheritance inheritance(user);
    b.setInsertionPoint(user);
    b.setLoc(user->getLoc());
    auto reduce = dyn_cast<ReduceOp>(user);
    if (reduce && reduce.getDims() == ArrayRef(dim) && !isPinned(reduce) &&
        llvm::is_contained({ReduceKind::Sum, ReduceKind::Max},
                           reduce.getKind()))
      widenReduction(reduce, whole);
    else if (user->hasTrait<OpTrait::Elementwise>() && !isa<CheckOp>(user) &&
             user->getNumResults() == 1)
      widenPointwise(user);
  }
}

void raddle::replaceByFronts(SortOp op, Value values, Value positions) {
  Widening(op, values).replace(op.getIndices(), positions);
  Widening(op, values).replace(op.getValues(), values);
}
