#include "raddle/Analysis/ExprBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace raddle;

Value ExprBuilder::build(Expr expr) {
  if (Value known = built.lookup(expr.id()))
    return known;
  Value value = buildNew(expr);
  return built[expr.id()] = value;
}

Value ExprBuilder::buildAtom(const Atom &atom) {
  if (atom.isSymbol())
    return buildSymbol(atom);
  Value lhs = build(atom.lhs);
  Value rhs = build(atom.rhs);
  switch (atom.kind) {
  case Atom::Kind::Div:
    return arith::FloorDivSIOp::create(b, lhs, rhs);
  case Atom::Kind::Mod:
    return arith::RemSIOp::create(b, lhs, rhs);
  case Atom::Kind::Min:
    return arith::MinSIOp::create(b, lhs, rhs);
  default:
    return arith::MaxSIOp::create(b, lhs, rhs);
  }
}

Value ExprBuilder::buildNew(Expr expr) {
  if (std::optional<int64_t> constant = expr.asConstant())
    return arith::ConstantIndexOp::create(b, *constant);
  if (const Atom *atom = expr.asAtom())
    return buildAtom(*atom);
  ExprContext &context = expr.context();
  Term last = expr.terms().back();
  if (expr.terms().size() > 1) {
    Value rest = build(context.sum(expr.terms().drop_back()));
    return arith::AddIOp::create(b, rest, build(context.sum(last)));
  }
  Value factor = build(last.factors.pop_back_val()->self);
  return arith::MulIOp::create(b, factor, build(context.sum(last)));
}
