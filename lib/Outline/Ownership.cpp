#include "Ownership.h"

#include "raddle/Analysis/Sizes.h"
#include "raddle/Dialect/Raddle/IR/GraphTypes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace raddle;

bool raddle::isRaddleOp(Operation *op) {
  return isa_and_present<RaddleDialect>(op->getDialect());
}

bool raddle::isTensorOp(Operation *op) {
  return isRaddleOp(op) ||
         ((isPointwise(op) || isa<arith::ConstantOp, tensor::CastOp,
                                  tensor::SplatOp, math::SincosOp>(op)) &&
          isGraphTensor(op->getResult(0).getType()) &&
          llvm::all_of(op->getOperandTypes(), isGraphType));
}

bool raddle::isScalarOp(Operation *op) {
  if (op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperandTypes(), isGraphType))
    return false;
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return dim.getConstantIndex().has_value();
  Type type = op->getResult(0).getType();
  if (type.isIndex())
    return isSizeArithmetic(op);
  return isElementType(type) &&
         isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect());
}

/// A whole graph may hold tensors of f64, but a part cannot take or give one.
static bool computesInnerDoubles(Operation *op) {
  auto values = llvm::concat<Value>(op->getOperands(), op->getResults());
  return (isPointwise(op) || isa<arith::ConstantOp, tensor::CastOp,
                                 tensor::SplatOp, tensor::DimOp>(op)) &&
         llvm::all_of(values, [](Value value) {
           return isGraphType(value.getType()) ||
                  isInnerDouble(value.getType());
         });
}

static bool hasGraphSignature(Operation *op) {
  auto function = cast<func::FuncOp>(op);
  return llvm::all_of(function.getArgumentTypes(), isGraphTensor) &&
         llvm::all_of(function.getResultTypes(), isGraphTensor);
}

Ownership::Ownership(Operation *table) : symbols(table) {
  auto ops = table->getRegion(0).getOps();
  DenseSet<Operation *> called;
  for (Operation &op : ops) {
    if (!checkBody(&op)) {
      pure = false;
      continue;
    }
    auto function = cast<func::FuncOp>(op);
    pure &= function.isPrivate() || hasGraphSignature(function);
    for (auto call : function.getOps<func::CallOp>())
      called.insert(symbols.lookup(call.getCallee()));
  }
  for (Operation &op : ops)
    if (!called.contains(&op) || !cast<func::FuncOp>(op).isPrivate())
      reach(&op);
}

bool Ownership::checkBody(Operation *op) {
  // A recursive call finds this `false`.
  if (auto [known, isNew] = bodies.try_emplace(op, false); !isNew)
    return known->second;
  auto function = dyn_cast_if_present<func::FuncOp>(op);
  bool isGraph = function && function.getBody().hasOneBlock() &&
                 llvm::all_of(function.front(), [&](Operation &inner) {
                   if (auto call = dyn_cast<func::CallOp>(inner))
                     return checkBody(symbols.lookup(call.getCallee()));
                   return isTensorOp(&inner) || isScalarOp(&inner) ||
                          isSizeArithmetic(&inner) ||
                          computesInnerDoubles(&inner) ||
                          isa<func::ReturnOp>(inner);
                 });
  return bodies[op] = isGraph;
}

/// A function that only passes tensors on is not worth a launch to a host.
static bool hasWork(Operation *function) {
  return llvm::any_of(function->getRegion(0).getOps(), [](Operation &op) {
    return isRaddleOp(&op) || isPointwise(&op) ||
           (isa<math::SincosOp>(op) && isTensorOp(&op)) ||
           (isa<func::CallOp>(op) && op.getNumResults() != 0);
  });
}

void Ownership::reach(Operation *op) {
  if (hasGraphBody(op) && hasGraphSignature(op) && (pure || hasWork(op))) {
    entries.insert(op);
    return;
  }
  if (!hosts.insert(op).second)
    return;
  // `SymbolTable::getSymbolUses` gives up at unregistered ops with regions.
  op->walk([&](Operation *user) {
    for (NamedAttribute attribute : user->getAttrDictionary())
      attribute.getValue().walk([&](SymbolRefAttr reference) {
        if (Operation *used = symbols.lookup(reference.getRootReference()))
          reach(used);
      });
  });
}
