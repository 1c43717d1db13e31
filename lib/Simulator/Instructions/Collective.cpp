// Instructions in which threads meet: shuffles, votes and barriers.

#include "Instructions/Opcodes.h"
#include "Machine/Block.h"

namespace raddle::sim {
namespace {

using enum Type;

/// Emits an instruction whose last operand is its member mask.
void emitForMembers(Decoder &d, Handler handler, std::vector<Slot> outputs,
                    std::vector<Slot> inputs) {
  d.takeOne({"sync"});
  inputs.push_back(d.use(inputs.size() + !outputs.empty(), B32));
  d.emit(handler, std::move(outputs), std::move(inputs)).instruction.flow =
      Flow::MeetMembers;
}

/// Calls `visit` with each set of `lanes` that has one member mask.
template <typename Visit>
void forEachGroup(Warp &warp, const Instruction &instruction, Mask lanes,
                  Visit visit) {
  Row members = *warp.input(instruction, instruction.inputs.size() - 1);
  for (Mask rest = lanes; rest;) {
    Mask group = members[firstLane(rest)] & rest;
    visit(group);
    rest &= ~group;
  }
}

enum Shuffle : uint8_t { Up, Down, Butterfly, Index };

template <Shuffle Mode>
SIM_INLINE void shuffle(Warp &warp, const Instruction &instruction,
                        Mask lanes) {
  const Row &b = *warp.input(instruction, 1), &c = *warp.input(instruction, 2);
  Row sources, valid, values, result;
  for (int lane = 0; lane < int(warpSize); ++lane) {
    int by = int(b[lane] & 31), segment = int(c[lane] >> 8 & 31);
    int first = lane & segment, bound = first | (int(c[lane] & 31) & ~segment);
    int source = Mode == Up          ? lane - by
                 : Mode == Down      ? lane + by
                 : Mode == Butterfly ? lane ^ by
                                     : first | (by & ~segment);
    bool inRange = Mode == Up ? source >= bound : source <= bound;
    sources[lane] = inRange ? source : lane;
    writeLane(&valid, lane, inRange);
  }
  // A lane that takes no part has nothing to give.
  values.fill(~0U);
  copyLanes(values, *warp.input(instruction, 0), lanes);
  for (unsigned lane = 0; lane < warpSize; ++lane)
    result[lane] = values[sources[lane]];
  copyLanes(*warp.output(instruction, 0), result, lanes);
  copyLanes(*warp.output(instruction, 1), valid, lanes);
}

void decodeShuffle(Decoder &d) {
  std::array handlers = {vectorized<shuffle<Up>>(), vectorized<shuffle<Down>>(),
                         vectorized<shuffle<Butterfly>>(),
                         vectorized<shuffle<Index>>()};
  Handler handler = handlers[d.takeOne({"up", "down", "bfly", "idx"})];
  d.takeType({B32});
  auto [value, valid] = d.pair(0);
  emitForMembers(d, handler, {d.def(value, B32), d.def(valid, Pred)},
                 {d.use(1, B32), d.use(2, B32), d.use(3, B32)});
}

enum Vote : uint8_t { All, Any, Uniform, Ballot };

void vote(Warp &warp, const Instruction &instruction, Mask lanes) {
  Mask votes = trueLanes(*warp.input(instruction, 0));
  forEachGroup(warp, instruction, lanes, [&](Mask group) {
    Mask yes = votes & group;
    std::array<uint32_t, 4> results = {-Mask(yes == group), -Mask(yes != 0),
                                       -Mask(yes == group || !yes), yes};
    broadcast(*warp.output(instruction, 0), results[instruction.modes.variant],
              group);
  });
}

void decodeVote(Decoder &d) {
  d.modes.variant = d.takeOne({"all", "any", "uni", "ballot"});
  Type type = d.takeType({d.modes.variant == Ballot ? B32 : Pred});
  emitForMembers(d, vote, {d.def(0, type)}, {d.use(1, Pred)});
}

void match(Warp &warp, const Instruction &instruction, Mask lanes) {
  const Row *values = warp.input(instruction, 0);
  unsigned bits = bitsOf(instruction.modes.type);
  Row result = {}, agreed = {};
  forEachGroup(warp, instruction, lanes, [&](Mask group) {
    for (unsigned lane : LanesOf{group}) {
      Mask same = 0;
      for (unsigned other : LanesOf{group})
        same |=
            Mask(readBits(values, lane, bits) == readBits(values, other, bits))
            << other;
      writeLane(&agreed, lane, same == group);
      result[lane] =
          instruction.modes.variant == All ? same & agreed[lane] : same;
    }
  });
  copyLanes(*warp.output(instruction, 0), result, lanes);
  copyLanes(*warp.output(instruction, 1), agreed, lanes);
}

void decodeMatch(Decoder &d) {
  d.modes.variant = d.takeOne({"all", "any"});
  d.modes.type = d.takeType({B32, B64});
  auto [same, agreed] = d.pair(0);
  emitForMembers(d, match, {d.def(same, B32), d.def(agreed, Pred)},
                 {d.use(1, d.modes.type)});
}

void reduce(Warp &warp, const Instruction &instruction, Mask lanes) {
  Row values = *warp.input(instruction, 0);
  uint32_t flip = instruction.modes.type == S32 ? 1U << 31 : 0;
  forEachGroup(warp, instruction, lanes, [&](Mask group) {
    uint32_t total = values[firstLane(group)];
    for (unsigned lane : LanesOf{group & (group - 1)}) {
      uint32_t value = values[lane];
      total = std::array{total + value,
                         std::min(total ^ flip, value ^ flip) ^ flip,
                         std::max(total ^ flip, value ^ flip) ^ flip,
                         total & value,
                         total | value,
                         total ^ value}[instruction.modes.variant];
    }
    broadcast(*warp.output(instruction, 0), total, group);
  });
}

void decodeReduce(Decoder &d) {
  d.require(80, 70);
  d.modes.variant = d.takeOne({"add", "min", "max", "and", "or", "xor"});
  d.modes.type =
      d.modes.variant < 3 ? d.takeType({U32, S32}) : d.takeType({B32});
  emitForMembers(d, reduce, {d.def(0, B32)}, {d.use(1, B32)});
}

void elect(Warp &warp, const Instruction &instruction, Mask lanes) {
  forEachGroup(warp, instruction, lanes, [&](Mask group) {
    broadcast(*warp.output(instruction, 0), firstLane(group), group);
    broadcast(*warp.output(instruction, 1), 0, group);
    writeLane(warp.output(instruction, 1), firstLane(group), true);
  });
}

void decodeElect(Decoder &d) {
  d.require(90, 80);
  auto [lane, elected] = d.pair(0);
  emitForMembers(d, elect, {d.def(lane, B32), d.def(elected, Pred)}, {});
}

void decodeActiveMask(Decoder &d) {
  Handler handler = [](Warp &warp, const Instruction &instruction, Mask lanes) {
    broadcast(*warp.output(instruction, 0), lanes, lanes);
  };
  d.emit(handler, {d.def(0, d.takeType({B32}))}, {});
}

void syncLanes(Warp &warp, const Instruction &instruction, Mask lanes) {
  if (warp.block.launch.checks != Checks::Off)
    forEachGroup(warp, instruction, lanes,
                 [&](Mask group) { warp.order.syncLanes(group, warp.live); });
}

enum Barrier : uint8_t { Sync, Arrive, Reduce };

/// The inputs are the barrier, the thread count and the vote.
void arrive(Warp &warp, const Instruction &instruction, Mask lanes) {
  unsigned first = firstLane(lanes);
  uint32_t barrier = (*warp.input(instruction, 0))[first];
  uint32_t threads = (*warp.input(instruction, 1))[first];
  for (unsigned lane : LanesOf{lanes})
    if ((*warp.input(instruction, 0))[lane] != barrier)
      warp.fault("barrier_divergence", instruction, lane,
                 "the lanes of a warp name different barriers");
  if (barrier >= Block::barrierCount || threads % warpSize)
    warp.fault("invalid_operand", instruction, first,
               concat("barrier ", barrier, " with ", threads,
                      " threads: the number must be below 16 and the count a "
                      "multiple of 32"));
  warp.block.arrive(warp, instruction,
                    {barrier, threads / warpSize,
                     instruction.modes.variant != Arrive,
                     trueLanes(*warp.input(instruction, 2)) & lanes});
}

void readTally(Warp &warp, const Instruction &instruction, Mask lanes) {
  unsigned votes = warp.barrierVotes;
  std::array<uint32_t, 3> results = {votes, -Mask(votes == warp.barrierThreads),
                                     -Mask(votes != 0)};
  broadcast(*warp.output(instruction, 0), results[instruction.modes.variant],
            lanes);
}

/// `bar` is `barrier` with `.aligned`.
template <bool Aligned>
void decodeBarrier(Decoder &d) {
  if (Aligned && d.take("warp"))
    return emitForMembers(d, syncLanes, {}, {});
  if (!Aligned && d.take("cluster"))
    return decodeClusterBarrier(d);
  d.take("cta");
  Flow flow = Aligned || d.take("aligned") ? Flow::MeetAligned : Flow::MeetWarp;
  d.modes.variant = d.takeOne({"sync", "arrive", "red"});
  unsigned reduces = d.modes.variant == Reduce;
  bool counted =
      d.modes.variant == Arrive || d.operandCount() > 1 + 2 * reduces;
  d.emit(arrive, {},
         {d.use(reduces, U32), counted ? d.use(reduces + 1, U32) : d.literal(0),
          reduces ? d.use(2 + counted, Pred) : d.literal(0)})
      .instruction.flow = flow;
  if (!reduces)
    return;
  d.modes.variant = d.takeOne({"popc", "and", "or"});
  d.emit(readTally, {d.def(0, d.takeType({d.modes.variant ? Pred : U32}))}, {});
}

} // namespace

void emitForWholeWarp(Decoder &d, Handler handler, std::vector<Slot> outputs,
                      std::vector<Slot> inputs, Flow flow) {
  d.takeOne({"sync"});
  d.takeOne({"aligned"});
  d.emit(handler, std::move(outputs), std::move(inputs)).instruction.flow =
      flow;
}

void addCollectiveOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"shfl", decodeShuffle},
      {"vote", decodeVote},
      {"match", decodeMatch},
      {"redux", decodeReduce},
      {"elect", decodeElect},
      {"activemask", decodeActiveMask},
      {"bar", decodeBarrier<true>},
      {"barrier", decodeBarrier<false>},
  });
}

} // namespace raddle::sim
