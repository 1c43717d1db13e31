// Conversions between f32 and the narrower floats, two elements at a time where
// the hardware has that.

#include "Lowering.h"

using namespace mlir;
using namespace raddle::tile;
using namespace mlir::LLVM;

/// Rounds to nearest even. e4m3 saturates and e5m2 overflows to infinity.
static Value encodeFp8(Lowering &l, Value value, Type element) {
  bool isE4M3 = isa<Float8E4M3FNType>(element);
  int mantissa = isE4M3 ? 3 : 2;
  int bias = isE4M3 ? 7 : 15;
  int dropped = 23 - mantissa;
  Type i32 = l.getI32Type();
  Value magnitude = l.pure<FAbsOp>(value);
  Value bits = l.bitcast(magnitude, i32);

  Value rounding = l.with<AddOp>(l.bits(bits, dropped, 2),
                                 (int64_t{1} << (dropped - 1)) - 1);
  Value normal = l.with<SubOp>(l.with<LShrOp>(l.add(bits, rounding), dropped),
                               (127 - bias) << mantissa);
  // When added to this number, an f32 has the ulp of a subnormal fp8.
  Value anchor = l.f32(std::ldexp(1.0F, dropped + 1 - bias));
  Value subnormal =
      l.bits(l.bitcast(l.pure<FAddOp>(magnitude, anchor), i32), 0, 128);
  Value code =
      l.select(l.compare(ICmpPredicate::ult, bits, (128 - bias) << 23),
               subnormal, l.with<UMinOp>(normal, isE4M3 ? 0x7e : 0x7c));
  code = l.select(l.pure<FCmpOp>(FCmpPredicate::uno, value, value), l.i32(0x7f),
                  code);
  Value sign = l.with<AndOp>(l.with<LShrOp>(l.bitcast(value, i32), 24), 0x80);
  return l.resize(l.pure<OrOp>(code, sign), l.getI8Type(), false);
}

/// A bf16 is the top of an f32, so it need not be taken out of its word first.
static Value widenInPair(Lowering &l, Register reg) {
  Value word = l.bitcast(reg.value, l.getI32Type());
  return l.bitcast(reg.part == 0 ? l.with<ShlOp>(word, 16)
                                 : l.with<AndOp>(word, -0x10000),
                   l.getF32Type());
}

static bool convertsInHardware(const Lowering &l, Type element) {
  // The hardware's cast to e5m2 saturates, and Raddle's must not.
  return l.chip.hasFp8 && isa<Float8E4M3FNType>(element);
}

/// `codes` has an e4m3 code in each half, with its sign extended. That code is
/// a sign and the top of an f16, with another bias.
static Value decodeE4M3(Lowering &l, Value codes) {
  auto pair = [&](Value word) {
    return l.bitcast(word, VectorType::get(2, l.getF16Type()));
  };
  Value small = pair(
      l.with<AndOp>(l.with<ShlOp>(codes, 7), static_cast<int32_t>(0xbf80bf80)));
  // Times 36000, only the code of NaN overflows, and infinity times 0 is NaN.
  constexpr int64_t kTwice256 = 0x5c005c00, kTwice36000 = 0x78657865;
  return l.pure<FMAOp>(l.pure<FMulOp>(small, pair(l.i32(kTwice36000))),
                       pair(l.i32(0)),
                       l.pure<FMulOp>(small, pair(l.i32(kTwice256))));
}

