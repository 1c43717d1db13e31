// `arith` and `math` ops, register by register. Floats compute in f32 and round
// after each op; a product and a sum never contract into an FMA.

#include "Lowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle::tile;

using LLVM::ICmpPredicate;

/// Index arithmetic that keeps the constant apart, where it can.
static std::optional<Register> foldIndex(Lowering &l, Operation *op, Register a,
                                         Register b) {
  if (isa<arith::AddIOp>(op))
    return Register{l.add(a.value, b.value), a.offset + b.offset};
  if (isa<arith::MulIOp>(op) && !a.value)
    std::swap(a, b);
  int64_t offset = 0;
  if (isa<arith::MulIOp>(op) && !b.value &&
      !llvm::MulOverflow(a.offset, b.offset, offset))
    return Register{l.scale(a.value, b.offset), offset};
  return std::nullopt;
}

/// Signed division that rounds towards `direction` times infinity.
static Value divideRounding(Lowering &l, Value a, Value b, int64_t direction) {
  Value quotient = l.pure<LLVM::SDivOp>(a, b);
  Value inexact = l.compare(ICmpPredicate::ne, l.pure<LLVM::SRemOp>(a, b), 0);
  Value wentBack =
      l.compare(direction > 0 ? ICmpPredicate::sge : ICmpPredicate::slt,
                l.pure<LLVM::XOrOp>(a, b), 0);
  return l.select(l.both(inexact, wentBack),
                  l.with<LLVM::AddOp>(quotient, direction), quotient);
}

static Value divideUp(Lowering &l, Value a, Value b) {
  Value inexact = l.compare(ICmpPredicate::ne, l.pure<LLVM::URemOp>(a, b), 0);
  return l.add(l.pure<LLVM::UDivOp>(a, b),
               l.resize(inexact, a.getType(), false));
}

namespace {

/// Finds the rule for an op among those listed one after another.
struct Rules {
  Lowering &l;
  Operation *op;
  ValueRange x;
  Value result;

  template <typename From, typename To>
  Rules &binary() {
    return when<From>([&](From) { return l.pure<To>(x[0], x[1]); });
  }
  template <typename From, typename Build>
  Rules &when(Build build) {
    if (auto typed = dyn_cast<From>(op))
      result = build(typed);
    return *this;
  }
};

} // namespace

