// Floating-point arithmetic. An operation is a function object on float or
// double; the wrappers here add the types and modifiers. The `.approx` forms
// are as exact as the host makes them, unless the ISA says otherwise.

#include "Instructions/Opcodes.h"

#include <functional>

namespace raddle::sim {
namespace {

using enum Type;

template <typename T, size_t>
using Repeat = T;

SIM_INLINE float canonical(float value) {
  return std::isnan(value) ? std::bit_cast<float>(0x7fffffff) : value;
}

template <typename Op, typename... Floats>
SIM_INLINE float withModes(const Modes &modes, Floats... x) {
  float result = Op()((modes.flush ? flushSubnormal(x) : x)...);
  result = modes.flush ? flushSubnormal(result) : result;
  return modes.saturate ? clampToUnit(result) : canonical(result);
}

double decodeHalf(const Modes &modes, Format format, uint32_t bits) {
  return decode(format, modes.flush ? flushSubnormal(format, bits) : bits);
}

uint32_t encodeHalf(const Modes &modes, Format format, double value) {
  if (modes.saturate)
    value = clampToUnit(value);
  if (modes.relu && value < 0)
    value = 0;
  uint64_t bits = encode(format, value);
  return modes.flush ? flushSubnormal(format, bits) : bits;
}

/// `Op` computes f32 and f64. `HalfOp` computes the 16-bit types, in doubles.
template <typename Op, typename HalfOp, size_t... I>
Handler handlerFor(const Modes &modes, std::index_sequence<I...>) {
  if (modes.type == F64)
    return lanewise([](Repeat<double, I>... x) { return Op()(x...); });
  if (modes.type == F32 && !modes.flush && !modes.saturate)
    return fastLanewise(
        [](Repeat<float, I>... x) { return canonical(Op()(x...)); });
  if (modes.type == F32)
    return fastLanewise([](const Modes &modes, Repeat<float, I>... x) {
      return withModes<Op>(modes, x...);
    });
  return lanewise([](const Modes &modes, Repeat<uint32_t, I>... x) {
    Format format = formatOf(modes.type);
    uint32_t result = 0;
    for (unsigned shift = 0; shift < bitsOf(modes.type); shift += 16)
      result |= encodeHalf(modes, format,
                           HalfOp()(decodeHalf(modes, format, x >> shift)...))
                << shift;
    return result;
  });
}

void runWithHostRounding(Warp &warp, const Instruction &instruction,
                         Mask lanes) {
  constexpr std::array<unsigned, 4> hostModes = {
      _MM_ROUND_NEAREST, _MM_ROUND_TOWARD_ZERO, _MM_ROUND_DOWN, _MM_ROUND_UP};
  _MM_SET_ROUNDING_MODE(hostModes[unsigned(instruction.modes.rounding)]);
  instruction.inner(warp, instruction, lanes);
  _MM_SET_ROUNDING_MODE(_MM_ROUND_NEAREST);
}

void applyRounding(Step &step) {
  Instruction &instruction = step.instruction;
  if (instruction.modes.rounding != Rounding::Nearest)
    instruction.inner = std::exchange(instruction.execute, runWithHostRounding);
}

template <typename Op, unsigned Arity, typename HalfOp = Op>
void emitOperation(Decoder &d) {
  applyRounding(d.emitUniform(
      handlerFor<Op, HalfOp>(d.modes, std::make_index_sequence<Arity>()),
      Arity));
}

bool isHalf(Type type) { return bitsOf(elementOf(type)) == 16; }
bool isBrainFloat(Type type) { return elementOf(type) == BF16; }

/// Takes the type, and `.ftz` where the type has it.
Type takeFloat(Decoder &d,
               Types allowed = {F16, F16x2, BF16, BF16x2, F32, F64}) {
  Type type = d.modes.type = d.takeType(allowed);
  d.modes.flush = type != F64 && !isBrainFloat(type) && d.take("ftz");
  return type;
}

/// Takes a rounding mode, which some instructions cannot do without.
void takeRounding(Decoder &d, bool required) {
  std::optional<Rounding> rounding = d.takeRounding();
  if (required && !rounding)
    d.fail("a rounding mode is required");
  d.modes.rounding = rounding.value_or(Rounding::Nearest);
  if (isHalf(d.modes.type) && d.modes.rounding != Rounding::Nearest)
    d.fail("half-precision arithmetic only rounds to the nearest");
}

void takeSaturation(Decoder &d) {
  d.modes.saturate =
      d.modes.type != F64 && !isBrainFloat(d.modes.type) && d.take("sat");
}

/// The `.f32x2` forms.
template <typename Op, size_t... I>
void decodePair(Decoder &d, std::index_sequence<I...>) {
  d.require(100, 86);
  takeFloat(d, {F32x2});
  takeRounding(d, false);
  Handler handler =
      fastLanewise([](const Modes &modes, Repeat<uint64_t, I>... x) {
        float low = withModes<Op>(modes, std::bit_cast<float>(uint32_t(x))...);
        float high =
            withModes<Op>(modes, std::bit_cast<float>(uint32_t(x >> 32))...);
        return uint64_t(std::bit_cast<uint32_t>(high)) << 32 |
               std::bit_cast<uint32_t>(low);
      });
  applyRounding(d.emitUniform(handler, sizeof...(I)));
}

bool isMixed(const Decoder &d) {
  return d.has("f32") && (d.has("f16") || d.has("bf16"));
}

/// The forms such as `add.f32.f16`, where all sources but the last are halves.
template <typename Op, unsigned Arity>
void decodeMixed(Decoder &d) {
  d.require(100, 86);
  d.modes.type = d.takeType({F32});
  Type half = d.takeType({F16, BF16});
  takeRounding(d, Arity == 3);
  takeSaturation(d);
  Handler convert =
      half == F16
          ? fastLanewise([](uint32_t a) { return widen<f16Format>(a); })
          : fastLanewise([](uint32_t a) { return widen<bf16Format>(a); });
  std::vector<Slot> inputs;
  for (unsigned position = 1; position < Arity; ++position) {
    inputs.push_back(d.temporary(F32));
    d.emit(convert, {inputs.back()}, {d.use(position, half)});
  }
  inputs.push_back(d.use(Arity, F32));
  applyRounding(
      d.emit(handlerFor<Op, Op>(d.modes, std::make_index_sequence<Arity>()),
             {d.def(0, F32)}, inputs));
}

template <typename Op>
void decodeArithmetic(Decoder &d) {
  if (isMixed(d) && d.statement.name != "mul")
    return decodeMixed<Op, 2>(d);
  if (d.has("f32x2"))
    return decodePair<Op>(d, std::make_index_sequence<2>());
  if (isBrainFloat(takeFloat(d)))
    d.require(90, 78);
  takeRounding(d, false);
  takeSaturation(d);
  emitOperation<Op, 2>(d);
}

using FusedMultiplyAdd =
    decltype([](auto a, auto b, auto c) { return std::fma(a, b, c); });

/// The product is exact. The sum is rounded to odd, so that rounding it again
/// gives what rounding once would.
struct HalfMultiplyAdd {
  double operator()(double a, double b, double c) const {
    double product = a * b, sum = product + c, fromC = sum - product;
    double error = (product - (sum - fromC)) + (c - fromC);
    if (std::isfinite(sum) && error != 0 &&
        std::bit_cast<uint64_t>(sum) % 2 == 0)
      return std::nextafter(sum, std::copysign(HUGE_VAL, error));
    return sum;
  }
};

void decodeMultiplyAdd(Decoder &d) {
  if (isMixed(d) && d.statement.name == "fma")
    return decodeMixed<FusedMultiplyAdd, 3>(d);
  if (d.has("f32x2"))
    return decodePair<FusedMultiplyAdd>(d, std::make_index_sequence<3>());
  Type type = takeFloat(d);
  takeRounding(d, true);
  takeSaturation(d);
  d.modes.relu = isHalf(type) && d.take("relu");
  if (d.modes.relu || isBrainFloat(type))
    d.require(80, 70);
  emitOperation<FusedMultiplyAdd, 3, HalfMultiplyAdd>(d);
}

/// `div.approx` multiplies by a reciprocal, which is zero for a huge divisor.
using ApproximateDivide = decltype([](auto a, auto b) {
  return std::fabs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : a / b;
});

void decodeDivide(Decoder &d) {
  Type type = takeFloat(d, {F32, F64});
  if (type == F32 && d.take("approx"))
    return emitOperation<ApproximateDivide, 2>(d);
  if (type != F32 || !d.take("full"))
    takeRounding(d, true);
  emitOperation<std::divides<>, 2>(d);
}

using Reciprocal = decltype([](auto a) { return 1 / a; });
using SquareRoot = decltype([](auto a) { return std::sqrt(a); });
using ReciprocalRoot =
    decltype([](auto a) { return decltype(a)(1 / std::sqrt(double(a))); });

/// The f64 `.approx.ftz` forms, which see and produce only the upper word.
template <typename Op>
void emitCoarse(Decoder &d) {
  d.emitUniform(lanewise([](uint64_t bits) {
                  auto cut = [](uint64_t all) {
                    return flushSubnormal(f64Format, all) >> 32 << 32;
                  };
                  double result = Op()(std::bit_cast<double>(cut(bits)));
                  return cut(encode(f64Format, result));
                }),
                1);
}

template <typename Op>
void decodeRoot(Decoder &d) {
  Type type = takeFloat(d, {F32, F64});
  bool approximate = d.take("approx");
  if (approximate && type == F64 && d.take("ftz"))
    return emitCoarse<Op>(d);
  if (!approximate)
    takeRounding(d, true);
  emitOperation<Op, 1>(d);
}

template <typename Op>
void decodeTranscendental(Decoder &d) {
  d.takeOne({"approx"});
  takeFloat(d, {F32});
  emitOperation<Op, 1>(d);
}

using Sine = decltype([](auto a) { return std::sin(a); });
using Cosine = decltype([](auto a) { return std::cos(a); });
using Logarithm = decltype([](auto a) { return std::log2(a); });
using Power = decltype([](auto a) { return std::exp2(a); });
using Tanh = decltype([](auto a) { return std::tanh(a); });

/// The ISA promises 11 bits of `tanh.approx.f32`, so a kernel gets no more.
using CoarseTanh = decltype([](auto a) {
  constexpr Format kept = {11, 11};
  return decltype(a)(decode(kept, encode(kept, std::tanh(double(a)))));
});

void decodePower(Decoder &d) {
  d.takeOne({"approx"});
  d.modes.type = d.takeType({F16, F16x2, BF16, BF16x2, F32});
  d.modes.flush = d.take("ftz");
  if (isBrainFloat(d.modes.type))
    d.require(90, 78);
  emitOperation<Power, 1>(d);
}

void decodeTanh(Decoder &d) {
  d.takeOne({"approx"});
  d.modes.type = d.takeType({F16, F16x2, BF16, BF16x2, F32});
  d.require(isBrainFloat(d.modes.type) ? 90 : 75, 70);
  emitOperation<CoarseTanh, 1, Tanh>(d);
}

template <typename Op>
void decodeSign(Decoder &d) {
  if (isBrainFloat(takeFloat(d)))
    d.require(80, 70);
  emitOperation<Op, 1>(d);
}

using Absolute = decltype([](auto a) { return std::fabs(a); });

/// Negative zero counts as less than positive zero.
template <bool Maximum, bool PropagateNan>
struct Extreme {
  template <typename T>
  SIM_INLINE T operator()(T a, T b) const {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    Bits x = std::bit_cast<Bits>(a), y = std::bit_cast<Bits>(b);
    T result = (Maximum ? a > b : a < b) ? a : b;
    result = a == b ? std::bit_cast<T>(Maximum ? x & y : x | y) : result;
    return std::isnan(PropagateNan ? a : b) ? a : result;
  }
};

template <typename Op>
struct XorSign {
  template <typename T>
  T operator()(T a, T b) const {
    T size = Op()(std::fabs(a), std::fabs(b));
    return std::signbit(a) != std::signbit(b) ? -size : size;
  }
};

template <typename Op>
void emitExtreme(Decoder &d) {
  if (d.modes.type == F32 && d.operandCount() == 4) {
    d.require(100, 88);
    d.modes.variant = d.take("abs");
    d.emitUniform(lanewise([](const Modes &modes, float a, float b, float c) {
                    auto take = [&](float x) {
                      return modes.variant ? std::fabs(x) : x;
                    };
                    return withModes<Op>(
                        modes, withModes<Op>(modes, take(a), take(b)), take(c));
                  }),
                  3);
    return;
  }
  if (d.modes.type == F64 || !d.take("xorsign"))
    return emitOperation<Op, 2>(d);
  d.require(86, 72);
  d.takeOne({"abs"});
  emitOperation<XorSign<Op>, 2>(d);
}

template <bool Maximum>
void decodeExtreme(Decoder &d) {
  Type type = takeFloat(d);
  bool propagatesNan = type != F64 && d.take("NaN");
  if (propagatesNan || isHalf(type))
    d.require(80, 70);
  if (propagatesNan)
    emitExtreme<Extreme<Maximum, true>>(d);
  else
    emitExtreme<Extreme<Maximum, false>>(d);
}

void decodeCopySign(Decoder &d) {
  d.modes.type = d.takeType({F32, F64});
  Handler handler = forWord(d.modes.type, []<typename T>(T) {
    return lanewise([](T sign, T size) {
      constexpr T rest = ~T(0) >> 1;
      return T((sign & ~rest) | (size & rest));
    });
  });
  d.emitUniform(handler, 2);
}

} // namespace

void addFloatOpcodes(OpcodeTable &table) {
  table.floating.insert({
      {"add", decodeArithmetic<std::plus<>>},
      {"sub", decodeArithmetic<std::minus<>>},
      {"mul", decodeArithmetic<std::multiplies<>>},
      {"fma", decodeMultiplyAdd},
      {"mad", decodeMultiplyAdd},
      {"div", decodeDivide},
      {"rcp", decodeRoot<Reciprocal>},
      {"sqrt", decodeRoot<SquareRoot>},
      {"rsqrt", decodeRoot<ReciprocalRoot>},
      {"sin", decodeTranscendental<Sine>},
      {"cos", decodeTranscendental<Cosine>},
      {"lg2", decodeTranscendental<Logarithm>},
      {"ex2", decodePower},
      {"tanh", decodeTanh},
      {"neg", decodeSign<std::negate<>>},
      {"abs", decodeSign<Absolute>},
      {"min", decodeExtreme<false>},
      {"max", decodeExtreme<true>},
      {"copysign", decodeCopySign},
  });
}

} // namespace raddle::sim
