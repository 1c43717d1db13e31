// Integer arithmetic and bit manipulation.

#include "Instructions/Opcodes.h"

#include <functional>

namespace raddle::sim {
namespace {

using enum Type;

Type takeInteger(Decoder &d) {
  return d.modes.type = d.takeType({U16, U32, U64, S16, S32, S64});
}

Type takeBits(Decoder &d) { return d.modes.type = d.takeType({B32, B64}); }

/// An integer type, or a pair of 16-bit ones.
Type takeIntegerOrPair(Decoder &d) {
  d.modes.type = d.takeType({U16, U32, U64, S16, S32, S64, U16x2, S16x2});
  if (isPacked(d.modes.type))
    d.require(90, 80);
  return d.modes.type;
}

template <typename Op>
Handler onWords(Type type) {
  return forWord(type, []<typename T>(T) {
    return fastLanewise([](T a, T b) { return T(Op()(a, b)); });
  });
}

template <typename Op>
Handler onPairs() {
  return lanewise([](const Modes &modes, uint32_t a, uint32_t b) {
    auto half = [&](unsigned shift) {
      bool withSign = modes.type == S16x2;
      return uint16_t(Op()(int32_t(extend(a >> shift, 16, withSign)),
                           int32_t(extend(b >> shift, 16, withSign))));
    };
    return half(0) | uint32_t(half(16)) << 16;
  });
}

int32_t saturate(int64_t value) {
  return int32_t(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
}

/// Emits `result = a + b` or `a - b`, reading and writing the carry as asked.
/// A subtraction adds the complement, so its flag is set when it does not
/// borrow. nvcc reads that flag with `addc` in its 128-bit division.
template <bool Subtract>
void emitCarrying(Decoder &d, Slot a, Slot b, bool carriesIn, bool carriesOut) {
  Type type = d.modes.type;
  if (bitsOf(type) < 32 || isPacked(type))
    d.unsupported();
  Handler handler = forWord(type, []<typename T>(T) {
    return lanewise([](T a, T b, uint32_t carry) {
      __uint128_t full = __uint128_t(a) + (Subtract ? T(~b) : b) + (carry & 1);
      return std::array<T, 2>{T(full), T(full >> 8 * sizeof(T) & 1)};
    });
  });
  Slot carry = d.builder.carryFlag();
  d.emit(handler, {d.def(0, type), carriesOut ? carry : d.temporary(type)},
         {a, b, carriesIn ? carry : d.literal(Subtract)});
}

template <bool Subtract, bool CarriesIn>
void decodeAdd(Decoder &d) {
  using Op = std::conditional_t<Subtract, std::minus<>, std::plus<>>;
  Type type = Subtract ? takeInteger(d) : takeIntegerOrPair(d);
  if (bool carriesOut = d.take("cc"); carriesOut || CarriesIn)
    emitCarrying<Subtract>(d, d.use(1, type), d.use(2, type), CarriesIn,
                           carriesOut);
  else if (type == S32 && d.take("sat"))
    d.emitUniform(lanewise([](int32_t a, int32_t b) {
                    return saturate(Op()(int64_t(a), b));
                  }),
                  2);
  else
    d.emitUniform(isPacked(type) ? onPairs<Op>() : onWords<Op>(type), 2);
}

enum Part : uint8_t { Low, High, Wide };

template <typename T>
using Doubled = std::conditional_t<
    sizeof(T) == 8,
    std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
    std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

/// A part of `a * b`, plus `c`.
Handler multiplyAdd(Type type, Part part) {
  if (part == Low)
    return forWord(type, []<typename T>(T) {
      return fastLanewise([](T a, T b, T c) { return T(a * b + c); });
    });
  if (part == High)
    return forInteger(type, []<typename T>(T) {
      return fastLanewise([](T a, T b, T c) {
        return T((Doubled<T>(a) * b >> 8 * sizeof(T)) + c);
      });
    });
  auto wide = []<typename T, typename Result>(T, Result) {
    return fastLanewise(
        [](T a, T b, Result c) { return Result(Doubled<T>(a) * b) + c; });
  };
  if (bitsOf(type) == 16)
    return isSigned(type) ? wide(int16_t(), 0U) : wide(uint16_t(), 0U);
  return isSigned(type) ? wide(0, uint64_t()) : wide(0U, uint64_t());
}

template <bool Adds, bool CarriesIn>
void decodeMultiply(Decoder &d) {
  auto part = Part(d.takeOne({"lo", "hi", "wide"}));
  Type type = takeInteger(d), result = type;
  if (part == Wide && bitsOf(type) == 64)
    d.unsupported();
  if (part == Wide)
    result = bitsOf(type) == 16 ? B32 : B64;
  Slot a = d.use(1, type), b = d.use(2, type), zero = d.literal(0, result);
  Slot c = Adds ? d.use(3, result) : zero;

  if (Adds && part == High && type == S32 && d.take("sat")) {
    d.emit(lanewise([](int32_t a, int32_t b, int32_t c) {
             return saturate((int64_t(a) * b >> 32) + c);
           }),
           {d.def(0, result)}, {a, b, c});
  } else if (bool carriesOut = Adds && d.take("cc"); carriesOut || CarriesIn) {
    if (part == Wide)
      d.unsupported();
    Slot product = d.temporary(result);
    d.emit(multiplyAdd(type, part), {product}, {a, b, zero});
    emitCarrying<false>(d, product, c, CarriesIn, carriesOut);
  } else {
    d.emit(multiplyAdd(type, part), {d.def(0, result)}, {a, b, c});
  }
}

template <bool Adds>
void decodeMultiply24(Decoder &d) {
  d.modes.variant = d.takeOne({"lo", "hi"});
  Type type = d.modes.type = d.takeType({U32, S32});
  d.modes.saturate =
      Adds && type == S32 && d.modes.variant == High && d.take("sat");
  d.emit(
      lanewise([](const Modes &modes, uint32_t a, uint32_t b, int32_t c) {
        bool withSign = modes.type == S32;
        auto product =
            int64_t(extend(a, 24, withSign) * extend(b, 24, withSign));
        int64_t sum = (modes.variant == High ? product >> 16 : product) + c;
        return modes.saturate ? saturate(sum) : int32_t(sum);
      }),
      {d.def(0, type)},
      {d.use(1, type), d.use(2, type), Adds ? d.use(3, type) : d.literal(0)});
}

/// Division by zero is left open by the ISA, and gives all ones here.
template <bool Remainder>
void decodeDivide(Decoder &d) {
  Handler handler = forInteger(takeInteger(d), []<typename T>(T) {
    return fastLanewise([](T a, T b) {
      using Bits = std::common_type_t<std::make_unsigned_t<T>, unsigned>;
      // The host traps on the lowest number divided by -1.
      bool negates = std::is_signed_v<T> && b == T(-1);
      T divisor = b == 0 || negates ? 1 : b;
      // Doubles divide narrower integers exactly, and in vectors.
      T quotient = sizeof(T) < 8 ? T(double(a) / double(divisor)) : a / divisor;
      Bits result = negates ? -Bits(quotient) : Bits(quotient);
      return b == 0 ? T(-1)
                    : T(Remainder ? Bits(a) - result * Bits(b) : result);
    });
  });
  d.emitUniform(handler, 2);
}

template <bool Maximum>
struct Extreme {
  template <typename T>
  T operator()(T a, T b) const {
    return Maximum ? std::max(a, b) : std::min(a, b);
  }
};

template <typename Op>
void decodeExtreme(Decoder &d) {
  Type type = takeIntegerOrPair(d);
  Handler handler =
      isPacked(type) ? onPairs<Op>() : forInteger(type, []<typename T>(T) {
        return fastLanewise([](T a, T b) { return Op()(a, b); });
      });
  if ((type != S32 && type != S16x2) || !d.take("relu")) {
    d.emitUniform(handler, 2);
    return;
  }
  d.require(90, 80);
  Slot extreme = d.temporary(type);
  d.emit(handler, {extreme}, {d.use(1, type), d.use(2, type)});
  d.emit(lanewise([](const Modes &modes, uint32_t a) {
           uint32_t high = modes.type == S32 ? ~0U : 0xffff0000;
           return (a >> 31 ? 0 : a & high) | (a & 0x8000 ? 0 : a & ~high);
         }),
         {d.def(0, type)}, {extreme});
}

template <bool Absolute>
void decodeNegate(Decoder &d) {
  d.modes.type = d.takeType({S16, S32, S64});
  Handler handler = forInteger(d.modes.type, []<typename T>(T) {
    return lanewise([](T a) {
      return Absolute && a > 0 ? a : T(-std::make_unsigned_t<T>(a));
    });
  });
  d.emitUniform(handler, 1);
}

void decodeSumOfDifference(Decoder &d) {
  Handler handler = forInteger(takeInteger(d), []<typename T>(T) {
    return lanewise([](T a, T b, T c) {
      return T(uint64_t(std::max(a, b)) - uint64_t(std::min(a, b)) + c);
    });
  });
  d.emitUniform(handler, 3);
}

/// `dp4a` and `dp2a`; the variant is the first byte of `b` that is used.
template <unsigned Terms>
void decodeDotProduct(Decoder &d) {
  d.modes.variant = Terms == 2 ? 2 * d.takeOne({"lo", "hi"}) : 0;
  d.modes.type = d.takeType({U32, S32});
  d.modes.sourceType = d.takeType({U32, S32});
  d.emitUniform(
      lanewise([](const Modes &modes, uint32_t a, uint32_t b, uint32_t c) {
        for (unsigned i = 0; i < Terms; ++i)
          c += extend(a >> 32 / Terms * i, 32 / Terms, modes.type == S32) *
               extend(b >> 8 * (modes.variant + i), 8, modes.sourceType == S32);
        return c;
      }),
      3);
}

template <typename Op>
void decodeLogic(Decoder &d) {
  d.modes.type = d.takeType({Pred, B16, B32, B64});
  d.emitUniform(onWords<Op>(d.modes.type), 2);
}

void decodeNot(Decoder &d) {
  Type type = d.takeType({Pred, B16, B32, B64});
  d.emit(onWords<std::bit_xor<>>(type), {d.def(0, type)},
         {d.use(1, type), d.literal(~uint64_t(0), type)});
}

void decodeLogicalNot(Decoder &d) {
  d.modes.type = d.takeType({B16, B32, B64});
  Handler handler = forInteger(d.modes.type, []<typename T>(T) {
    return lanewise([](T a) { return T(!a); });
  });
  d.emitUniform(handler, 1);
}

void decodeLookupLogic(Decoder &d) {
  d.modes.type = d.takeType({B32});
  d.modes.variant = d.immediate(4);
  d.emitUniform(
      fastLanewise([](const Modes &modes, uint32_t a, uint32_t b, uint32_t c) {
        auto entry = [&](unsigned i) { return -(modes.variant >> i & 1U); };
        auto pick = [](uint32_t by, uint32_t one, uint32_t zero) {
          return (by & one) | (~by & zero);
        };
        return pick(
            a,
            pick(b, pick(c, entry(7), entry(6)), pick(c, entry(5), entry(4))),
            pick(b, pick(c, entry(3), entry(2)), pick(c, entry(1), entry(0))));
      }),
      3);
}

void decodeShiftLeft(Decoder &d) {
  Type type = d.takeType({B16, B32, B64});
  Handler handler = forWord(type, []<typename T>(T) {
    return fastLanewise(
        [](T a, uint32_t by) { return by < 8 * sizeof(T) ? a << by : T(0); });
  });
  d.emitPlain(handler, type, {type, U32});
}

void decodeShiftRight(Decoder &d) {
  Type type = d.takeType({B16, B32, B64, U16, U32, U64, S16, S32, S64});
  Handler handler = forInteger(type, []<typename T>(T) {
    return fastLanewise([](T a, uint32_t by) {
      constexpr uint32_t last = 8 * sizeof(T) - 1;
      return by > last && std::is_unsigned_v<T> ? T(0)
                                                : T(a >> std::min(by, last));
    });
  });
  d.emitPlain(handler, type, {type, U32});
}

/// Takes `.wrap` or `.clamp`, for `limitCount`.
void takeCountMode(Decoder &d) {
  d.modes.saturate = d.takeOne({"wrap", "clamp"});
}

SIM_INLINE uint32_t limitCount(const Modes &modes, uint32_t count) {
  return modes.saturate ? std::min(count, 32U) : count % 32;
}

void decodeFunnelShift(Decoder &d) {
  d.modes.variant = d.takeOne({"r", "l"});
  takeCountMode(d);
  d.modes.type = d.takeType({B32});
  d.emitUniform(fastLanewise([](const Modes &modes, uint32_t low, uint32_t high,
                                uint32_t by) {
                  by = limitCount(modes, by);
                  uint64_t both = uint64_t(high) << 32 | low;
                  return uint32_t(both >> (modes.variant ? 32 - by : by));
                }),
                3);
}

template <typename T>
SIM_INLINE T lowBits(uint32_t count) {
  return count < 8 * sizeof(T) ? (T(1) << count) - 1 : ~T(0);
}

void decodeExtractField(Decoder &d) {
  Type type = d.takeType({U32, U64, S32, S64});
  Handler handler = forInteger(type, []<typename T>(T) {
    return fastLanewise([](T a, uint8_t start, uint8_t length) {
      using Bits = std::make_unsigned_t<T>;
      constexpr uint32_t last = 8 * sizeof(T) - 1;
      Bits field = a >> std::min<uint32_t>(start, last);
      auto kept = lowBits<Bits>(length);
      if (std::is_unsigned_v<T>)
        return T(start > last ? 0 : field & kept);
      bool negative = field & kept & ~(kept >> 1);
      return T(negative ? field | ~kept : field & kept);
    });
  });
  d.emitPlain(handler, type, {type, U32, U32});
}

void decodeInsertField(Decoder &d) {
  Type type = takeBits(d);
  Handler handler = forWord(type, []<typename T>(T) {
    return lanewise([](T field, T base, uint8_t start, uint8_t length) {
      if (start >= 8 * sizeof(T))
        return base;
      T place = lowBits<T>(length) << start;
      return T((field << start & place) | (base & ~place));
    });
  });
  d.emitPlain(handler, type, {type, type, U32, U32}).instruction.reads =
      Reads::Copy;
}

void decodeBitMask(Decoder &d) {
  d.require(70, 76);
  takeCountMode(d);
  d.modes.type = d.takeType({B32});
  d.emitUniform(
      lanewise([](const Modes &modes, uint32_t start, uint32_t width) {
        return uint32_t(lowBits<uint64_t>(limitCount(modes, width))
                        << limitCount(modes, start));
      }),
      2);
}

void decodeExtend(Decoder &d) {
  d.require(70, 76);
  takeCountMode(d);
  d.modes.type = d.takeType({U32, S32});
  d.emitUniform(lanewise([](const Modes &modes, uint32_t a, uint32_t width) {
                  width = limitCount(modes, width);
                  return width ? uint32_t(extend(a, width, modes.type == S32))
                               : 0;
                }),
                2);
}

template <bool LeadingZeros>
void decodeCount(Decoder &d) {
  Type type = takeBits(d);
  Handler handler = forWord(type, []<typename T>(T) {
    return lanewise([](T a) {
      return uint32_t(LeadingZeros ? std::countl_zero(a) : std::popcount(a));
    });
  });
  d.emitPlain(handler, U32, {type});
}

void decodeFindHighest(Decoder &d) {
  d.modes.variant = d.take("shiftamt");
  Type type = d.modes.type = d.takeType({U32, U64, S32, S64});
  Handler handler = forWord(type, []<typename T>(T) {
    return lanewise([](const Modes &modes, T a) {
      constexpr uint32_t last = 8 * sizeof(T) - 1;
      a = isSigned(modes.type) && a >> last ? ~a : a;
      uint32_t zeros = std::countl_zero(a);
      return a ? (modes.variant ? zeros : last - zeros) : ~0U;
    });
  });
  d.emitPlain(handler, U32, {type});
}

void decodeFindNth(Decoder &d) {
  d.modes.type = d.takeType({B32});
  d.emitUniform(lanewise([](uint32_t bits, uint32_t start, int32_t offset) {
                  if (!offset)
                    return start < 32 && bits >> start & 1 ? start : ~0U;
                  int step = offset > 0 ? 1 : -1;
                  for (uint32_t at = start; at < 32; at += step) {
                    offset -= bits >> at & 1 ? step : 0;
                    if (!offset)
                      return at;
                  }
                  return ~0U;
                }),
                3);
}

void decodeReverse(Decoder &d) {
  Handler handler = forWord(takeBits(d), []<typename T>(T) {
    return lanewise([](T a) {
      T reversed = 0;
      for (unsigned bit = 0; bit < 8 * sizeof(T); ++bit)
        reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  });
  d.emitUniform(handler, 1);
}

} // namespace

void addIntegerOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"add", decodeAdd<false, false>},
      {"addc", decodeAdd<false, true>},
      {"sub", decodeAdd<true, false>},
      {"subc", decodeAdd<true, true>},
      {"mul", decodeMultiply<false, false>},
      {"mad", decodeMultiply<true, false>},
      {"madc", decodeMultiply<true, true>},
      {"mul24", decodeMultiply24<false>},
      {"mad24", decodeMultiply24<true>},
      {"div", decodeDivide<false>},
      {"rem", decodeDivide<true>},
      {"min", decodeExtreme<Extreme<false>>},
      {"max", decodeExtreme<Extreme<true>>},
      {"neg", decodeNegate<false>},
      {"abs", decodeNegate<true>},
      {"sad", decodeSumOfDifference},
      {"dp2a", decodeDotProduct<2>},
      {"dp4a", decodeDotProduct<4>},
      {"and", decodeLogic<std::bit_and<>>},
      {"or", decodeLogic<std::bit_or<>>},
      {"xor", decodeLogic<std::bit_xor<>>},
      {"not", decodeNot},
      {"cnot", decodeLogicalNot},
      {"lop3", decodeLookupLogic},
      {"shl", decodeShiftLeft},
      {"shr", decodeShiftRight},
      {"shf", decodeFunnelShift},
      {"bfe", decodeExtractField},
      {"bfi", decodeInsertField},
      {"bmsk", decodeBitMask},
      {"szext", decodeExtend},
      {"popc", decodeCount<false>},
      {"clz", decodeCount<true>},
      {"bfind", decodeFindHighest},
      {"fns", decodeFindNth},
      {"brev", decodeReverse},
  });
}

} // namespace raddle::sim
