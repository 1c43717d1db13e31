// `ld`, `st` and the hints that go with them.

#include "Instructions/Opcodes.h"
#include "Machine/Access.h"

#include <cstring>

namespace raddle::sim {
namespace {

using enum Type;

/// Loads `Count` elements for each lane. A 64-bit element is two of them.
template <typename T, unsigned Count>
void load(Warp &warp, const Instruction &instruction, Mask lanes) {
  const Modes &modes = instruction.modes;
  unsigned rows = bitsOf(modes.type) == 64 ? 2 : 1;
  std::array<Row *, Count> outputs;
  for (unsigned i = 0; i < Count; ++i)
    outputs[i] = warp.output(instruction, i >> (rows - 1)) + (i & (rows - 1));
  warp.polled |= modes.order != Order::Weak;
  for (Request request(warp, instruction, 0, lanes, sizeof(T) * Count,
                       Event::Read | eventFlags(modes));
       request.next();) {
    auto lock = request.lockIfStrong();
    request.record();
    for (unsigned lane : LanesOf{request.lanes}) {
      std::array<T, Count> values;
      std::memcpy(&values, request.host(lane), sizeof(values));
      for (unsigned i = 0; i < Count; ++i)
        writeLane(outputs[i], lane, values[i]);
    }
  }
}

/// A word or two of a kernel's parameter, the same for every lane.
template <unsigned Words>
SIM_INLINE void loadParameter(Warp &warp, const Instruction &instruction,
                              Mask lanes) {
  std::span<std::byte> parameters = warp.block.launch.parameters;
  uint64_t offset = uint32_t((*warp.input(instruction, 0))[0] +
                             instruction.addresses[0].offset);
  if (offset % (4 * Words) || offset + 4 * Words > parameters.size())
    return instruction.inner(warp, instruction, lanes);
  for (unsigned word = 0; word < Words; ++word) {
    uint32_t value;
    std::memcpy(&value, &parameters[offset + 4 * word], sizeof(value));
    broadcast(warp.output(instruction, 0)[word], value, lanes);
  }
}

template <typename T, unsigned Count>
void store(Warp &warp, const Instruction &instruction, Mask lanes) {
  const Modes &modes = instruction.modes;
  unsigned rows = bitsOf(modes.type) == 64 ? 2 : 1;
  LaneBytes stored;
  for (unsigned i = 0; i < Count; ++i) {
    const Row &input =
        warp.input(instruction, 1 + (i >> (rows - 1)))[i & (rows - 1)];
    for (unsigned lane = 0; lane < warpSize; ++lane)
      std::memcpy(&stored[lane][i * sizeof(T)], &input[lane], sizeof(T));
  }
  for (Request request(warp, instruction, 0, lanes, sizeof(T) * Count,
                       Event::Write | eventFlags(modes));
       request.next();) {
    auto lock = request.lockIfStrong();
    request.record(&stored);
    for (unsigned lane : LanesOf{request.lanes})
      std::memcpy(request.host(lane), &stored[lane], sizeof(T) * Count);
  }
}

/// Calls `make` with a zero of the element's type and the count as a constant.
template <typename Make>
Handler forAccess(const Modes &modes, Make make) {
  unsigned bits = bitsOf(modes.type);
  auto withCount = [&](auto element) {
    switch (modes.bytes / sizeof(element)) {
    case 1:
      return make(element, std::integral_constant<unsigned, 1>());
    case 2:
      return make(element, std::integral_constant<unsigned, 2>());
    case 4:
      return make(element, std::integral_constant<unsigned, 4>());
    default:
      return make(element, std::integral_constant<unsigned, 8>());
    }
  };
  if (bits == 8)
    return isSigned(modes.type) ? withCount(int8_t()) : withCount(uint8_t());
  if (bits == 16)
    return isSigned(modes.type) ? withCount(int16_t()) : withCount(uint16_t());
  return withCount(uint32_t());
}

/// Takes what loads and stores have in common, and returns the state space.
Space takeAccess(Decoder &d) {
  if (d.take("volatile"))
    d.modes.order = Order::Relaxed;
  else if (!d.take("weak"))
    takeOrderAndScope(d, Order::Weak);
  d.take("mmio");
  if (takeCacheHints(d) != 2)
    d.fail("expected a value and an address");
  d.modes.type = d.takeType(
      {B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64});
  takeVector(d);
  Space space = d.takeSpace();
  if (d.modes.bytes > 16 || d.modes.count == 8) {
    d.require(100, 88);
    if (d.modes.bytes != maxAccessBytes || space > Space::Global)
      d.unsupported();
  }
  return space;
}

void decodeLoad(Decoder &d) {
  Space space = takeAccess(d);
  d.takeAny({"ca", "cg", "cs", "lu", "cv"});
  d.modes.readOnlyCache = space == Space::Global && d.take("nc");
  Handler handler =
      forAccess(d.modes, []<typename T>(T, auto count) -> Handler {
        return load<T, count>;
      });
  Slot base = d.address(1, space);
  Instruction &step =
      d.emit(handler, d.defs(0, d.modes.count, d.modes.type), {base})
          .instruction;
  if (step.addresses[0].space == Space::Param && d.builder.isPreset(base) &&
      d.modes.count == 1 && d.modes.bytes >= 4)
    step.inner = std::exchange(
        step.execute, d.modes.bytes == 4 ? vectorized<loadParameter<1>>()
                                         : vectorized<loadParameter<2>>());
}

void decodeStore(Decoder &d) {
  if (d.take("async"))
    return decodeAsyncStore(d);
  Space space = takeAccess(d);
  d.takeAny({"wb", "cg", "cs", "wt"});
  Handler handler =
      forAccess(d.modes, []<typename T>(T, auto count) -> Handler {
        return store<std::make_unsigned_t<T>, count>;
      });
  std::vector<Slot> inputs = d.uses(1, d.modes.count, d.modes.type);
  inputs.insert(inputs.begin(), d.address(0, space));
  d.emit(handler, {}, inputs);
}

void decodePrefetch(Decoder &d) {
  if (d.take("tensormap"))
    d.require(90, 80);
  else
    d.takeOne({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  d.address(0, d.takeSpace());
  d.emit(doNothing, {}, {});
}

void decodeCreatePolicy(Decoder &d) {
  d.require(80, 74);
  d.takeOne({"fractional"});
  d.takeOne({"L2::evict_last", "L2::evict_normal", "L2::evict_first",
             "L2::evict_unchanged"});
  d.takeAny({"L2::evict_first", "L2::evict_unchanged"});
  if (d.operandCount() > 1)
    d.use(1, F32);
  d.emitMove(d.def(0, d.takeType({B64})), d.literal(0, B64), B64);
}

} // namespace

void takeOrderAndScope(Decoder &d, Order implied) {
  constexpr std::array orders = {Order::Relaxed, Order::Acquire, Order::Release,
                                 Order::AcquireRelease};
  std::optional<unsigned> order =
      d.takeAny({"relaxed", "acquire", "release", "acq_rel"});
  d.modes.order = order ? orders[*order] : implied;
  if (d.modes.order == Order::Weak)
    return;
  if (d.has("cluster"))
    d.require(90, 78);
  d.modes.blockScope =
      d.takeAny({"cta", "cluster", "gpu", "sys"}).value_or(2) < 2;
}

size_t takeCacheHints(Decoder &d) {
  while (d.takeAny({"L1::evict_normal", "L1::evict_unchanged",
                    "L1::evict_first", "L1::evict_last", "L1::no_allocate",
                    "L2::evict_normal", "L2::evict_first", "L2::evict_last",
                    "L2::64B", "L2::128B", "L2::256B"}))
    d.require(70, 74);
  if (!d.take("L2::cache_hint"))
    return d.operandCount();
  d.require(80, 74);
  d.use(d.operandCount() - 1, B64);
  return d.operandCount() - 1;
}

void takeVector(Decoder &d) {
  std::optional<unsigned> vector = d.takeAny({"v2", "v4", "v8"});
  d.modes.count = vector ? 2 << *vector : 1;
  d.modes.bytes = d.modes.count * bitsOf(d.modes.type) / 8;
}

void addLoadStoreOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"ld", decodeLoad},
      {"ldu", decodeLoad},
      {"st", decodeStore},
      {"prefetch", decodePrefetch},
      {"prefetchu", decodePrefetch},
      {"createpolicy", decodeCreatePolicy},
  });
}

} // namespace raddle::sim
