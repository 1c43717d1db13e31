// Kernels have the arithmetic of f64, but its functions only up to f32. These
// formulas are Taylor series after a reduction of the argument.

#include "Pointwise.h"

#include "raddle/Analysis/Constants.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::from_linalg;

namespace {

/// Builds on tensors of one shape.
class Formulas {
public:
  Formulas(ImplicitLocOpBuilder &b, Value like) : b(b), like(like) {}

  Value build(Operation *op, ValueRange operands);

private:
  Value number(double value) { return buildLike(b, like, value); }
  template <typename Op>
  Value with(Value x, double value) {
    return Op::create(b, x, buildLike(b, x, value));
  }
  Value is(CmpFPredicate predicate, Value x, double value) {
    return CmpFOp::create(b, predicate, x, number(value));
  }
  Value choose(Value flags, Value yes, Value no) {
    return SelectOp::create(b, flags, yes, no);
  }
  Value abs(Value x) { return math::AbsFOp::create(b, x); }
  Value fma(Value x, double factor, Value addend) {
    return math::FmaOp::create(b, x, number(factor), addend);
  }
  Type integers() { return tensorType(like).clone(b.getI64Type()); }
  /// The sum of `coefficient(n) * x^n` for the first `count` n.
  Value series(Value x, int count, function_ref<double(int)> coefficient) {
    Value sum = number(coefficient(count - 1));
    for (int n = count - 2; n >= 0; --n)
      sum = math::FmaOp::create(b, sum, x, number(coefficient(n)));
    return sum;
  }

  Value smallExpm1(Value x);
  Value scale(Value x, Value exponent);
  Value exp(Value x, double toNatural = 1);
  Value expm1(Value x);
  Value log(Value x);
  Value log1p(Value x);
  Value pow(Value x, Value y);
  Value sin(Value x, int quarters);
  Value atan(Value x);
  Value erf(Value x);

  ImplicitLocOpBuilder &b;
  Value like;
};

} // namespace

/// What the nearest f64 lacks of ln 2, and the two next parts of pi / 2.
static constexpr double kLn2Rest = 2.3190468138462996e-17;
static constexpr std::array kHalfPi = {
    std::numbers::pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33};

Value Formulas::smallExpm1(Value x) {
  return MulFOp::create(
      b, x, series(x, 14, [](int n) { return 1 / std::tgamma(n + 2); }));
}

/// `x * 2^exponent`, in two steps so that it may be subnormal.
Value Formulas::scale(Value x, Value exponent) {
  Value whole =
      FPToSIOp::create(b, integers(), with<MaxNumFOp>(exponent, -2000));
  Value half = with<ShRSIOp>(whole, 1);
  for (Value part : {half, Value(SubIOp::create(b, whole, half))})
    x = MulFOp::create(
        b, x,
        BitcastOp::create(b, like.getType(),
                          with<ShLIOp>(with<AddIOp>(part, 1023), 52)));
  return x;
}

/// With `toNatural` as ln 2 this is `exp2`.
Value Formulas::exp(Value x, double toNatural) {
  x = with<MinimumFOp>(with<MaximumFOp>(x, -750 / toNatural), 750 / toNatural);
  Value twos = math::RoundEvenOp::create(
      b, with<MulFOp>(x, toNatural / std::numbers::ln2));
  Value rest = toNatural == 1
                   ? fma(twos, -kLn2Rest, fma(twos, -std::numbers::ln2, x))
                   : with<MulFOp>(SubFOp::create(b, x, twos), toNatural);
  return scale(with<AddFOp>(smallExpm1(rest), 1), twos);
}

Value Formulas::expm1(Value x) {
  return choose(is(CmpFPredicate::OLT, abs(x), 0.5), smallExpm1(x),
                with<SubFOp>(exp(x), 1));
}

