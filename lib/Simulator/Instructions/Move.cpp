// Moves between registers, and between kinds of address.

#include "Instructions/Opcodes.h"
#include "Machine/GlobalMemory.h"

namespace raddle::sim {
namespace {

using enum Type;
using syntax::Operand;

template <typename Whole, size_t... I>
Handler packing(bool packs, std::index_sequence<I...>) {
  constexpr unsigned bits = 8 * sizeof(Whole) / sizeof...(I);
  constexpr uint32_t part = ~0U >> (32 - bits);
  if (packs)
    return fastLanewise([](decltype(uint32_t(I))... parts) {
      return Whole(((Whole(parts & part) << bits * I) | ...));
    });
  return fastLanewise([](Whole whole) {
    return std::array{uint32_t(whole >> bits * I & part)...};
  });
}

/// `mov` with a list on one side.
void decodePacking(Decoder &d, Type type, bool packs) {
  unsigned count = d.operand(packs).elements.size(), bits = bitsOf(type);
  if ((count != 2 && count != 4) || bits < 8 * count)
    d.fail(concat("a .", nameOf(type), " cannot have ", count, " parts"));
  auto halves = std::make_index_sequence<2>();
  auto quarters = std::make_index_sequence<4>();
  Handler handler = bits == 16 ? packing<uint16_t>(packs, halves)
                               : forWord(type, [&]<typename T>(T) {
                                   return count == 2
                                              ? packing<T>(packs, halves)
                                              : packing<T>(packs, quarters);
                                 });
  Type part = bits == 8 * count ? B8 : bits == 16 * count ? B16 : B32;
  Step &step = packs
                   ? d.emit(handler, {d.def(0, type)}, d.uses(1, count, part))
                   : d.emit(handler, d.defs(0, count, part), {d.use(1, type)});
  step.instruction.reads = Reads::Copy;
}

void decodeMove(Decoder &d) {
  Type type =
      d.takeType({Pred, B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64});
  auto isPacking = [&](unsigned position) {
    const Operand &side = d.operand(position);
    return side.kind == Operand::List && side.elements.size() != 1;
  };
  if (isPacking(0) || isPacking(1))
    decodePacking(d, type, isPacking(1));
  else
    d.emitMove(d.defs(0, 1, type)[0], d.uses(1, 1, type)[0], type);
}

SIM_INLINE uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  auto byte = [&](unsigned i) {
    uint32_t selector = selectors >> 4 * i;
    uint32_t value = (selector & 4 ? b : a) >> 8 * (selector & 3);
    return ((selector & 8 ? -(value >> 7 & 1) : value) & 0xff) << 8 * i;
  };
  return byte(0) | byte(1) | byte(2) | byte(3);
}

void decodePermute(Decoder &d) {
  d.modes.type = d.takeType({B32});
  std::optional<unsigned> mode =
      d.takeAny({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  d.modes.variant = mode.value_or(0);
  Handler byMode = lanewise([](const Modes &modes, uint32_t a, uint32_t b,
                               uint32_t c) {
    // For each mode, the selectors for c = 3, 2, 1 and 0.
    static constexpr std::array<uint64_t, 6> selectors = {
        0x6543'5432'4321'3210, 0x0123'7012'6701'5670, 0x3333'2222'1111'0000,
        0x3333'3222'3211'3210, 0x3210'2210'1110'0000, 0x3232'1010'3232'1010};
    return permute(a, b, selectors[modes.variant] >> 16 * (c & 3));
  });
  Handler general = fastLanewise(
      [](uint32_t a, uint32_t b, uint32_t c) { return permute(a, b, c); });
  d.emitUniform(mode ? byMode : general, 3).instruction.reads = Reads::Copy;
}

Space takeExplicitSpace(Decoder &d) {
  Space space = d.takeSpace();
  if (space == Space::Generic)
    d.fail("expected a state space that the simulator supports");
  return space;
}

void decodeConvertAddress(Decoder &d) {
  bool fromGeneric = d.take("to");
  Space space = takeExplicitSpace(d);
  d.takeType({U64});
  if (space == Space::Global)
    return d.emitMove(d.def(0, U64), d.use(1, U64), U64);
  // Whatever is not in the window must land outside it.
  d.emit(
      fastLanewise([](uint64_t address, uint64_t window, bool fromGeneric) {
        if (!fromGeneric)
          return window + uint32_t(address);
        return std::min<uint64_t>(address - window, 0xf0000000);
      }),
      {d.def(0, U64)},
      {d.use(1, U64), d.literal(windowOf(space), U64), d.literal(fromGeneric)});
}

void decodeIsSpace(Decoder &d) {
  d.modes.variant = uint8_t(takeExplicitSpace(d));
  if (d.modes.remote)
    d.unsupported();
  d.emitPlain(lanewise([](const Modes &modes, uint64_t address) {
                return spaceOf(address) == Space(modes.variant);
              }),
              Pred, {U64});
}

} // namespace

void addMoveOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"mov", decodeMove},
      {"prmt", decodePermute},
      {"cvta", decodeConvertAddress},
      {"isspacep", decodeIsSpace},
  });
}

} // namespace raddle::sim
