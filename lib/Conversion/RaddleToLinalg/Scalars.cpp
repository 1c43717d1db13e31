#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <bit>
#include <cmath>

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

Value scalars::buildInt(ImplicitLocOpBuilder &b, int64_t value, Type type) {
  return ConstantOp::create(b, b.getIntegerAttr(type, value));
}

Value scalars::buildF64(ImplicitLocOpBuilder &b, double value) {
  return ConstantOp::create(b, b.getF64FloatAttr(value));
}

Value scalars::widen(ImplicitLocOpBuilder &b, Value number) {
  Type type = number.getType();
  if (type.isF64() || type.isInteger(64))
    return number;
  if (isa<FloatType>(type))
    return ExtFOp::create(b, b.getF64Type(), number);
  if (type.isInteger(1))
    return ExtUIOp::create(b, b.getI64Type(), number);
  return ExtSIOp::create(b, b.getI64Type(), number);
}

Value scalars::narrow(ImplicitLocOpBuilder &b, Value wide, Type type) {
  if (wide.getType() == type)
    return wide;
  if (isa<FloatType>(type))
    return TruncFOp::create(b, type, wide);
  return TruncIOp::create(b, type, wide);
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
  Value magnitude = math::AbsFOp::create(b, scalars::widen(b, number));
  auto is = [&](CmpFPredicate predicate, double bound) {
    return CmpFOp::create(b, predicate, magnitude, scalars::buildF64(b, bound));
  };
  if (isa<math::IsInfOp>(op))
    return is(CmpFPredicate::OEQ, INFINITY);
  APFloat least = APFloat::getSmallestNormalized(
      cast<FloatType>(number.getType()).getFloatSemantics());
  Value finite = is(CmpFPredicate::OLT, INFINITY);
  return AndIOp::create(b, finite,
                        is(CmpFPredicate::OGE, least.convertToDouble()));
}

Value scalars::buildElementwise(ImplicitLocOpBuilder &b, Operation *op,
                                ValueRange operands) {
  if (isDivision(op))
    return buildDivision(b, op, operands);
  if (isa<math::IsInfOp, math::IsNormalOp>(op))
    return buildIsInfOrNormal(b, op, operands[0]);

  // f32 arithmetic is correctly rounded as it is, but a libm's f32 need not be.
  Type type = getElementTypeOrSelf(op->getResult(0));
  bool isFunction = type.isF32() && isa<math::MathDialect>(op->getDialect()) &&
                    !isa<math::FmaOp>(op);
  if (isa<ExtFOp, TruncFOp>(op) || (!isFunction && !computesOnNarrowFloats(op)))
    return buildStrictly(b, op, operands, type);

  auto wide = llvm::map_to_vector(operands, [&](Value operand) {
    return isa<FloatType>(operand.getType()) ? widen(b, operand) : operand;
  });
  // MLIR 22's expansion of clampf confuses its bounds.
  if (isa<math::ClampFOp>(op)) {
    Value raised = MaximumFOp::create(b, wide[0], wide[1]);
    return narrow(b, MinimumFOp::create(b, raised, wide[2]), type);
  }
  Type wideType = isa<FloatType>(type) ? b.getF64Type() : type;
  return narrow(b, buildStrictly(b, op, wide, wideType), type);
}

//===----------------------------------------------------------------------===//
// Casts as integer ops
//===----------------------------------------------------------------------===//

namespace {

/// Converts between f64 and a narrow float type, whose bits it holds in an i64.
class FloatCodec {
public:
  FloatCodec(ImplicitLocOpBuilder &b, FloatType type)
      : b(b), type(type), semantics(type.getFloatSemantics()),
        width(type.getWidth()), mantissa(type.getFPMantissaWidth() - 1),
        minExponent(APFloat::semanticsMinExponent(semantics)),
        largest(encoding(APFloat::getLargest(semantics))) {}

