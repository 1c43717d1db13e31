#include "raddle/Conversion/RaddleToLinalg/FloatCodec.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

#include <cmath>

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

namespace {

/// Converts between a narrow float type and f32 or f64. It holds the bits of
/// either in an integer as wide as the latter.
class FloatCodec {
public:
  FloatCodec(ImplicitLocOpBuilder &b, FloatType type, FloatType wide)
      : b(b), type(type), wide(wide), word(b.getIntegerType(wide.getWidth())),
        semantics(type.getFloatSemantics()), width(type.getWidth()),
        mantissa(type.getFPMantissaWidth() - 1),
        dropped(wide.getFPMantissaWidth() - type.getFPMantissaWidth()),
        minExponent(APFloat::semanticsMinExponent(semantics)),
        biasDifference(minExponent -
                       APFloat::semanticsMinExponent(wide.getFloatSemantics())),
        largest(encoding(APFloat::getLargest(semantics))) {}

  Value decode(Value number) {
    Value bits = ExtUIOp::create(
        b, word, BitcastOp::create(b, b.getIntegerType(width), number));
    Value magnitude = with<AndIOp>(bits, llvm::maxIntN(width));
    // Read with the wide type's bias, the number is too small by a fixed power
    // of two, even where it is subnormal.
    Value aligned = with<ShLIOp>(magnitude, dropped);
    Value unbias = scalars::buildFloat(b, std::ldexp(1, biasDifference), wide);
    Value finite = toBits(MulFOp::create(b, fromBits(aligned), unbias));
    Value special = with<OrIOp>(aligned, bitsOf(INFINITY));
    Value result =
        SelectOp::create(b, exceeds(magnitude, largest), special, finite);
    Value sign =
        with<ShLIOp>(with<ShRUIOp>(bits, width - 1), word.getWidth() - 1);
    return fromBits(OrIOp::create(b, result, sign));
  }

  /// Rounds to nearest even.
  Value encode(Value number) {
    Value bits = toBits(number);
    Value magnitude = with<AndIOp>(bits, llvm::maxIntN(word.getWidth()));

    Value odd = with<AndIOp>(with<ShRUIOp>(magnitude, dropped), 1);
    Value nudged =
        with<AddIOp>(AddIOp::create(b, magnitude, odd), llvm::maxIntN(dropped));
    Value normal = with<SubIOp>(with<ShRUIOp>(nudged, dropped),
                                int64_t{biasDifference} << mantissa);
    normal = with<MinSIOp>(
        normal, APFloat::semanticsHasInf(semantics) ? largest + 1 : largest);

    // Beside this number, the wide type's last place is the smallest subnormal.
    double anchor = std::ldexp(1, minExponent + static_cast<int>(dropped));
    Value anchored = scalars::buildFloat(b, anchor, wide);
    anchored = AddFOp::create(b, fromBits(magnitude), anchored);
    Value subnormal = with<SubIOp>(toBits(anchored), bitsOf(anchor));

    Value isNormal = exceeds(magnitude, bitsOf(std::ldexp(1, minExponent)));
    Value result = SelectOp::create(b, isNormal, normal, subnormal);
    Value nan = constant(encoding(APFloat::getQNaN(semantics)));
    result =
        SelectOp::create(b, exceeds(magnitude, bitsOf(INFINITY)), nan, result);
    Value sign =
        with<ShLIOp>(with<ShRUIOp>(bits, word.getWidth() - 1), width - 1);
    result = OrIOp::create(b, result, sign);
    return BitcastOp::create(
        b, type, TruncIOp::create(b, b.getIntegerType(width), result));
  }

private:
  static int64_t encoding(const APFloat &number) {
    return number.bitcastToAPInt().getSExtValue();
  }
  int64_t bitsOf(double number) const {
    return encoding(FloatAttr::get(wide, number).getValue());
  }

  Value constant(int64_t value) { return scalars::buildInt(b, value, word); }
  template <typename Op>
  Value with(Value lhs, int64_t rhs) {
    return Op::create(b, lhs, constant(rhs));
  }
  Value exceeds(Value lhs, int64_t rhs) {
    return CmpIOp::create(b, CmpIPredicate::sgt, lhs, constant(rhs));
  }
  Value toBits(Value number) { return BitcastOp::create(b, word, number); }
  Value fromBits(Value bits) { return BitcastOp::create(b, wide, bits); }

