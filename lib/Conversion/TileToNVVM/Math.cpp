// `math` ops on f32, from the hardware's instructions and without libdevice.

#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace raddle::tile;

static Value emitExp2(ScalarBuilder &b, Value x) {
  return b.intrinsic("llvm.nvvm.ex2.approx.ftz", x.getType(), x);
}

static Value emitExp(ScalarBuilder &b, Value x) {
  return emitExp2(b,
                  b.pure<LLVM::FMulOp>(x, b.f32(std::numbers::log2e_v<float>)));
}

static Value emitTanh(ScalarBuilder &b, Value x) {
  Value square = b.pure<LLVM::FMulOp>(x, x);
  Value series = b.f32(62.0F / 2835);
  for (float coefficient : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F})
    series = b.pure<LLVM::FMAOp>(series, square, b.f32(coefficient));
  Value growth = emitExp(b, b.pure<LLVM::FAddOp>(x, x));
  Value inverse = b.intrinsic("llvm.nvvm.rcp.approx.ftz.f", x.getType(),
                              b.pure<LLVM::FAddOp>(growth, b.f32(1)));
  // The closed form cancels near 0.
  return b.select(
      b.pure<LLVM::FCmpOp>(LLVM::FCmpPredicate::olt, square, b.f32(0.09F)),
      b.pure<LLVM::FMulOp>(series, x),
      b.pure<LLVM::FMAOp>(inverse, b.f32(-2), b.f32(1)));
}

Value raddle::tile::lowerMath(ScalarBuilder &b, Operation *op, ValueRange x) {
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::AbsFOp) { return b.pure<LLVM::FAbsOp>(x[0]); })
      .Case([&](math::FmaOp) { return b.pure<LLVM::FMAOp>(x[0], x[1], x[2]); })
      .Case([&](math::SqrtOp) { return b.pure<LLVM::SqrtOp>(x[0]); })
      .Case([&](math::RsqrtOp) {
        return b.intrinsic("llvm.nvvm.rsqrt.approx.f", x[0].getType(), x);
      })
      .Case([&](math::Exp2Op) { return emitExp2(b, x[0]); })
      .Case([&](math::ExpOp) { return emitExp(b, x[0]); })
      .Case([&](math::TanhOp) { return emitTanh(b, x[0]); })
      .Default(Value());
}