  Value decode(Value number) {
    Value bits =
        ExtUIOp::create(b, b.getI64Type(),
                        BitcastOp::create(b, b.getIntegerType(width), number));
    Value magnitude = with<AndIOp>(bits, llvm::maxIntN(width));
    // Read with f64's bias, the number is too small by a fixed power of two,
    // even where it is subnormal.
    Value aligned = with<ShLIOp>(magnitude, kMantissa - mantissa);
    Value unbias = scalars::buildF64(b, std::ldexp(1.0, biasDifference()));
    Value finite = toBits(MulFOp::create(b, fromBits(aligned), unbias));
    Value special = with<OrIOp>(aligned, kInfinity);
    Value result =
        SelectOp::create(b, exceeds(magnitude, largest), special, finite);
    Value sign = with<ShLIOp>(with<ShRUIOp>(bits, width - 1), 63);
    return fromBits(OrIOp::create(b, result, sign));
  }

  /// Rounds to nearest even. A type without infinity saturates.
  Value encode(Value wide) {
    Value bits = toBits(wide);
    Value magnitude = with<AndIOp>(bits, llvm::maxIntN(64));

    int64_t dropped = kMantissa - mantissa;
    Value odd = with<AndIOp>(with<ShRUIOp>(magnitude, dropped), 1);
    Value nudged =
        with<AddIOp>(AddIOp::create(b, magnitude, odd), llvm::maxIntN(dropped));
    Value normal = with<SubIOp>(with<ShRUIOp>(nudged, dropped),
                                int64_t{biasDifference()} << mantissa);
    normal = with<MinSIOp>(
        normal, APFloat::semanticsHasInf(semantics) ? largest + 1 : largest);

    // Beside this number, f64's last place is the smallest subnormal.
    double anchor = std::ldexp(1.0, minExponent + static_cast<int>(dropped));
    Value anchored = scalars::buildF64(b, anchor);
    anchored = AddFOp::create(b, fromBits(magnitude), anchored);
    Value subnormal =
        with<SubIOp>(toBits(anchored), std::bit_cast<int64_t>(anchor));

    Value isNormal = exceeds(
        magnitude, std::bit_cast<int64_t>(std::ldexp(1.0, minExponent)));
    Value result = SelectOp::create(b, isNormal, normal, subnormal);
    Value nan = constant(encoding(APFloat::getQNaN(semantics)));
    result = SelectOp::create(b, exceeds(magnitude, kInfinity), nan, result);
    Value sign = with<ShLIOp>(with<ShRUIOp>(bits, 63), width - 1);
    result = OrIOp::create(b, result, sign);
    return BitcastOp::create(
        b, type, TruncIOp::create(b, b.getIntegerType(width), result));
  }

private:
  static constexpr int64_t kMantissa = 52;
  static constexpr int64_t kInfinity = int64_t{0x7ff} << kMantissa;

  static int64_t encoding(const APFloat &number) {
    return number.bitcastToAPInt().getSExtValue();
  }
  int biasDifference() const { return 1022 + minExponent; }

  Value constant(int64_t value) {
    return scalars::buildInt(b, value, b.getI64Type());
  }
  template <typename Op>
  Value with(Value lhs, int64_t rhs) {
    return Op::create(b, lhs, constant(rhs));
  }
  Value exceeds(Value lhs, int64_t rhs) {
    return CmpIOp::create(b, CmpIPredicate::sgt, lhs, constant(rhs));
  }
  Value toBits(Value wide) {
    return BitcastOp::create(b, b.getI64Type(), wide);
  }
  Value fromBits(Value bits) {
    return BitcastOp::create(b, b.getF64Type(), bits);
  }

  ImplicitLocOpBuilder &b;
  FloatType type;
  const llvm::fltSemantics &semantics;
  unsigned width;
  unsigned mantissa;
  int minExponent;
  /// The encoding of the largest finite number.
  int64_t largest;
};

} // namespace

void scalars::expandCasts(Operation *root, function_ref<bool(Type)> selects) {
  root->walk([&](Operation *op) {
    if (!isa<ExtFOp, TruncFOp>(op))
      return;
    Value number = op->getOperand(0);
    auto from = dyn_cast<FloatType>(number.getType());
    auto to = dyn_cast<FloatType>(op->getResult(0).getType());
    if (!from || (!selects(from) && !selects(to)))
      return;
    ImplicitLocOpBuilder b(op->getLoc(), op);
    number =
        selects(from) ? FloatCodec(b, from).decode(number) : widen(b, number);
    number =
        selects(to) ? FloatCodec(b, to).encode(number) : narrow(b, number, to);
    op->getResult(0).replaceAllUsesWith(number);
    op->erase();
  });
}