/// `op` on one register of each operand, with narrower floats as f32.
static Value lowerScalar(Lowering &l, Operation *op, ValueRange x, Type type) {
  using namespace arith;
  auto extend = [&](auto) { return l.resize(x[0], type, /*isSigned=*/true); };
  auto fill = [&](auto) { return l.resize(x[0], type, /*isSigned=*/false); };
  auto toFloat = [&](Operation *cast) {
    if (type.isF64())
      return x[0].getType().isF32() ? l.pure<LLVM::FPExtOp>(type, x[0])
             : isa<SIToFPOp>(cast)  ? l.pure<LLVM::SIToFPOp>(type, x[0])
                                    : l.pure<LLVM::UIToFPOp>(type, x[0]);
    if (x[0].getType().isF32())
      return x[0];
    return approach(l, x[0], isa<SIToFPOp>(cast),
                    getElementTypeOrSelf(cast->getResult(0)));
  };
  auto toInteger = [&](Operation *cast) {
    // LLVM 22 converts to i1 by comparing the bits with zero.
    Type word = type.isInteger(64) ? type : l.getI32Type();
    return l.resize(isa<FPToSIOp>(cast) ? l.pure<LLVM::FPToSIOp>(word, x[0])
                                        : l.pure<LLVM::FPToUIOp>(word, x[0]),
                    type, /*isSigned=*/false);
  };
  auto compareIntegers = [&](CmpIOp compare) {
    return l.pure<LLVM::ICmpOp>(
        static_cast<ICmpPredicate>(compare.getPredicate()), x[0], x[1]);
  };
  auto compareFloats = [&](CmpFOp compare) {
    return l.pure<LLVM::FCmpOp>(
        static_cast<LLVM::FCmpPredicate>(compare.getPredicate()), x[0], x[1]);
  };
  auto divide = [&](DivFOp division) {
    if (type.isF32() &&
        bitEnumContainsAny(division.getFastmath(),
                           FastMathFlags::arcp | FastMathFlags::afn))
      return l.intrinsic("llvm.nvvm.div.full", type, x);
    return l.pure<LLVM::FDivOp>(x[0], x[1]);
  };
  Value result =
      Rules{l, op, x}
          .binary<AddIOp, LLVM::AddOp>()
          .binary<SubIOp, LLVM::SubOp>()
          .binary<MulIOp, LLVM::MulOp>()
          .binary<DivSIOp, LLVM::SDivOp>()
          .binary<DivUIOp, LLVM::UDivOp>()
          .binary<RemSIOp, LLVM::SRemOp>()
          .binary<RemUIOp, LLVM::URemOp>()
          .binary<AndIOp, LLVM::AndOp>()
          .binary<OrIOp, LLVM::OrOp>()
          .binary<XOrIOp, LLVM::XOrOp>()
          .binary<ShLIOp, LLVM::ShlOp>()
          .binary<ShRSIOp, LLVM::AShrOp>()
          .binary<ShRUIOp, LLVM::LShrOp>()
          .binary<MaxSIOp, LLVM::SMaxOp>()
          .binary<MaxUIOp, LLVM::UMaxOp>()
          .binary<MinSIOp, LLVM::SMinOp>()
          .binary<MinUIOp, LLVM::UMinOp>()
          .binary<AddFOp, LLVM::FAddOp>()
          .binary<SubFOp, LLVM::FSubOp>()
          .binary<MulFOp, LLVM::FMulOp>()
          .binary<MaximumFOp, LLVM::MaximumOp>()
          .binary<MinimumFOp, LLVM::MinimumOp>()
          .binary<MaxNumFOp, LLVM::MaxNumOp>()
          .binary<MinNumFOp, LLVM::MinNumOp>()
          .when<NegFOp>([&](auto) { return l.pure<LLVM::FNegOp>(x[0]); })
          .when<SIToFPOp>(toFloat)
          .when<UIToFPOp>(toFloat)
          .when<FPToSIOp>(toInteger)
          .when<FPToUIOp>(toInteger)
          .when<DivFOp>(divide)
          .when<CmpIOp>(compareIntegers)
          .when<CmpFOp>(compareFloats)
          .when<ExtSIOp>(extend)
          .when<IndexCastOp>(extend)
          .when<ExtUIOp>(fill)
          .when<TruncIOp>(fill)
          .when<IndexCastUIOp>(fill)
          .when<ExtFOp>(toFloat)
          .when<TruncFOp>(toFloat)
          .when<BitcastOp>([&](auto) { return l.bitcast(x[0], type); })
          .when<SelectOp>([&](auto) { return l.select(x[0], x[1], x[2]); })
          .when<CeilDivUIOp>([&](auto) { return divideUp(l, x[0], x[1]); })
          .when<CeilDivSIOp>(
              [&](auto) { return divideRounding(l, x[0], x[1], 1); })
          .when<FloorDivSIOp>(
              [&](auto) { return divideRounding(l, x[0], x[1], -1); })
          .result;
  return result ? result : lowerMath(l, op, x);
}

static LogicalResult lowerConstant(Lowering &l, arith::ConstantOp op) {
  Register reg;
  Type type = l.scalarType(op.getType());
  if (auto number = dyn_cast<FloatAttr>(op.getValue())) {
    reg.value = l.constant(
        type == op.getType()
            ? op.getValue()
            : l.getIntegerAttr(type, number.getValue().bitcastToAPInt()));
  } else if (auto number = dyn_cast<IntegerAttr>(op.getValue())) {
    if (op.getType().isIndex())
      reg.offset = number.getInt();
    else
      reg.value = l.constant(number);
  } else {
    return op.emitOpError() << "must be a scalar in a kernel";
  }
  l.define(op, Registers{reg});
  return success();
}

static bool fitsRegister(Type type) {
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return isa<IndexType, Float64Type, Float32Type, Float16Type, BFloat16Type,
             Float8E4M3FNType, Float8E5M2Type>(type);
}

static LogicalResult refuse(Operation *op, Type type) {
  return op->emitOpError() << "on " << type << " is not supported in a kernel";
}

static LogicalResult checkSupported(Operation *op) {
  if (!op->hasTrait<OpTrait::Elementwise>() || op->getNumResults() != 1)
    return op->emitOpError() << "is not supported in a kernel";
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults())) {
    Type type = value.getType();
    if (!fitsRegister(isTile(type) ? getElementTypeOrSelf(type) : type))
      return refuse(op, type);
  }
  auto rounding = dyn_cast<arith::ArithRoundingModeInterface>(op);
  if (rounding && rounding.getRoundingModeAttr() &&
      rounding.getRoundingModeAttr().getValue() !=
          arith::RoundingMode::to_nearest_even)
    return op->emitOpError() << "supports only rounding to nearest even";
  return success();
}

static bool comparesWithIota(arith::CmpIOp op) {
  return llvm::is_contained(
             {arith::CmpIPredicate::slt, arith::CmpIPredicate::sle},
             op.getPredicate()) &&
         llvm::any_of(op.getOperands(), [](Value operand) {
           if (auto broadcast = operand.getDefiningOp<BroadcastOp>())
             operand = broadcast.getInput();
           return operand.getDefiningOp<IotaOp>() != nullptr;
         });
}