  ImplicitLocOpBuilder &b;
  FloatType type, wide;
  IntegerType word;
  const llvm::fltSemantics &semantics;
  unsigned width, mantissa;
  /// How many more bits the wide type's mantissa has.
  unsigned dropped;
  int minExponent, biasDifference;
  /// The encoding of the largest finite number.
  int64_t largest;
};

} // namespace

void scalars::expandCast(Operation *op, function_ref<bool(Type)> selects) {
  if (!isa<ExtFOp, TruncFOp>(op))
    return;
  Value number = op->getOperand(0);
  auto from = dyn_cast<FloatType>(number.getType());
  auto to = dyn_cast<FloatType>(op->getResult(0).getType());
  if (!from || (!selects(from) && !selects(to)))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  FloatType wide = from.getWidth() > 32 || to.getWidth() > 32 ? b.getF64Type()
                                                              : b.getF32Type();
  number = selects(from) ? FloatCodec(b, from, wide).decode(number)
                         : convert(b, number, wide);
  number = selects(to) ? FloatCodec(b, to, wide).encode(number)
                       : convert(b, number, to);
  op->getResult(0).replaceAllUsesWith(number);
  op->erase();
}

void scalars::saturateCast(Operation *op) {
  constexpr double kLargest = 448;
  auto cast = dyn_cast<TruncFOp>(op);
  if (!cast || !isa<Float8E4M3FNType>(cast.getType()))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value number = cast.getIn();
  number =
      MinimumFOp::create(b, number, buildFloat(b, kLargest, number.getType()));
  cast.getInMutable().assign(MaximumFOp::create(
      b, number, buildFloat(b, -kLargest, number.getType())));
}

/// Whether `value` is computed as `model` is. `found` gets what stands for each
/// of the values of the model.
static bool follows(Value value, Value model, IRMapping &found) {
  if (found.contains(model) && !model.getDefiningOp<ConstantOp>())
    return found.lookup(model) == value;
  found.map(model, value);
  Operation *op = value.getDefiningOp();
  Operation *step = model.getDefiningOp();
  if (!step)
    return value.getType() == model.getType();
  return op && op->getName() == step->getName() &&
         value.getType() == model.getType() &&
         op->getAttrDictionary() == step->getAttrDictionary() &&
         llvm::all_of_zip(op->getOperands(), step->getOperands(),
                          [&](Value operand, Value expected) {
                            return follows(operand, expected, found);
                          });
}

/// The number of the type `from` that `last` gives the cast of, or null.
static Value sourceOf(BitcastOp last, FloatType from) {
  auto to = cast<FloatType>(last.getType());
  OwningOpRef<ModuleOp> scratch = ModuleOp::create(last.getLoc());
  Value input = scratch->getBody()->addArgument(from, last.getLoc());
  ImplicitLocOpBuilder b(last.getLoc(), scratch->getBodyRegion());
  Value model = isFp8(to) ? FloatCodec(b, to, from).encode(input)
                          : FloatCodec(b, from, to).decode(input);
  IRMapping found;
  return follows(last, model, found) ? found.lookup(input) : Value();
}

void scalars::contractCasts(Operation *root) {
  Builder types(root->getContext());
  FloatType wide[] = {types.getF32Type(), types.getF64Type()};
  FloatType fp8[] = {types.getType<Float8E4M3FNType>(),
                     types.getType<Float8E5M2Type>()};
  root->walk([&](BitcastOp last) {
    Type to = last.getType();
    if (!isFp8(to) && !llvm::is_contained(wide, to))
      return;
    for (FloatType from : isFp8(to) ? wide : fp8) {
      if (Value number = sourceOf(last, from)) {
        ImplicitLocOpBuilder b(last.getLoc(), last);
        last.replaceAllUsesWith(number = convert(b, number, to));
        saturateCast(number.getDefiningOp());
        return;
      }
    }
  });
}
