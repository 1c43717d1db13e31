#include "Lowerings.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::scalars;
using namespace raddle::to_linalg;

using NamedBuilder = Value (*)(LinalgBuilder &b, ValueRange operands,
                               Value init);

template <typename Op>
static Value buildNamed(LinalgBuilder &b, ValueRange operands, Value init) {
  return Op::create(b, init.getType(), operands, init).getResult(0);
}

/// The builder of the named op that means the same as `op`, or null.
static NamedBuilder namedFormOf(Operation *op) {
  auto division = dyn_cast<DivFOp>(op);
  Type element = tensorType(op->getResult(0)).getElementType();
  if (!element.isIntOrFloat() || isFp8(element) || element.isInteger(1) ||
      (division && division.getFastmath() != FastMathFlags::none))
    return nullptr;
  return TypeSwitch<Operation *, NamedBuilder>(op)
      .Case<AddFOp, AddIOp>([](auto) { return buildNamed<linalg::AddOp>; })
      .Case<SubFOp, SubIOp>([](auto) { return buildNamed<linalg::SubOp>; })
      .Case<MulFOp, MulIOp>([](auto) { return buildNamed<linalg::MulOp>; })
      .Case<MaximumFOp, MaxSIOp>([](auto) { return buildNamed<linalg::MaxOp>; })
      .Case<MinimumFOp, MinSIOp>([](auto) { return buildNamed<linalg::MinOp>; })
      .Case([](DivFOp) { return buildNamed<linalg::DivOp>; })
      .Case([](NegFOp) { return buildNamed<linalg::NegFOp>; })
      .Case([](math::AbsFOp) { return buildNamed<linalg::AbsOp>; })
      .Case([](math::CeilOp) { return buildNamed<linalg::CeilOp>; })
      .Case([](math::ErfOp) { return buildNamed<linalg::ErfOp>; })
      .Case([](math::ExpOp) { return buildNamed<linalg::ExpOp>; })
      .Case([](math::FloorOp) { return buildNamed<linalg::FloorOp>; })
      .Case([](math::LogOp) { return buildNamed<linalg::LogOp>; })
      .Case([](math::PowFOp) { return buildNamed<linalg::PowFOp>; })
      .Case([](math::RoundOp) { return buildNamed<linalg::RoundOp>; })
      .Case([](math::RsqrtOp) { return buildNamed<linalg::RsqrtOp>; })
      .Case([](math::SqrtOp) { return buildNamed<linalg::SqrtOp>; })
      .Case([](math::TanhOp) { return buildNamed<linalg::TanhOp>; })
      .Default(nullptr);
}

Value to_linalg::lowerPointwise(LinalgBuilder &b, Operation *op, Sizes sizes) {
  Type element = tensorType(op->getResult(0)).getElementType();
  if (NamedBuilder build = b.isReference() ? nullptr : namedFormOf(op))
    return build(b, op->getOperands(), b.empty(sizes, element));
  // The condition of a select may be a scalar.
  Values operands(op->getOperands());
  auto tensors = llvm::make_filter_range(operands, [](Value operand) {
    return isa<RankedTensorType>(operand.getType());
  });
  SmallVector<Access> inputs;
  for (Value tensor : tensors)
    inputs.push_back(b.leading(tensor));
  return b.map(sizes, element, inputs, [&](ValueRange elements) {
    llvm::copy(elements, tensors.begin());
    return buildElementwise(b, op, operands, /*inF64=*/b.isReference());
  });
}
