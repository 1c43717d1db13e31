// Comparison and selection.

#include "Instructions/Opcodes.h"

namespace raddle::sim {
namespace {

using enum Type;

/// A comparison is the set of these relations for which it holds.
enum Relation : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

template <typename T>
SIM_INLINE uint32_t compare(unsigned accepted, T a, T b) {
  auto holds = [&](Relation relation) { return accepted & relation ? ~0U : 0; };
  uint32_t otherwise = holds(Greater);
  if constexpr (std::is_floating_point_v<T>)
    otherwise = a > b ? otherwise : holds(Unordered);
  return a < b ? holds(Less) : a == b ? holds(Equal) : otherwise;
}

unsigned takeComparison(Decoder &d, Type type) {
  if (isFloat(type))
    return 1 + d.takeOne({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan",
                          "ltu", "equ", "leu", "gtu", "neu", "geu"});
  return 1 + d.takeOne({"lt", "eq", "le", "gt", "ne", "ge", "lo", "eq", "ls",
                        "hi", "ne", "hs"}) %
                 6;
}

template <unsigned Shift>
Handler compareHalves() {
  return lanewise([](const Modes &modes, uint32_t a, uint32_t b) {
    Format format = formatOf(modes.type);
    auto value = [&](uint32_t bits) {
      return decode(format, modes.flush ? flushSubnormal(format, bits) : bits);
    };
    return compare(modes.variant, value(a >> Shift), value(b >> Shift));
  });
}

Handler comparison(const Modes &modes) {
  auto onType = []<typename T>(T) {
    return fastLanewise([](const Modes &modes, T a, T b) {
      return compare(modes.variant, a, b);
    });
  };
  if (!isFloat(modes.type))
    return forInteger(modes.type, onType);
  if (modes.type == F64)
    return onType(0.0);
  if (modes.type != F32)
    return compareHalves<0>();
  if (!modes.flush)
    return onType(0.0F);
  return lanewise([](const Modes &modes, float a, float b) {
    return compare(modes.variant, flushSubnormal(a), flushSubnormal(b));
  });
}

Type takeComparedType(Decoder &d) {
  Type type = d.modes.type =
      d.takeType({B16, B32, B64, U16, U32, U64, S16, S32, S64, F16, F16x2, BF16,
                  BF16x2, F32, F64});
  if (elementOf(type) == BF16)
    d.require(90, 78);
  d.modes.flush = isFloat(type) && d.take("ftz");
  d.modes.variant = takeComparison(d, type);
  return type;
}

/// Emits the general form of `setp`, with two results and a Boolean operation.
void emitComparison(Decoder &d, Slot first, Slot second) {
  Type type = d.modes.type;
  std::vector<Slot> sources = {d.use(1, type), d.use(2, type)};
  Slot low = d.temporary(Pred), high = d.temporary(Pred);
  d.emit(comparison(d.modes), {low}, sources);
  if (isPacked(type))
    d.emit(compareHalves<16>(), {high}, sources);
  else
    d.emit(lanewise([](uint32_t a) { return ~a; }), {high}, {low});

  std::optional<unsigned> operation = d.takeAny({"and", "or", "xor"});
  Slot other = operation ? d.use(3, Pred) : d.literal(~0U);
  d.modes.variant = operation.value_or(0);
  d.emit(lanewise([](const Modes &modes, uint32_t p, uint32_t q, uint32_t c) {
           auto combine = [&](uint32_t a) {
             return modes.variant == 0   ? a & c
                    : modes.variant == 1 ? a | c
                                         : a ^ c;
           };
           return std::array{combine(p), combine(q)};
         }),
         {first, second}, {low, high, other});
}

void decodeSetPredicate(Decoder &d) {
  Type type = takeComparedType(d);
  if (d.operandCount() == 3 && d.operand(0).kind == syntax::Operand::Name) {
    d.emitPlain(comparison(d.modes), Pred, {type, type});
    return;
  }
  auto [first, second] = d.pair(0);
  emitComparison(d, d.def(first, Pred), d.def(second, Pred));
}

void decodeSet(Decoder &d) {
  Type result = d.takeType({U16, S16, U32, S32, F16, F16x2, BF16, BF16x2, F32});
  bool packed = isPacked(takeComparedType(d));
  if (elementOf(result) == BF16)
    d.require(90, 78);
  Slot low = d.temporary(Pred), high = d.temporary(Pred);
  emitComparison(d, low, high);
  uint32_t yes =
      isFloat(result) ? encode(formatOf(result), 1.0) : (packed ? 0xffff : ~0U);
  d.emit(lanewise([](uint32_t p, uint32_t q, uint32_t a, uint32_t b) {
           return (p & a) | (q & b);
         }),
         {d.def(0, result)},
         {low, high, d.literal(yes), d.literal(packed ? yes << 16 : 0)});
}

void emitSelect(Decoder &d, Type type, Slot condition) {
  Handler handler = forWord(type, []<typename T>(T) {
    return fastLanewise([](T a, T b, bool first) { return first ? a : b; });
  });
  d.emit(handler, {d.def(0, type)}, {d.use(1, type), d.use(2, type), condition})
      .instruction.reads = Reads::Select;
}

Type takeSelectedType(Decoder &d) {
  return d.takeType({B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64});
}

void decodeSelect(Decoder &d) {
  emitSelect(d, takeSelectedType(d), d.use(3, Pred));
}

void decodeSelectBySign(Decoder &d) {
  Type type = takeSelectedType(d);
  d.modes.type = d.takeType({S32, F32});
  d.modes.flush = d.take("ftz");
  d.modes.variant = Equal | Greater;
  Slot condition = d.temporary(Pred);
  d.emit(comparison(d.modes), {condition},
         {d.use(3, d.modes.type), d.literal(0)});
  emitSelect(d, type, condition);
}

void decodeTest(Decoder &d) {
  enum Class : uint8_t { Normal = 1, Subnormal = 2, Infinite = 4, Nan = 8 };
  constexpr std::array<uint8_t, 6> classes = {
      Normal | Subnormal, Infinite, Normal | Subnormal | Infinite, Nan, Normal,
      Subnormal};
  d.modes.variant = classes[d.takeOne(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"})];
  Type type = d.takeType({F32, F64});
  Handler handler = forWord(type, []<typename T>(T) {
    return lanewise([](const Modes &modes, T bits) -> bool {
      constexpr Format format = sizeof(T) == 4 ? f32Format : f64Format;
      T size = bits & format.nan();
      if (size >= format.overflow())
        return modes.variant & (size == format.overflow() ? Infinite : Nan);
      // The ISA counts zero as normal.
      return modes.variant &
             (size && size < format.minNormal() ? Subnormal : Normal);
    });
  });
  d.emitPlain(handler, Pred, {type});
}

} // namespace

void addCompareOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"setp", decodeSetPredicate},
      {"set", decodeSet},
      {"selp", decodeSelect},
      {"slct", decodeSelectBySign},
      {"testp", decodeTest},
  });
}

} // namespace raddle::sim