/// With the thread's origin on the other side, each coordinate is an immediate.
static Values compareOffsets(Lowering &l, arith::CmpIOp op) {
  Values results;
  for (auto [a, b] : llvm::zip_equal(l.registersOf(op.getLhs()),
                                     l.registersOf(op.getRhs()))) {
    Value distance = l.pure<LLVM::SubOp>(l.read({a.value}), l.read({b.value}));
    results.push_back(
        l.compare(static_cast<LLVM::ICmpPredicate>(op.getPredicate()), distance,
                  b.offset - a.offset));
  }
  return results;
}

/// A sum, difference or product of halves takes one instruction for two. That
/// rounds once, to the same result as a detour through f32.
static bool lowerInPairs(Lowering &l, Operation *op) {
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (!isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op) ||
      !element.isFloat(16) || l.registersOf(op->getOperand(0)).size() % 2 != 0)
    return false;
  auto pair = VectorType::get(2, element);
  Values left = l.pack(l.registersOf(op->getOperand(0)), element);
  Values right = l.pack(l.registersOf(op->getOperand(1)), element);
  Registers registers;
  for (auto [a, b] : llvm::zip_equal(left, right)) {
    Value both = lowerScalar(
        l, op, Values{l.bitcast(a, pair), l.bitcast(b, pair)}, pair);
    registers.append({{both, 0, 0}, {both, 0, 1}});
  }
  l.define(op->getResult(0), registers);
  return true;
}

/// A cast to bf16 and straight back takes one instruction: in the upper half of
/// a word whose lower half is 0, a bf16 is an f32.
static bool lowerRoundTrip(Lowering &l, Operation *op) {
  auto cast = isa<arith::ExtFOp>(op)
                  ? op->getOperand(0).getDefiningOp<arith::TruncFOp>()
                  : nullptr;
  if (!cast || !cast->hasOneUse() || cast->getBlock() != op->getBlock() ||
      !getElementTypeOrSelf(cast).isBF16() ||
      !getElementTypeOrSelf(cast.getIn()).isF32() ||
      !getElementTypeOrSelf(op->getResult(0)).isF32())
    return false;
  Values values = l.valuesOf(cast.getIn());
  for (Value &value : values)
    value = l.bitcast(
        narrow(l, Values{l.f32(0), value}, l.getBF16Type()).front().value,
        l.getF32Type());
  l.define(op->getResult(0), values);
  return true;
}

LogicalResult raddle::tile::lowerElementwise(Lowering &l, Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return lowerConstant(l, constant);
  if (failed(checkSupported(op)))
    return failure();
  Value result = op->getResult(0);
  Type element = getElementTypeOrSelf(result);

  if (element.isIndex() && op->getNumOperands() == 2) {
    Registers registers;
    for (auto [a, b] : llvm::zip_equal(l.registersOf(op->getOperand(0)),
                                       l.registersOf(op->getOperand(1)))) {
      std::optional<Register> folded = foldIndex(l, op, a, b);
      registers.push_back(
          folded ? *folded
                 : Register{lowerScalar(l, op, {l.read(a), l.read(b)},
                                        l.indexType)});
    }
    l.define(result, registers);
    return success();
  }

  if (auto compare = dyn_cast<arith::CmpIOp>(op);
      compare && comparesWithIota(compare)) {
    l.define(result, compareOffsets(l, compare));
    return success();
  }

  if (auto cast = dyn_cast<arith::ExtFOp>(op); cast && element.isF16()) {
    l.define(result, widenFp8(l, l.registersOf(cast.getIn()),
                              getElementTypeOrSelf(cast.getIn())));
    return success();
  }

  if (lowerInPairs(l, op) || lowerRoundTrip(l, op))
    return success();

  auto computesInF32 = [&](Type type) {
    return type.isFloat() && !type.isF64() &&
           !isa<arith::SelectOp, arith::BitcastOp>(op);
  };
  size_t count = 1;
  SmallVector<Values> operands;
  for (Value operand : op->getOperands()) {
    Type from = getElementTypeOrSelf(operand);
    operands.push_back(computesInF32(from)
                           ? widen(l, l.registersOf(operand), from)
                           : l.valuesOf(operand));
    count = std::max(count, operands.back().size());
  }
  bool rounds = computesInF32(element);
  Values values;
  for (size_t reg : llvm::seq(count)) {
    // The condition of a select may be a scalar.
    auto scalars = llvm::map_to_vector(
        operands, [&](const Values &all) { return all[reg % all.size()]; });
    values.push_back(lowerScalar(
        l, op, scalars, rounds ? l.getF32Type() : l.scalarType(element)));
    if (!values.back())
      return refuse(op, getElementTypeOrSelf(op->getOperand(0)));
  }
  if (rounds)
    l.define(result, narrow(l, values, element));
  else
    l.define(result, values);
  return success();
}
