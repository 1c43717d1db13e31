// `cvt`: one general routine, and vector shortcuts for the common forms.

#include "Instructions/Opcodes.h"

namespace raddle::sim {
namespace {

using enum Type;

/// The variant of a conversion that rounds to a whole number.
constexpr uint8_t toIntegral = 1;

double roundToIntegral(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Zero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  default:
    return std::nearbyint(value);
  }
}

uint64_t clampInteger(__int128_t value, unsigned bits, bool withSign) {
  __int128_t limit = __int128_t(1) << (bits - withSign);
  return std::clamp<__int128_t>(value, withSign ? -limit : 0, limit - 1);
}

uint64_t convertInteger(const Modes &modes, Type to, Type from, uint64_t bits) {
  bits = extend(bits, bitsOf(from), isSigned(from));
  bool negative = isSigned(from) && int64_t(bits) < 0;
  if (isFloat(to) && modes.saturate)
    return encode(formatOf(to), bits && !negative);
  if (isFloat(to))
    return encodeScaled(formatOf(to), negative, negative ? -bits : bits, 0,
                        modes.rounding, false);
  if (!modes.saturate)
    return extend(bits, bitsOf(to), isSigned(to));
  return clampInteger(negative ? __int128_t(int64_t(bits)) : bits, bitsOf(to),
                      isSigned(to));
}

/// To a ue8m0, which is the exponent of an f32.
uint64_t roundToPowerOfTwo(const Modes &modes, double value) {
  if (std::isnan(value))
    return 0xff;
  float size = std::fabs(float(value));
  uint32_t code = std::bit_cast<uint32_t>(size) >> 23;
  code += modes.rounding == Rounding::Up && decodePowerOfTwo(code) < size;
  return std::min(code, 0xffU - modes.saturateFinite);
}

uint64_t convertFloat(const Modes &modes, Type to, Type from, uint64_t bits) {
  if (modes.flush && from == F32)
    bits = flushSubnormal(f32Format, bits);
  double value =
      from == UE8M0 ? decodePowerOfTwo(bits) : decode(formatOf(from), bits);
  if (to == UE8M0)
    return roundToPowerOfTwo(modes, value);
  if (modes.variant == toIntegral)
    value = roundToIntegral(value, modes.rounding);
  if (!isFloat(to)) {
    if (std::isnan(value))
      return from == F64 || bitsOf(to) == 64
                 ? extend(uint64_t(1) << (bitsOf(to) - 1), bitsOf(to),
                          isSigned(to))
                 : 0;
    return clampInteger(__int128_t(std::clamp(value, -0x1p65, 0x1p65)),
                        bitsOf(to), isSigned(to));
  }
  if (modes.saturate)
    value = clampToUnit(value);
  if (modes.relu && value <= 0)
    value = 0;
  bits = encode(formatOf(to), value, modes.rounding, modes.saturateFinite);
  if (to == TF32)
    return bits << 13;
  return modes.flush && to == F32 ? flushSubnormal(f32Format, bits) : bits;
}

void convert(Warp &warp, const Instruction &instruction, Mask lanes) {
  const Modes &modes = instruction.modes;
  Type to = elementOf(modes.type), from = elementOf(modes.sourceType);
  auto element = isFloat(from) ? convertFloat : convertInteger;
  unsigned sourceBits = bitsOf(modes.sourceType);
  for (unsigned lane : LanesOf{lanes}) {
    uint64_t low =
        readBits(warp.input(instruction, instruction.inputs.size() - 1), lane,
                 sourceBits);
    uint64_t result = element(modes, to, from, low);
    if (to != modes.type) {
      uint64_t high = from == F32 ? (*warp.input(instruction, 0))[lane]
                                  : low >> bitsOf(from);
      result |= element(modes, to, from, high) << bitsOf(to);
    }
    writeBits(warp.output(instruction, 0), lane, bitsOf(modes.type), result);
  }
}

template <Format F, bool Saturate>
Handler narrowing(Type to) {
  if (!isPacked(to))
    return fastLanewise([](float a) { return narrow<F, Saturate>(a); });
  return fastLanewise([](float high, float low) {
    return narrow<F, Saturate>(high) << F.width() | narrow<F, Saturate>(low);
  });
}

template <Format F>
Handler widening() {
  return fastLanewise([](uint32_t bits) {
    float value = widen<F>(bits);
    return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);
  });
}

