// Widens codes to weights, two at a time. An integer code becomes a float by
// being put into the mantissa of a power of two.

#include "Lowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

namespace {

class Widener {
public:
  Widener(Lowering &l, DequantizeOp op)
      : l(l), op(op), encoding(op.getEncoding()),
        half(op.getType().getElementType()), pairType(VectorType::get(2, half)),
        weights(op.getType()) {}

  Registers widenAll();

private:
  /// An i32 and the bit at which the code of register `number` starts.
  std::pair<Value, int64_t> locate(size_t number);
  Value gather(size_t first, int64_t kept = 0);
  /// `(bits & mask) ^ flips`, with these constants in both halves.
  Value pickBits(Value bits, int64_t mask, int64_t flips);
  Value asPair(Value bits) { return l.bitcast(bits, pairType); }
  Value twice(Value number) {
    return asPair(l.pack(Registers(2, {number}), half).front());
  }
  Value twice(double number) {
    return twice(l.constant(l.getFloatAttr(half, number)));
  }
  Register entryOf(Value rows, size_t number);

  Value widenIntegers(size_t first);
  Value widenE2M1(size_t first);
  Value lookUp(size_t first);

  Lowering &l;
  DequantizeOp op;
  StringRef encoding;
  Type half;
  VectorType pairType;
  Distribution weights;
};

} // namespace

std::pair<Value, int64_t> Widener::locate(size_t number) {
  int32_t place = op.getPlaces()[number];
  Register byte = l.registersOf(op.getBytes())[place / 2];
  Value word = byte.value;
  if (auto bytes = dyn_cast<VectorType>(word.getType()))
    word = l.bitcast(word, l.getIntegerType(8 * bytes.getNumElements()));
  return {l.resize(word, l.getI32Type(), false),
          8 * byte.part.value_or(0) + place % 2 * 4};
}

/// The codes of a pair, `kept` bits from the start of each half of an i32. The
/// other bits are anything.
Value Widener::gather(size_t first, int64_t kept) {
  auto [low, lowBit] = locate(first);
  auto [high, highBit] = locate(first + 1);
  lowBit -= kept;
  highBit -= kept;
  auto down = [&](Value word, int64_t bits) {
    return bits == 0 ? word : l.with<LLVM::LShrOp>(word, bits);
  };
  auto join = [&](Value a, Value b) {
    return l.intrinsic("llvm.nvvm.prmt", l.getI32Type(),
                       {a, b, l.i32(lowBit / 8 | (4 + highBit / 8) << 8)});
  };
  bool isLoneByte =
      low == high &&
      !l.registersOf(op.getBytes())[op.getPlaces()[first] / 2].part;
  Value both;
  if (low == high && highBit == lowBit + 16)
    both = down(low, lowBit);
  else if (isLoneByte && lowBit == 0)
    both = l.with<LLVM::MulOp>(low, 1 + (1 << 12));
  else if (lowBit % 8 == highBit % 8)
    both = down(join(low, high), lowBit % 8);
  else
    both = join(down(low, lowBit % 8), down(high, highBit % 8));
  return op.getShift() ? l.pure<LLVM::LShrOp>(both, l.wordOf(op.getShift()))
                       : both;
}

Value Widener::pickBits(Value bits, int64_t mask, int64_t flips) {
  // LLVM would write two instructions, as each takes only one constant.
  auto inHalves = [&](int64_t number) {
    return l.i32(static_cast<int32_t>(number * 0x10001));
  };
  return l.assembly("lop3.b32 $0, $1, $2, $3, 0x6a;", "=r,r,r,r",
                    l.getI32Type(), {bits, inHalves(mask), inHalves(flips)},
                    /*hasSideEffects=*/false)[0];
}

Register Widener::entryOf(Value rows, size_t number) {
  auto [row, col] = weights.registers()[number];
  int64_t run = op.getType().getDimSize(kRows) /
                cast<RankedTensorType>(rows.getType()).getDimSize(kRows);
  return l.registersOf(
      rows)[Distribution(rows.getType()).find({row / run, col}).value()];
}

