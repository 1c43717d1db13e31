#include "OpSizes.h"

#include "raddle/Artifact/Placeholders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::to_linalg;

LogicalResult OpSizes::buildChecks(CheckBuilder check) {
  for (const SizeCheck &condition : analysis.checks()) {
    // The analysis has dropped the conditions on constants that hold.
    if (condition.lhs.asConstant() && condition.rhs.asConstant()) {
      auto values = llvm::map_to_vector(condition.values, [](Expr value) {
        return value.asConstant() ? value.str() : "?";
      });
      return emitError(op->getLoc(), formatCheck(condition.message, values));
    }
    Value lhs = build(condition.lhs);
    Value rhs = build(condition.rhs);
    bool equal = condition.relation == SizeCheck::Relation::Equal;
    Value holds = CmpIOp::create(
        b, equal ? CmpIPredicate::eq : CmpIPredicate::sle, lhs, rhs);
    check(b, holds, condition.message,
          llvm::map_to_vector(condition.values,
                              [&](Expr value) { return build(value); }));
  }
  if (analysis.context().overflowed())
    return op->emitOpError("has sizes that overflow 64 bits");
  return success();
}

MixedSizes OpSizes::buildResultSizes() {
  MixedSizes sizes;
  for (Expr size : analysis.sizesOf(op->getResult(0))) {
    if (std::optional<int64_t> constant = size.asConstant())
      sizes.push_back(b.getIndexAttr(*constant));
    else
      sizes.push_back(build(size));
  }
  return sizes;
}

Value OpSizes::build(Expr expr) {
  Value sum = ConstantIndexOp::create(b, 0);
  for (const Term &term : expr.terms()) {
    Value product = ConstantIndexOp::create(b, term.coefficient);
    for (const Atom *factor : term.factors)
      product = b.createOrFold<MulIOp>(build(*factor), product);
    sum = b.createOrFold<AddIOp>(product, sum);
  }
  return sum;
}

Value OpSizes::build(const Atom &atom) {
  if (atom.isSymbol()) {
    auto [value, dim, isStride] = analysis.originOf(atom);
    return value.getType().isIndex() ? value
                                     : tensor::DimOp::create(b, value, dim);
  }
  Value lhs = build(atom.lhs);
  Value rhs = build(atom.rhs);
  if (atom.kind == Atom::Kind::Min)
    return MinSIOp::create(b, lhs, rhs);
  if (atom.kind == Atom::Kind::Max)
    return MaxSIOp::create(b, lhs, rhs);
  // Rules divide only sizes, and only by what an earlier check found positive.
  if (atom.kind == Atom::Kind::Div)
    return DivUIOp::create(b, lhs, rhs);
  return RemUIOp::create(b, lhs, rhs);
}
