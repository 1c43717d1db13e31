#include "Importers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::from_linalg;

namespace {

/// `size == 1 ? copy : tensor`, where `copy` repeats `tensor` along `dim` up to
/// the size `target`.
struct GuardedBroadcast {
  Value tensor;
  int64_t dim;
  OpFoldResult target;
};

} // namespace

static std::optional<GuardedBroadcast> matchGuarded(scf::IfOp guard) {
  if (guard.getNumResults() != 1 || !isMemoryEffectFree(guard) ||
      !refusalOfTypes(guard).empty())
    return std::nullopt;
  auto isOutside = [&](Value value) {
    return !guard->isAncestor(value.getParentBlock()->getParentOp());
  };
  auto test = guard.getCondition().getDefiningOp<CmpIOp>();
  Value copied = guard.thenYield().getOperand(0);
  if (auto cast = copied.getDefiningOp<tensor::CastOp>())
    copied = cast.getSource();
  auto copy = copied.getDefiningOp<linalg::GenericOp>();
  Value tensor = guard.elseYield().getOperand(0);
  if (!test || test.getPredicate() != CmpIPredicate::eq ||
      !test.getLhs().getType().isIndex() ||
      !matchPattern(test.getRhs(), m_One()) || !copy ||
      copy.getNumOperands() != 2 || copy.getNumDpsInputs() != 1 ||
      copy.getOperand(0) != tensor || !isOutside(tensor) ||
      copy.getBody()->back().getOperand(0) != copy.getBody()->getArgument(0))
    return std::nullopt;

  SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
  auto empty = copy.getOperand(1).getDefiningOp<tensor::EmptyOp>();
  if (!maps[1].isIdentity() || !empty)
    return std::nullopt;
  for (auto [dim, loop, size] :
       llvm::enumerate(maps[1].getResults(), empty.getMixedSizes()))
    if (maps[1].replace(loop, getAffineConstantExpr(0, guard.getContext()),
                        maps[1].getNumDims(), 0) == maps[0] &&
        (isa<Attribute>(size) || isOutside(cast<Value>(size))))
      return GuardedBroadcast{tensor, static_cast<int64_t>(dim), size};
  return std::nullopt;
}

bool from_linalg::isGuardedBroadcast(scf::IfOp guard) {
  return matchGuarded(guard).has_value();
}

Value from_linalg::convertGuardedBroadcast(ImplicitLocOpBuilder &b,
                                           scf::IfOp guard) {
  auto [tensor, dim, target] = matchGuarded(guard).value();
  MixedSizes sizes = sizesOf(b, tensor);
  auto valueOf = [&](OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), size);
  };
  Value agrees = CmpIOp::create(b, CmpIPredicate::eq, valueOf(sizes[dim]),
                                valueOf(target));
  cf::AssertOp::create(b, OrIOp::create(b, agrees, guard.getCondition()),
                       "sizes that broadcast must agree, or be 1");

  sizes[dim] = target;
  Lifter lifter(b, guard, sizes);
  SmallVector<Index> indices =
      lifter.indicesAt(b.getMultiDimIdentityMap(sizes.size()));
  indices[dim] = lifter.map(
      {lifter.lift(indices[dim]), lifter.lift(guard.getCondition())},
      [&](ValueRange both) {
        return SelectOp::create(b, both[1], buildLike(b, both[0], 0), both[0]);
      });
  return lifter.view(lifter.read(tensor, indices), lifter.order);
}
