// The generated code of all ops, and the ops that give a graph its structure.

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

using namespace mlir;
using namespace raddle;

/// Whether `op` has conditions that only a call can decide.
static bool canFail(Operation *op) {
  auto isDynamic = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return !tensor || !tensor.hasStaticShape();
  };
  auto sdpa = dyn_cast<SdpaOp>(op);
  return op->hasTrait<ChecksData>() || (sdpa && sdpa.getLengths()) ||
         endsOf(op) || llvm::any_of(op->getOperandTypes(), isDynamic);
}

#include "raddle/Dialect/Raddle/IR/RaddleInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "raddle/Dialect/Raddle/IR/RaddleOps.cpp.inc"

bool raddle::isElementType(Type type) {
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return type.isF32() || type.isF16() || type.isBF16() || isFp8(type);
}

bool raddle::isPointwise(Operation *op) {
  if (isa<CheckOp>(op))
    return true;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
         isa<RankedTensorType>(op->getResult(0).getType());
}

Value raddle::endsOf(Operation *op) {
  if (auto product = dyn_cast<GroupedMmOp>(op))
    return product.getEnds();
  if (auto product = dyn_cast<QuantizedMmOp>(op))
    return product.getEnds();
  auto sdpa = dyn_cast<SdpaOp>(op);
  return sdpa ? sdpa.getEnds() : Value();
}

bool raddle::isBatchInvariant(Operation *op) {
  return op && (op->hasAttr(RaddleDialect::kBatchInvariantAttr) ||
                isBatchInvariant(op->getParentOp()));
}

LogicalResult raddle::verifyNoStrayAttributes(Operation *op) {
  for (NamedAttribute attr : op->getDiscardableAttrs()) {
    StringRef name = attr.getName();
    if (name.contains('.') || name.starts_with("_"))
      continue;
    SmallVector<StringRef> known(op->getName().getAttributeNames());
    llvm::erase(known, "operandSegmentSizes");
    return op->emitOpError()
           << "has no attribute '" << name << "'; it takes "
           << (known.empty() ? "none" : llvm::join(known, ", "))
           << ", and a host's own need a prefix, as in 'host." << name << "'";
  }
  return success();
}

LogicalResult AssumeOp::verify() {
  if (getMin() && getMax() && *getMin() > *getMax())
    return emitOpError() << "min " << *getMin() << " exceeds max " << *getMax();
  return success();
}

void AssumeOp::inferShapes(ShapeRules &rules) {
  using Relation = ShapeRules::Relation;
  Expr size = rules.sizes.valueOf(getSize());
  auto require = [&](Expr a, Relation relation, Expr b, StringRef usual,
                     const Exprs &values) {
    std::optional<StringRef> own = getMessage();
    rules.check(a, relation, b, own ? "failed: " + *own : Twine(usual),
                own ? Exprs() : values);
  };
  if (IntegerAttr least = getMinAttr())
    require(rules.constant(least.getInt()), Relation::AtMost, size,
            "needs a size of at least {0}, but it is {1}",
            {rules.constant(least.getInt()), size});
  if (IntegerAttr most = getMaxAttr())
    require(size, Relation::AtMost, rules.constant(most.getInt()),
            "needs a size of at most {1}, but it is {0}",
            {size, rules.constant(most.getInt())});
  Expr divisor =
      rules.constant(static_cast<int64_t>(getMultipleOf().value_or(1)));
  require(mod(size, divisor), Relation::Equal, rules.constant(0),
          "needs a multiple of {0}, but has {1}", {divisor, size});
}

void CheckOp::inferShapes(ShapeRules &rules) {
  rules.equal(rules.sizesOf(getInput()), rules.sizesOf(getCondition()),
              "operand sizes");
  rules.define(rules.sizesOf(getInput()));
}

LogicalResult KernelOp::verify() {
  auto yield =
      getBody()->empty() ? nullptr : dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getOperandTypes() != getResultTypes())
    return emitOpError() << "must end by yielding " << getResultTypes();
  return success();
}

void KernelOp::inferShapes(ShapeRules &rules) {
  for (auto [number, value] : llvm::enumerate(getBody()->back().getOperands()))
    rules.define(rules.sizesOf(value), number);
}
