// A *front* is the first few columns of a tensor of whole rows. Ops on a front
// are done on the whole rows instead, and reductions ignore the other columns.

#include "../PassDetail.h"
#include "Routers.h"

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
        count(op.getValues().getType().getShape().back()),
        chosen(op.getIndices()) {}

  /// Replaces `old` by the front of `whole`, and widens its users.
  void replace(Value old, Value whole);

private:
  Value wholeOf(Value operand);
  void widenPointwise(Operation *op);
  void widenReduction(ReduceOp op, Value whole);
  void widenGather(GatherOp op, Value positions);

  ImplicitLocOpBuilder b;
  MixedSizes sizes;
  int64_t dim, count;
  Value chosen;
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

/// A gather from rows like the whole ones takes two reductions for each
/// element: one finds its position, and one the bits there.
void Widening::widenGather(GatherOp op, Value positions) {
  Value source = op.getSource();
  Type element = tensorType(source).getElementType();
  if (op.getDims() != ArrayRef(dim) || !element.isFloat() || element.isF64() ||
      tensorType(source).getShape() != tensorType(positions).getShape())
    return;
  Value places = buildCast(b, buildIota(b, dim, sizes), b.getI32Type());
  positions = buildCast(b, positions, b.getI32Type());
  Value bits =
      arith::BitcastOp::create(b,
                               tensorType(source).clone(b.getIntegerType(
                                   element.getIntOrFloatBitWidth())),
                               source);
  Value picked = bits;
  for (int64_t place : llvm::seq(count)) {
    Value own = ConstantsLike{b, places}(b.getI32Type(), place);
    Value position = buildLeastWhere(b, places, own, positions);
    picked = buildWhereEqual(
        b, places, own, buildLeastWhere(b, places, position, bits), picked);
  }
  replace(op, arith::BitcastOp::create(b, source.getType(), picked));
}

void Widening::replace(Value old, Value whole) {
  MixedSizes front = sizes;
  front.back() = b.getIndexAttr(count);
  Value sliced = buildShapeCast(
      b, buildSlice(b, whole, SmallVector<int64_t>(sizes.size()), front),
      old.getType());
  old.replaceAllUsesWith(sliced);
  bool isFloat = tensorType(old).getElementType().isFloat();
  if (isFloat)
    wholes[sliced] = whole;
  for (Operation *user : llvm::to_vector(sliced.getUsers())) {
    if (user->use_empty())
      continue;
    Inheritance inheritance(user);
    b.setInsertionPoint(user);
    b.setLoc(user->getLoc());
    if (auto gather = dyn_cast<GatherOp>(user);
        gather && old == chosen && gather.getIndices().front() == sliced)
      widenGather(gather, whole);
    if (!isFloat)
      continue;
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