Handler integerShortcut(Type to, Type from) {
  if (bitsOf(from) == 64 && bitsOf(to) == 32)
    return fastLanewise([](uint32_t a) { return a; });
  if (bitsOf(from) == 8 || bitsOf(to) < 16)
    return nullptr;
  return forInteger(from, [&]<typename From>(From) {
    if (bitsOf(to) == 64)
      return fastLanewise([](From a) { return int64_t(a); });
    if (bitsOf(to) == 32)
      return fastLanewise([](From a) { return int32_t(a); });
    return to == S16 ? lanewise([](From a) { return int16_t(a); })
                     : lanewise([](From a) { return uint16_t(a); });
  });
}

/// A vector form of the conversion, or null.
Handler shortcut(const Modes &modes) {
  Type to = modes.type, from = modes.sourceType;
  if (modes.saturate || modes.flush || modes.relu || modes.variant)
    return nullptr;
  if (!isFloat(to))
    return integerShortcut(to, from);
  if (to == TF32 && modes.rounding == Rounding::NearestAway &&
      !modes.saturateFinite)
    return fastLanewise([](float a) {
      uint32_t bits = std::bit_cast<uint32_t>(a);
      return (std::isnan(a) ? 0x7fffffff : bits + 0x1000) & ~0x1fffU;
    });
  if (modes.rounding != Rounding::Nearest)
    return nullptr;
  if (to == F32 && from == S32)
    return fastLanewise([](int32_t a) { return float(a); });
  if (to == F32 && (from == F16 || from == BF16))
    return from == F16 ? widening<f16Format>() : widening<bf16Format>();
  if (from != F32)
    return nullptr;
  if (to == E4M3x2)
    return narrowing<e4m3Format, true>(to);
  if (elementOf(to) == F16 && !modes.saturateFinite)
    return narrowing<f16Format, false>(to);
  if (elementOf(to) == BF16 && !modes.saturateFinite)
    return narrowing<bf16Format, false>(to);
  return nullptr;
}

bool isByteFloat(Type type) { return type == E4M3x2 || type == E5M2x2; }
bool isBlackwellFloat(Type type) { return type >= E3M2x2 && type <= UE8M0x2; }

void checkBlackwellTypes(Decoder &d, Type to, Type from) {
  d.requireFamily(d.builder.module.target.sm < 120 ? 100 : 120, 86);
  if (isBlackwellFloat(from) ? to != (from == UE8M0x2 ? BF16x2 : F16x2)
                             : from != F32 && (from != BF16x2 || to != UE8M0x2))
    d.unsupported();
  if (to == UE8M0x2 ? !d.has("rz") && !d.has("rp") : !d.has("rn"))
    d.fail("the conversion does not have this rounding mode");
  if (isBlackwellFloat(to) && to != UE8M0x2 && !d.modes.saturateFinite)
    d.fail("a conversion to fewer than 8 bits requires .satfinite");
}