/// Each step is exact, because the numbers are whole and at most 256.
Value Widener::widenIntegers(size_t first) {
  // The float whose last bit counts 1.
  int64_t power = half.isF16() ? 0x6400 : 0x4300, kept = 0;
  double excess = half.isF16() ? 1024 : 128;
  // The mantissa of f16 also holds the high half of a byte, where it is.
  if (half.isF16() && locate(first).second % 8 == 4 &&
      locate(first + 1).second % 8 == 4)
    std::tie(power, excess, kept) = std::tuple(0x5400, 64, 4);
  bool isSigned = encoding.starts_with("int");
  Value codes = gather(first, kept), numbers;
  if (encoding.ends_with("4")) {
    numbers = asPair(
        pickBits(codes, 0xf << kept, power + (isSigned ? 8 << kept : 0)));
    excess += isSigned ? 8 : 0;
  } else {
    // bf16 has room for 7 bits, so the top one is subtracted from the others.
    numbers = l.pure<LLVM::FSubOp>(
        asPair(pickBits(codes, 0x7f, power)),
        asPair(pickBits(codes, 0x80, power + (isSigned ? 0 : 0x80))));
    excess = isSigned ? 0 : -128;
  }
  if (!op.getZeros())
    return excess == 0 ? numbers : l.pure<LLVM::FSubOp>(numbers, twice(excess));
  // A zero of up to 127 must stay exact when the excess is added.
  if (half.isBF16() && excess > 128)
    numbers = l.pure<LLVM::FSubOp>(numbers, twice(std::exchange(excess, 0)));
  Value zero = twice(l.read(entryOf(op.getZeros(), first)));
  return l.pure<LLVM::FSubOp>(
      numbers, excess == 0 ? zero : l.pure<LLVM::FAddOp>(zero, twice(excess)));
}

/// A code is a sign, and the end of the exponent with the top of the mantissa.
Value Widener::widenE2M1(size_t first) {
  Value codes = l.with<LLVM::AndOp>(gather(first), 0xf000f);
  // One copy of the code has its sign in place, and the other one the rest.
  Value copies = half.isF16()
                     ? l.pure<LLVM::OrOp>(l.with<LLVM::ShlOp>(codes, 9),
                                          l.with<LLVM::ShlOp>(codes, 12))
                     : l.with<LLVM::MulOp>(codes, (1 << 6) + (1 << 12));
  return l.pure<LLVM::FMulOp>(
      asPair(pickBits(copies, half.isF16() ? 0x8e00 : 0x81c0, 0)),
      twice(half.isF16() ? 0x1p14 : 0x1p126));
}

/// A shuffle takes the low five bits of the lane's number.
Value Widener::lookUp(size_t first) {
  Value entry = l.bitcast(twice(l.valueOf(op.getTable())), l.getI32Type());
  Values found;
  for (size_t number : {first, first + 1}) {
    auto [word, bit] = locate(number);
    Value code = bit == 0 ? word : l.with<LLVM::LShrOp>(word, bit);
    if (op.getShift())
      code = l.pure<LLVM::LShrOp>(code, l.wordOf(op.getShift()));
    found.push_back(NVVM::ShflOp::create(l, l.getI32Type(), l.i32(-1), entry,
                                         code, l.i32(kWarpSize - 1),
                                         NVVM::ShflKind::idx, nullptr));
  }
  return asPair(l.intrinsic("llvm.nvvm.prmt", l.getI32Type(),
                            {found[0], found[1], l.i32(0x5410)}));
}

Registers Widener::widenAll() {
  Type scaleType =
      op.getScales() ? op.getScales().getType().getElementType() : half;
  Registers all;
  for (size_t first = 0; first < weights.registers().size(); first += 2) {
    Type element = half;
    Registers numbers;
    if (encoding == "e4m3" || encoding == "e5m2") {
      Type fp8 = encoding == "e4m3" ? Type(l.getType<Float8E4M3FNType>())
                                    : l.getType<Float8E5M2Type>();
      ArrayRef<int32_t> places = op.getPlaces().slice(first, 2);
      numbers = widenFp8(l,
                         pick(l.registersOf(op.getBytes()),
                              {places[0] / 2UL, places[1] / 2UL}),
                         fp8);
      element = l.getF16Type();
    } else {
      Value pair = encoding == "e2m1" ? widenE2M1(first)
                   : op.getTable()    ? lookUp(first)
                                      : widenIntegers(first);
      numbers = {{pair, 0, 0}, {pair, 0, 1}};
    }
    if (element != half || scaleType != half) {
      Values wide = widen(l, numbers, element);
      if (op.getScales())
        for (Value &number : wide)
          number = l.pure<LLVM::FMulOp>(
              number,
              widen(l, entryOf(op.getScales(), first), scaleType).front());
      numbers = narrow(l, wide, half);
    } else if (op.getScales()) {
      Value pair =
          l.pure<LLVM::FMulOp>(asPair(l.pack(numbers, half).front()),
                               twice(l.read(entryOf(op.getScales(), first))));
      numbers = {{pair, 0, 0}, {pair, 0, 1}};
    }
    all.append(numbers);
  }
  return all;
}

void raddle::tile::lower(Lowering &l, DequantizeOp op) {
  l.define(op, Widener(l, op).widenAll());
}
