#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

Value scalars::buildInt(ImplicitLocOpBuilder &b, int64_t value, Type type) {
  return ConstantOp::create(b, b.getIntegerAttr(type, value));
}

Value scalars::buildFloat(ImplicitLocOpBuilder &b, double value, Type type) {
  return ConstantOp::create(b, b.getFloatAttr(type, value));
}

Value scalars::convert(ImplicitLocOpBuilder &b, Value number, Type type) {
  Type from = number.getType();
  if (from == type)
    return number;
  bool widens = from.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth();
  if (type.isFloat())
    return widens ? Value(ExtFOp::create(b, type, number))
                  : TruncFOp::create(b, type, number);
  if (from.isInteger(1))
    return ExtUIOp::create(b, type, number);
  return widens ? Value(ExtSIOp::create(b, type, number))
                : TruncIOp::create(b, type, number);
}

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

static bool isNarrowFloat(Type type) {
  auto real = dyn_cast<FloatType>(getElementTypeOrSelf(type));
  return real && real.getWidth() < 32;
}

bool scalars::computesOnNarrowFloats(Operation *op) {
  return isa_and_present<ArithDialect, math::MathDialect>(op->getDialect()) &&
         op->getNumResults() == 1 &&
         !isa<ConstantOp, BitcastOp, SelectOp>(op) &&
         (llvm::any_of(op->getOperandTypes(), isNarrowFloat) ||
          isNarrowFloat(op->getResult(0).getType()));
}

static bool isSignedDivision(Operation *op) {
  return isa<DivSIOp, RemSIOp, CeilDivSIOp, FloorDivSIOp>(op);
}

bool scalars::isDivision(Operation *op) {
  return isSignedDivision(op) || isa<DivUIOp, RemUIOp, CeilDivUIOp>(op);
}

static Value buildEquals(ImplicitLocOpBuilder &b, Value lhs, int64_t rhs) {
  return CmpIOp::create(b, CmpIPredicate::eq, lhs,
                        scalars::buildInt(b, rhs, lhs.getType()));
}

Value scalars::buildTraps(ImplicitLocOpBuilder &b, Operation *op,
                          ValueRange operands) {
  Value byZero = buildEquals(b, operands[1], 0);
  if (!isSignedDivision(op))
    return byZero;
  Type type = operands[0].getType();
  Value isLeast = buildEquals(
      b, operands[0],
      llvm::minIntN(type.isIndex() ? 64 : type.getIntOrFloatBitWidth()));
  Value overflows = AndIOp::create(b, isLeast, buildEquals(b, operands[1], -1));
  return OrIOp::create(b, byZero, overflows);
}

/// `op` on other operands, without the flags that allow another result.
static Value buildStrictly(ImplicitLocOpBuilder &b, Operation *op,
                           ValueRange operands, Type type) {
  NamedAttrList attributes;
  op->getName().populateInherentAttrs(op, attributes);
  for (StringRef flag : {"fastmath", "overflowFlags", "isExact"})
    attributes.erase(flag);
  return b
      .create(b.getLoc(), op->getName().getIdentifier(), operands, type,
              attributes)
      ->getResult(0);
}

static Value buildDivision(ImplicitLocOpBuilder &b, Operation *op,
                           ValueRange operands) {
  Type type = operands[0].getType();
  // An i1 has no 1 to divide by.
  if (type.isInteger(1) && isSignedDivision(op)) {
    auto wide = llvm::map_to_vector(operands, [&](Value bit) -> Value {
      return ExtSIOp::create(b, b.getI8Type(), bit);
    });
    return TruncIOp::create(b, type, buildDivision(b, op, wide));
  }
  // Dividing by 1 instead also gives the wrapped result of an overflow.
  Value traps = scalars::buildTraps(b, op, operands);
  Value divisor =
      SelectOp::create(b, traps, scalars::buildInt(b, 1, type), operands[1]);
  Value result = buildStrictly(b, op, {operands[0], divisor}, type);
  Value byZero = buildEquals(b, operands[1], 0);
  return SelectOp::create(b, byZero, operands[1], result);
}

/// Upstream lowers neither of these tests for a CPU.
static Value buildIsInfOrNormal(ImplicitLocOpBuilder &b, Operation *op,
                                Value number) {
  Type wide = number.getType().isF64() ? number.getType() : b.getF32Type();
  Value magnitude = math::AbsFOp::create(b, scalars::convert(b, number, wide));
  auto is = [&](CmpFPredicate predicate, double bound) {
    return CmpFOp::create(b, predicate, magnitude,
                          scalars::buildFloat(b, bound, wide));
  };
  if (isa<math::IsInfOp>(op))
    return is(CmpFPredicate::OEQ, INFINITY);
  APFloat least = APFloat::getSmallestNormalized(
      cast<FloatType>(number.getType()).getFloatSemantics());
  Value finite = is(CmpFPredicate::OLT, INFINITY);
  return AndIOp::create(b, finite,
                        is(CmpFPredicate::OGE, least.convertToDouble()));
}

/// The float type that `op` is computed in; null for its own.
static Type workingTypeOf(Operation *op, bool inF64) {
  Builder types(op->getContext());
  Type type = getElementTypeOrSelf(op->getResult(0));
  if (isa<ExtFOp, TruncFOp>(op))
    return {};
  if (!inF64)
    return scalars::computesOnNarrowFloats(op) &&
                   (isFp8(type) ||
                    isFp8(getElementTypeOrSelf(op->getOperand(0))))
               ? types.getF32Type()
               : Type();
  // f32 arithmetic is correctly rounded as it is, but a libm's f32 need not be.
  bool isFunction = type.isF32() && isa<math::MathDialect>(op->getDialect()) &&
                    !isa<math::FmaOp>(op);
  return isFunction || scalars::computesOnNarrowFloats(op) ? types.getF64Type()
                                                           : Type();
}

Value scalars::buildElementwise(ImplicitLocOpBuilder &b, Operation *op,
                                ValueRange operands, bool inF64) {
  if (isDivision(op))
    return buildDivision(b, op, operands);
  if (isa<math::IsInfOp, math::IsNormalOp>(op))
    return buildIsInfOrNormal(b, op, operands[0]);

  Type type = getElementTypeOrSelf(op->getResult(0));
  Type working = workingTypeOf(op, inF64);
  auto inputs = llvm::map_to_vector(operands, [&](Value operand) {
    return working && operand.getType().isFloat() ? convert(b, operand, working)
                                                  : operand;
  });
  // MLIR 22's expansion of clampf confuses its bounds.
  if (isa<math::ClampFOp>(op)) {
    Value raised = MaximumFOp::create(b, inputs[0], inputs[1]);
    return convert(b, MinimumFOp::create(b, raised, inputs[2]), type);
  }
  Value result =
      buildStrictly(b, op, inputs, working && type.isFloat() ? working : type);
  if (auto division = dyn_cast<DivFOp>(op); division && !inF64)
    result.getDefiningOp<DivFOp>().setFastmath(division.getFastmath() &
                                               FastMathFlags::afn);
  return result.getType() == type ? result : convert(b, result, type);
}
