#include "Real.h"

#include <bit>

using namespace mlir;
using namespace mlir::LLVM;

namespace raddle::tile {

Real operator-(Real x) { return x.map<FNegOp>(); }
Real operator+(Real x, Operand y) { return x.map<FAddOp>(y.beside(x)); }
Real operator-(Real x, Operand y) { return x.map<FSubOp>(y.beside(x)); }
Real operator-(float x, Real y) { return y.like(x) - y; }
Real operator*(Real x, Operand y) { return x.map<FMulOp>(y.beside(x)); }

Real fma(Real x, Operand y, Operand z) {
  return x.map<FMAOp>(y.beside(x), z.beside(x));
}

static Value compare(FCmpPredicate predicate, Real x, Operand y) {
  return x.b->pure<FCmpOp>(predicate, x.value, y.beside(x).value);
}

Value operator<(Real x, Operand y) { return compare(FCmpPredicate::olt, x, y); }
Value operator>(Real x, Operand y) { return compare(FCmpPredicate::ogt, x, y); }
Value equal(Real x, Operand y) { return compare(FCmpPredicate::oeq, x, y); }
Value isNan(Real x) { return compare(FCmpPredicate::uno, x, x); }

Value hasSignBit(Real x) {
  return x.b->compare(ICmpPredicate::slt, x.bits(), 0);
}

Real choose(Value condition, Operand yes, Real no) {
  return no.wrap(no.b->select(condition, yes.beside(no).value, no.value));
}

Real abs(Real x) { return x.map<FAbsOp>(); }

Real copySign(Real magnitude, Real sign) {
  return magnitude.map<CopySignOp>(sign);
}

Real minimum(Real x, Operand y) { return x.map<MinimumOp>(y.beside(x)); }
Real maximum(Real x, Operand y) { return x.map<MaximumOp>(y.beside(x)); }

Real reciprocal(Real x) { return x.intrinsic("llvm.nvvm.rcp.approx.ftz.f"); }

Real quotient(Real x, Real y) {
  return x.wrap(x.b->intrinsic("llvm.nvvm.div.full", x.value.getType(),
                               {x.value, y.value}));
}

Real root(Real x) { return x.intrinsic("llvm.nvvm.sqrt.approx.f"); }

Real polynomial(Real x, ArrayRef<float> coefficients, double factor) {
  Real sum = x.like(static_cast<float>(factor * coefficients.back()));
  for (float coefficient : llvm::reverse(coefficients.drop_back()))
    sum = fma(sum, x, static_cast<float>(factor * coefficient));
  return sum;
}

Scaled split(Real x, float least) {
  ScalarBuilder &b = *x.b;
  Value isSubnormal = x < std::numeric_limits<float>::min();
  Value bits = choose(isSubnormal, x * 0x1p23F, x).bits();
  Value exponent =
      b.with<AShrOp>(b.with<SubOp>(bits, std::bit_cast<int32_t>(least)), 23);
  return {x.fromBits(b.pure<SubOp>(bits, b.with<ShlOp>(exponent, 23))),
          b.select(isSubnormal, b.with<SubOp>(exponent, 23), exponent)};
}

Real join(Scaled x) {
  ScalarBuilder &b = *x.mantissa.b;
  Value half = b.with<AShrOp>(x.exponent, 1);
  Real product = x.mantissa;
  for (Value part : {half, b.pure<SubOp>(x.exponent, half)})
    product =
        product * product.fromBits(b.with<ShlOp>(b.with<AddOp>(part, 127), 23));
  return product;
}

} // namespace raddle::tile