/// `x` is `2^e * m` with `m` near 1, and `log m` is `2 atanh((m - 1) / (m +
/// 1))`.
Value Formulas::log(Value x) {
  Value isTiny = is(CmpFPredicate::OLT, x, 0x1p-1000);
  Value normal = choose(isTiny, with<MulFOp>(x, 0x1p100), x);
  Value bits = BitcastOp::create(b, integers(),
                                 with<MulFOp>(normal, std::numbers::sqrt2 / 2));
  Value twos = with<SubIOp>(with<ShRSIOp>(bits, 52), 1022);
  bits = SubIOp::create(b, BitcastOp::create(b, integers(), normal),
                        with<ShLIOp>(twos, 52));
  Value m = BitcastOp::create(b, like.getType(), bits);
  Value s = DivFOp::create(b, with<SubFOp>(m, 1), with<AddFOp>(m, 1));
  Value near = MulFOp::create(b, s,
                              series(MulFOp::create(b, s, s), 12,
                                     [](int n) { return 2.0 / (2 * n + 1); }));
  Value e = SIToFPOp::create(b, like.getType(), twos);
  Value result =
      fma(choose(isTiny, with<SubFOp>(e, 100), e), std::numbers::ln2, near);
  result = choose(is(CmpFPredicate::OEQ, x, INFINITY), x, result);
  result = choose(is(CmpFPredicate::OEQ, x, 0), number(-INFINITY), result);
  return choose(is(CmpFPredicate::ULT, x, 0), number(NAN), result);
}

/// The quotient makes up for the rounding of `1 + x`.
Value Formulas::log1p(Value x) {
  Value sum = with<AddFOp>(x, 1);
  Value result =
      MulFOp::create(b, log(sum), DivFOp::create(b, x, with<SubFOp>(sum, 1)));
  return choose(OrIOp::create(b, is(CmpFPredicate::OEQ, sum, 1),
                              is(CmpFPredicate::OEQ, x, INFINITY)),
                x, result);
}

Value Formulas::pow(Value x, Value y) {
  if (std::optional<double> exponent = uniformFloatOf(y);
      exponent == 2 || exponent == 3) {
    Value square = MulFOp::create(b, x, x);
    return exponent == 2 ? square : MulFOp::create(b, square, x);
  }
  auto isWhole = [&](Value v) {
    return CmpFOp::create(b, CmpFPredicate::OEQ, math::TruncOp::create(b, v),
                          v);
  };
  Value size = exp(MulFOp::create(b, y, log(abs(x))));
  size = choose(OrIOp::create(b, is(CmpFPredicate::OEQ, y, 0),
                              is(CmpFPredicate::OEQ, abs(x), 1)),
                number(1), size);
  Value isNegative = AndIOp::create(b, is(CmpFPredicate::OLT, x, 0),
                                    is(CmpFPredicate::OGT, x, -INFINITY));
  Value ofWhole = choose(isWhole(with<MulFOp>(y, 0.5)), size,
                         math::CopySignOp::create(b, size, x));
  return choose(isWhole(y), ofWhole, choose(isNegative, number(NAN), size));
}

/// The sine of `x` plus so many `quarters` of a turn.
Value Formulas::sin(Value x, int quarters) {
  Value isReduced = OrIOp::create(b, is(CmpFPredicate::ULE, abs(x), 0x1p46),
                                  is(CmpFPredicate::OEQ, abs(x), INFINITY));
  Value rest =
      CheckOp::create(b, x, isReduced, "an angle in f64 is beyond 2^46");
  Value turns =
      math::RoundEvenOp::create(b, with<MulFOp>(x, 2 / std::numbers::pi));
  for (double part : kHalfPi)
    rest = fma(turns, -part, rest);
  Value square = NegFOp::create(b, MulFOp::create(b, rest, rest));
  Value sine = MulFOp::create(b, rest, series(square, 10, [](int n) {
                                return 1 / std::tgamma(2 * n + 2);
                              }));
  Value cosine =
      series(square, 10, [](int n) { return 1 / std::tgamma(2 * n + 1); });
  turns = with<MinNumFOp>(with<MaxNumFOp>(turns, -0x1p50), 0x1p50);
  Value quarter =
      with<AddIOp>(FPToSIOp::create(b, integers(), turns), quarters);
  auto hasBit = [&](int bit) {
    return TruncIOp::create(b, tensorType(like).clone(b.getI1Type()),
                            with<ShRSIOp>(quarter, bit));
  };
  Value result = choose(hasBit(0), cosine, sine);
  result = choose(hasBit(1), NegFOp::create(b, result), result);
  return quarters == 0 ? choose(is(CmpFPredicate::OEQ, x, 0), x, result)
                       : result;
}