/// Rejects the pairs of types that do not exist, or not on this target.
void checkTypes(Decoder &d, Type to, Type from) {
  if (isBlackwellFloat(to) || isBlackwellFloat(from))
    return checkBlackwellTypes(d, to, from);
  if (from == BF16x2)
    d.unsupported();
  if (isByteFloat(from) ? to != F16x2
      : isByteFloat(to)
          ? from != F32 && from != F16x2
          : isPacked(from) || ((isPacked(to) || to == TF32) && from != F32))
    d.unsupported();
  if (isByteFloat(to) || isByteFloat(from))
    d.require(89, d.builder.module.target.sm == 89 ? 81 : 78);
  else if ((to == BF16 && from != F32) || (from == BF16 && to != F32))
    d.require(90, 78);
  else if (from == BF16)
    d.require(80, 71);
  else if (to == BF16 || to == TF32 || isPacked(to) || d.modes.relu)
    d.require(80, 70);
  if (isByteFloat(to) && !d.modes.saturateFinite)
    d.fail("a conversion to fp8 requires .satfinite");
  if (!isByteFloat(to) && d.modes.saturateFinite)
    d.require(80, 81);
}

void takeConversionRounding(Decoder &d, Type to, Type from) {
  std::optional<Rounding> rounding;
  if (isFloat(from) && (!isFloat(to) || to == from)) {
    std::optional<unsigned> integral = d.takeAny({"rni", "rzi", "rmi", "rpi"});
    if (!integral && !isFloat(to))
      d.fail("an integer rounding mode is required");
    d.modes.variant = integral ? toIntegral : 0;
    rounding = Rounding(integral.value_or(0));
  } else if (to == TF32 && d.take("rna")) {
    rounding = Rounding::NearestAway;
  } else if (isFloat(to)) {
    if (to == TF32)
      d.require(90, 78);
    rounding = d.takeRounding();
    if (!rounding && (!isFloat(from) || bitsOf(elementOf(to)) < bitsOf(from)))
      d.fail("a rounding mode is required");
  }
  d.modes.rounding = rounding.value_or(Rounding::Nearest);
}

/// `cvt.pack`: saturates two integers and packs them below the bits of a third.
void decodePack(Decoder &d) {
  d.takeOne({"sat"});
  d.modes.type = d.takeType({U4, S4, U8, S8, U16, S16});
  d.takeType({S32});
  Slot rest =
      bitsOf(d.modes.type) < 16 ? d.use(3, d.takeType({B32})) : d.literal(0);
  d.emit(lanewise([](const Modes &modes, int32_t a, int32_t b, uint32_t c) {
           unsigned bits = bitsOf(modes.type);
           auto field = [&](int32_t value) {
             return extend(clampInteger(value, bits, isSigned(modes.type)),
                           bits, false);
           };
           return uint32_t((uint64_t(c) << bits | field(a)) << bits | field(b));
         }),
         {d.def(0, B32)}, {d.use(1, S32), d.use(2, S32), rest});
}

void decodeConvert(Decoder &d) {
  if (d.take("pack"))
    return decodePack(d);
  Modes &modes = d.modes;
  Type to = modes.type =
      d.takeType({U8,     U16,    U32,    U64,    S8,      S16,   S32,
                  S64,    F16,    BF16,   TF32,   F32,     F64,   E4M3x2,
                  E5M2x2, E3M2x2, E2M3x2, E2M1x2, UE8M0x2, F16x2, BF16x2});
  Type from = modes.sourceType =
      d.takeType({U8,     U16,    U32,    U64,     S8,    S16,    S32,
                  S64,    F16,    BF16,   F32,     F64,   E4M3x2, E5M2x2,
                  E3M2x2, E2M3x2, E2M1x2, UE8M0x2, F16x2, BF16x2});
  modes.flush = d.take("ftz");
  modes.saturate = d.take("sat");
  modes.relu = isFloat(from) && isFloat(to) && d.take("relu");
  modes.saturateFinite = isFloat(from) && isFloat(to) && d.take("satfinite");
  checkTypes(d, to, from);
  takeConversionRounding(d, to, from);

  Handler fast = shortcut(modes);
  if (isPacked(to) && from == F32)
    d.emitPlain(fast ? fast : convert, to, {from, from});
  else
    d.emitPlain(fast ? fast : convert, to, {from});
}

} // namespace

void addConvertOpcodes(OpcodeTable &table) {
  table.general.emplace("cvt", decodeConvert);
}

} // namespace raddle::sim
