// Each op's own shape rule gives its sizes in terms of its operands'.

#include "Attach.h"

#include "raddle/Analysis/ExprBuilder.h"
#include "raddle/Analysis/Sizes.h"
#include "raddle/Interfaces/Interfaces.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

using namespace mlir;
using namespace raddle;

static LogicalResult reify(Operation *op, OpBuilder &builder,
                           ReifiedRankedShapedTypeDims &shapes) {
  SizeAnalysis sizes(op);
  if (sizes.context().overflowed())
    return failure();
  ImplicitLocOpBuilder b(op->getLoc(), builder);
  ExprBuilder exprs(b, [&](const Atom &symbol) -> Value {
    auto [value, dim, isStride] = sizes.originOf(symbol);
    return value.getType().isIndex() ? value
                                     : tensor::DimOp::create(b, value, dim);
  });
  for (Value result : op->getResults()) {
    SmallVector<OpFoldResult> &shape = shapes.emplace_back();
    for (auto [declared, size] :
         llvm::zip_equal(tensorType(result).getShape(), sizes.sizesOf(result)))
      shape.push_back(ShapedType::isStatic(declared)
                          ? OpFoldResult(b.getIndexAttr(declared))
                          : exprs.build(size));
  }
  return success();
}

/// Null unless `size` is affine.
static AffineExpr toAffine(Expr size, SizeAnalysis &sizes,
                           ValueBoundsConstraintSet &bounds) {
  auto convert = [&](const Atom &atom) -> AffineExpr {
    if (atom.isSymbol()) {
      auto [value, dim, isStride] = sizes.originOf(atom);
      return value.getType().isIndex() ? bounds.getExpr(value)
                                       : bounds.getExpr(value, dim);
    }
    AffineExpr lhs = toAffine(atom.lhs, sizes, bounds);
    int64_t divisor = atom.rhs.asConstant().value_or(0);
    if (!lhs || divisor <= 0)
      return {};
    if (atom.kind == Atom::Kind::Div)
      return lhs.floorDiv(divisor);
    return atom.kind == Atom::Kind::Mod ? lhs % divisor : AffineExpr();
  };
  AffineExpr sum = bounds.getExpr(int64_t{0});
  for (const Term &term : size.terms()) {
    AffineExpr factor = term.factors.empty() ? bounds.getExpr(int64_t{1})
                                             : convert(*term.factors.front());
    if (!factor || term.factors.size() > 1)
      return {};
    sum = sum + factor * term.coefficient;
  }
  return sum;
}

/// Adds what a function's first block, which every call runs, assumes of the
/// sizes that come from `source`.
static void addAssumptions(Value source, ValueBoundsConstraintSet &bounds) {
  llvm::SetVector<Operation *> users(llvm::from_range, source.getUsers());
  for (size_t next = 0; next < users.size(); ++next) {
    Operation *user = users[next];
    if (isa<tensor::DimOp>(user) || isSizeArithmetic(user))
      users.insert_range(user->getUsers());
    auto assume = dyn_cast<AssumeOp>(user);
    if (!assume || !isa<FunctionOpInterface>(user->getParentOp()) ||
        !user->getBlock()->isEntryBlock())
      continue;
    Value size = assume.getSize();
    AffineExpr own = bounds.getExpr(size);
    if (own.getKind() == AffineExprKind::Constant)
      continue;
    if (IntegerAttr least = assume.getMinAttr())
      bounds.bound(size) >= least.getInt();
    if (IntegerAttr most = assume.getMaxAttr();
        most && most.getInt() < INT64_MAX)
      bounds.bound(size) <= most.getInt();
    if (IntegerAttr divisor = assume.getMultipleOfAttr())
      bounds.bound(size) == own.floorDiv(divisor.getInt()) * divisor.getInt();
  }
}

static void boundResult(OpResult result, int64_t dim,
                        ValueBoundsConstraintSet &bounds) {
  SizeAnalysis sizes(result.getOwner());
  AffineExpr size = toAffine(sizes.sizeOf(result, dim), sizes, bounds);
  if (size && !sizes.context().overflowed())
    bounds.bound(result)[dim] == size;
  addAssumptions(result, bounds);
}

namespace {

template <typename Op>
struct Reification
    : ReifyRankedShapedTypeOpInterface::ExternalModel<Reification<Op>, Op> {
  LogicalResult reifyResultShapes(Operation *op, OpBuilder &b,
                                  ReifiedRankedShapedTypeDims &shapes) const {
    return reify(op, b, shapes);
  }
};

template <typename Op>
struct ResultBounds
    : ValueBoundsOpInterface::ExternalModel<ResultBounds<Op>, Op> {
  void populateBoundsForShapedValueDim(Operation *, Value result, int64_t dim,
                                       ValueBoundsConstraintSet &bounds) const {
    boundResult(cast<OpResult>(result), dim, bounds);
  }
};

/// ValueBounds asks only the op that defines a value, and `raddle.assume`
/// defines none. But most sizes lead back to an argument.
struct ArgumentBounds
    : ValueBoundsOpInterface::ExternalModel<ArgumentBounds, func::FuncOp> {
  void populateBoundsForIndexValue(Operation *, Value argument,
                                   ValueBoundsConstraintSet &bounds) const {
    addAssumptions(argument, bounds);
  }
  void populateBoundsForShapedValueDim(Operation *, Value argument, int64_t,
                                       ValueBoundsConstraintSet &bounds) const {
    addAssumptions(argument, bounds);
  }
};

} // namespace

void raddle::registerShapeModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, RaddleDialect *) {
    attachToAll<Reification>(*context);
    attachToAll<ResultBounds>(*context);
  });
  registry.addExtension(
      +[](MLIRContext *context, RaddleDialect *, func::FuncDialect *) {
        func::FuncOp::attachInterface<ArgumentBounds>(*context);
      });
}