/// One, two or four codes as pairs of f16.
static Values decodeWord(Lowering &l, ArrayRef<Register> codes, Type element) {
  Type i32 = l.getI32Type();
  Value word = codes.front().value;
  std::array<int64_t, 4> bytes = {0, 1, 2, 3};
  if (word.getType() == VectorType::get(4, l.getI8Type()) &&
      llvm::all_of(codes, [&](Register code) { return code.value == word; })) {
    llvm::transform(codes, bytes.begin(),
                    [](Register code) { return code.part.value(); });
    word = l.bitcast(word, i32);
  } else {
    word = l.resize(l.pack(codes, l.getI8Type()).front(), i32, false);
  }
  constexpr int64_t kZero = 4, kSign = 8;
  auto permute = [&](std::array<int64_t, 4> from) {
    Value picks = l.i32(from[0] | from[1] << 4 | from[2] << 8 | from[3] << 12);
    return l.intrinsic("llvm.nvvm.prmt", i32, {word, l.i32(0), picks});
  };
  Values pairs;
  if (!convertsInHardware(l, element)) {
    for (size_t first = 0; first < codes.size(); first += 2) {
      auto [low, high] = std::pair(bytes[first], bytes[first + 1]);
      // An e5m2 code is the top of an f16.
      pairs.push_back(
          isa<Float8E5M2Type>(element)
              ? l.bitcast(permute({kZero, low, kZero, high}),
                          VectorType::get(2, l.getF16Type()))
              : decodeE4M3(l, permute({low, low | kSign, high, high | kSign})));
    }
    return pairs;
  }
  Value halves = l.bitcast(
      bytes == std::array<int64_t, 4>{0, 1, 2, 3} ? word : permute(bytes),
      VectorType::get(2, l.getI16Type()));
  for (size_t first = 0; first < codes.size(); first += 2)
    pairs.push_back(l.intrinsic("llvm.nvvm.e4m3x2.to.f16x2.rn",
                                VectorType::get(2, l.getF16Type()),
                                l.read({halves, 0, first / 2})));
  return pairs;
}

Registers raddle::tile::widenFp8(Lowering &l, ArrayRef<Register> registers,
                                 Type element) {
  Registers halves;
  while (!registers.empty()) {
    size_t count = llvm::bit_floor(std::min<size_t>(registers.size(), 4));
    for (Value pair : decodeWord(l, registers.take_front(count), element))
      halves.append({{pair, 0, 0}, {pair, 0, 1}});
    halves.pop_back_n(count % 2);
    registers = registers.drop_front(count);
  }
  return halves;
}

Values raddle::tile::widen(Lowering &l, ArrayRef<Register> registers,
                           Type element) {
  if (element.isFloat(8))
    return widen(l, widenFp8(l, registers, element), l.getF16Type());
  Values values;
  Type f32 = l.getF32Type();
  for (Register reg : registers) {
    if (element.isBF16() && reg.part) {
      values.push_back(widenInPair(l, reg));
      continue;
    }
    Value value = l.read(reg);
    if (!element.isF32())
      value = l.pure<FPExtOp>(f32, value);
    values.push_back(value);
  }
  return values;
}

Registers raddle::tile::narrow(Lowering &l, ValueRange values, Type element) {
  Registers registers;
  bool isHalf = element.isFloat(16);
  for (; (isHalf || convertsInHardware(l, element)) && values.size() >= 2;
       values = values.drop_front(2)) {
    StringRef name = "llvm.nvvm.ff.to.e4m3x2.rn";
    if (isHalf)
      name =
          element.isF16() ? "llvm.nvvm.ff2f16x2.rn" : "llvm.nvvm.ff2bf16x2.rn";
    auto pairType = VectorType::get(2, l.scalarType(element));
    // These instructions take the upper half first.
    Value pair = l.intrinsic(name, isHalf ? Type(pairType) : l.getI16Type(),
                             {values[1], values[0]});
    pair = l.bitcast(pair, pairType);
    registers.append({{pair, 0, 0}, {pair, 0, 1}});
  }
  for (Value value : values) {
    if (element.isFloat(8))
      value = encodeFp8(l, value, element);
    else if (isHalf)
      value = l.pure<FPTruncOp>(element, value);
    registers.push_back({value});
  }
  return registers;
}

Value raddle::tile::approach(Lowering &l, Value number, bool isSigned,
                             Type element) {
  Type f32 = l.getF32Type();
  Type from = number.getType();
  if (from.isF64() && element.isF32())
    return l.pure<FPTruncOp>(f32, number);
  // Every integer that f32 must round is beyond the range of f16 and fp8.
  if (from.isInteger() &&
      (from.getIntOrFloatBitWidth() < 32 || !element.isBF16()))
    return isSigned ? l.pure<SIToFPOp>(f32, number)
                    : l.pure<UIToFPOp>(f32, number);
  // Round to odd, so that the next rounding cannot see a false tie.
  std::string name = from.isF64() ? "d" : isSigned ? "" : "u";
  if (from.isInteger())
    name += from.isInteger(64) ? "ll" : "i";
  Value down = l.intrinsic("llvm.nvvm." + name + "2f.rm", f32, number);
  Value up = l.intrinsic("llvm.nvvm." + name + "2f.rp", f32, number);
  Value last = l.bits(l.bitcast(down, l.getI32Type()), 0, 2);
  return l.select(l.compare(ICmpPredicate::ne, last, 0), down, up);
}