/// Three halvings bring any angle below pi / 16.
Value Formulas::atan(Value x) {
  x = with<MinimumFOp>(with<MaximumFOp>(x, -0x1p60), 0x1p60);
  for (int halvings = 0; halvings < 3; ++halvings) {
    Value secant =
        math::SqrtOp::create(b, math::FmaOp::create(b, x, x, number(1)));
    x = DivFOp::create(b, x, with<AddFOp>(secant, 1));
  }
  return MulFOp::create(b, x,
                        series(NegFOp::create(b, MulFOp::create(b, x, x)), 12,
                               [](int n) { return 8.0 / (2 * n + 1); }));
}

/// The series whose terms all have one sign, up to where `erf` rounds to 1.
Value Formulas::erf(Value x) {
  x = with<MinimumFOp>(with<MaximumFOp>(x, -6), 6);
  Value square = MulFOp::create(b, x, x);
  Value sum =
      series(square, 104, [](int n) { return 1 / std::tgamma(n + 1.5); });
  sum = MulFOp::create(b, MulFOp::create(b, x, sum),
                       exp(NegFOp::create(b, square)));
  return with<MinimumFOp>(with<MaximumFOp>(sum, -1), 1);
}

Value Formulas::build(Operation *op, ValueRange operands) {
  Value x = operands.front();
  auto signedAs = [&](Value size) {
    return math::CopySignOp::create(b, size, x);
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::ExpOp) { return exp(x); })
      .Case([&](math::Exp2Op) { return exp(x, std::numbers::ln2); })
      .Case([&](math::ExpM1Op) { return expm1(x); })
      .Case([&](math::LogOp) { return log(x); })
      .Case(
          [&](math::Log2Op) { return with<DivFOp>(log(x), std::numbers::ln2); })
      .Case([&](math::Log10Op) {
        return with<DivFOp>(log(x), std::numbers::ln10);
      })
      .Case([&](math::Log1pOp) { return log1p(x); })
      .Case([&](math::PowFOp) { return pow(x, operands[1]); })
      .Case([&](math::FPowIOp) {
        auto exponent =
            dyn_cast_if_present<IntegerAttr>(uniformValueOf(operands[1]));
        return pow(x, exponent ? number(static_cast<double>(exponent.getInt()))
                               : SIToFPOp::create(b, x.getType(), operands[1]));
      })
      .Case([&](math::SinOp) { return sin(x, 0); })
      .Case([&](math::CosOp) { return sin(x, 1); })
      .Case([&](math::TanOp) {
        Value sine = sin(x, 0);
        return DivFOp::create(b, sine, sin(x, 1));
      })
      .Case([&](math::TanhOp) {
        Value less = expm1(with<MulFOp>(abs(x), -2));
        return signedAs(DivFOp::create(b, less, with<AddFOp>(less, 2)));
      })
      .Case([&](math::AtanOp) { return atan(x); })
      .Case([&](math::ErfOp) { return erf(x); })
      .Case([&](math::RoundOp) {
        return math::TruncOp::create(
            b,
            AddFOp::create(b, x, signedAs(number(std::nextafter(0.5, 0.0)))));
      })
      .Case([&](math::IsNaNOp) { return is(CmpFPredicate::UNO, x, 0); })
      .Case([&](math::IsInfOp) {
        return is(CmpFPredicate::OEQ, abs(x), INFINITY);
      })
      .Default([&](Operation *) {
        return is(CmpFPredicate::OLT, abs(x), INFINITY);
      });
}

bool from_linalg::isDoubleFunction(Operation *op) {
  using namespace math;
  return (isa_and_present<MathDialect>(op->getDialect()) || isa<RemFOp>(op)) &&
         getElementTypeOrSelf(op->getOperand(0)).isF64() &&
         !isa<AbsFOp, CeilOp, FloorOp, TruncOp, RoundEvenOp, SqrtOp, RsqrtOp,
              FmaOp, CopySignOp, ClampFOp>(op);
}

bool from_linalg::hasDoubleFormula(Operation *op) {
  using namespace math;
  return isa<ExpOp, Exp2Op, ExpM1Op, LogOp, Log2Op, Log10Op, Log1pOp, PowFOp,
             FPowIOp, SinOp, CosOp, TanOp, TanhOp, AtanOp, ErfOp, RoundOp,
             IsNaNOp, IsInfOp, IsFiniteOp>(op);
}

Value from_linalg::buildDoubleFunction(ImplicitLocOpBuilder &b, Operation *op,
                                       ValueRange operands) {
  return Formulas(b, operands.front()).build(op, operands);
}
