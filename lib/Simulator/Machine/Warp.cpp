// Divergent lanes are kept as paths. The path of the lowest rank runs first, so
// that it catches up with the others and merges with them at a label. Nothing
// but speed and the profile depends on that: an instruction that needs other
// lanes waits for them.

#include "Machine/Warp.h"

#include "Machine/Cluster.h"

namespace raddle::sim {

/// A warp yields after this many backward branches, sooner if it is polling.
constexpr int fullPatience = 1 << 16, pollingCost = 1 << 12;
/// Within its turn, it looks at the watchdog after every so many of them.
constexpr int watchdogPeriod = 1 << 8;

Warp::Warp(Block &block, unsigned index)
    : block(block), kernel(block.launch.kernel), index(index),
      clockEntry(block.rank * block.launch.warpsPerBlock() + index),
      local(size_t(kernel.localBytes) * warpSize), rows(kernel.rows),
      tracking(block.launch.checks == Checks::Strict ||
               kernel.hasWarpgroupProducts) {
  for (auto [slot, value] : kernel.literals)
    rows[slot].fill(value);
  for (auto [slot, source] : kernel.specials)
    for (unsigned lane = 0; !source->uniform && lane < warpSize; ++lane)
      rows[slot][lane] = source->value(*this, lane);
  if (block.launch.checks == Checks::Strict)
    written.assign(kernel.rows, allLanes);
}

void Warp::reset() {
  uint64_t threads = volume(block.launch.block) - thread(0);
  live = threads < warpSize ? (1U << threads) - 1 : allLanes;
  paths.assign(1, {0, live});
  order.reset(clockEntry, block.cluster.blocks.size() * block.warps.size(),
              live);
  bulkStores.clear();
  products = {};
  tensorWork = {};
  clusterArrivals = clusterWaits = registers = 0;
  copies.clear();
  committedGroups.fill(0);
  std::ranges::fill(local, poison);
  for (auto [slot, source] : kernel.specials)
    if (source->uniform)
      rows[slot].fill(source->value(*this, 0));
  for (const auto &[slot, name] : kernel.trackedRows) {
    rows[slot].fill(~0U);
    if (!written.empty())
      written[slot] = 0;
  }
}

Event Warp::event(const Instruction &at, unsigned lane, unsigned flags) const {
  return {uint32_t(block.cluster.index), order.now(),
          uint32_t(&at - kernel.code.data()),
          uint16_t(clockEntry * warpSize + lane), uint16_t(flags)};
}

static std::string describeLine(const Kernel &kernel, const Instruction &at) {
  std::string text = concat("PTX line ", at.line);
  auto file = kernel.files->find(at.source.file);
  if (at.source.line && file != kernel.files->end())
    text += concat(" (", file->second, ":", at.source.line, ":",
                   at.source.column, ")");
  return text;
}

static std::string describeSite(const Warp &warp, uint64_t block,
                                unsigned thread, const Instruction &at) {
  auto show = [](Dim3 point) {
    return concat("(", point[0], ", ", point[1], ", ", point[2], ")");
  };
  const Launch &launch = warp.block.launch;
  return concat("block ", show(coordinates(block, launch.grid)), ", thread ",
                show(coordinates(thread, launch.block)), ", ",
                describeLine(warp.kernel, at));
}

std::string Warp::describe(const Event &event) const {
  const Instruction &at = kernel.code[event.pc];
  if (event.flags & Event::Async)
    return describeLine(kernel, at);
  unsigned threads = block.warps.size() * warpSize;
  return describeSite(
      *this, block.launch.blockIndex(event.block, event.thread / threads),
      event.thread % threads, at);
}

void Warp::fault(std::string_view kind, const Instruction &at, unsigned lane,
                 std::string_view details, Status status) const {
  throw Error{status, std::string(kind),
              concat("kernel ", kernel.name, ", ",
                     describeSite(*this, block.index, thread(lane), at), ": ",
                     details)};
}

void Warp::trackWrites(const Instruction &instruction, Mask lanes) {
  auto require = [&](Slot slot) {
    if (Mask missing = lanes & ~written[slot])
      fault("undefined_register_read", instruction, firstLane(missing),
            concat("reads ", kernel.trackedRows.at(slot),
                   ", to which the thread has given no value"));
  };
  std::span<const Slot> inputs = instruction.inputs;
  Mask defined = allLanes;
  if (instruction.reads == Reads::Copy) {
    defined = 0;
    for (Slot slot : inputs)
      defined |= written[slot];
  } else if (instruction.reads == Reads::Select) {
    require(inputs[2]);
    Mask first = trueLanes(rows[inputs[2]]);
    defined = (written[inputs[0]] & first) | (written[inputs[1]] & ~first);
  } else {
    if (instruction.reads == Reads::Accumulate &&
        !trueLanes(rows[inputs[ScaleOfD]]))
      inputs = inputs.first(inputs.size() - instruction.outputs.size());
    std::ranges::for_each(inputs, require);
  }
  for (Slot slot : instruction.outputs)
    written[slot] = (written[slot] & ~lanes) | (defined & lanes);
}

inline void Warp::execute(const Instruction &instruction, Mask lanes) {
  if (instruction.tracked && tracking) [[unlikely]] {
    if (!written.empty())
      trackWrites(instruction, lanes);
    if (!products.entries.empty() && !products.admit(*this, instruction, lanes))
      return;
  }
  instruction.execute(*this, instruction, lanes);
}

void Warp::checkWatchdog(const Instruction &at, Mask lanes) const {
  if (auto alarm = block.launch.watchdog.check())
    fault(alarm->kind, at, firstLane(lanes), alarm->details,
          Status::LaunchTimeout);
}

void Warp::park(const Path &path) {
  if (!path.lanes)
    return;
  auto same = std::ranges::find(paths, path.pc, &Path::pc);
  if (same == paths.end())
    paths.push_back(path);
  else
    *same = {path.pc, same->lanes | path.lanes};
}

std::optional<Warp::Path> Warp::pickPath() {
  auto key = [&](const Path &path) {
    bool waits = path.awaited & live & ~path.lanes;
    return std::tuple(waits, path.yielded, kernel.code[path.pc].rank, path.pc);
  };
  auto best = std::ranges::min_element(paths, {}, key);
  if (std::get<0>(key(*best)))
    return std::nullopt;
  Path path = {best->pc, best->lanes};
  if (best->yielded)
    for (Path &other : paths)
      other.yielded = false;
  paths.erase(best);
  return path;
}

void Warp::waitUntil(const Instruction &at, std::function<bool()> attempt) {
  if (attempt())
    return;
  blockedAt = &at;
  retry = std::move(attempt);
}

void Warp::run() {
  stalledAt = nullptr;
  patience = fullPatience;
  while (live && !blockedAt && patience > 0) {
    if (std::optional<Path> path = pickPath()) {
      checkWatchdog(kernel.code[path->pc], path->lanes);
      runPath(*path);
    } else if (!meetAcrossPaths()) {
      reportDivergence();
    }
  }
}

/// Returns whether the path runs on; if not, it has been parked.
bool Warp::branch(Path &path, const Instruction &instruction, Mask taken) {
  uint32_t target = instruction.targets[0];
  if (taken && kernel.code[target].rank <= instruction.rank) {
    patience -= polled ? pollingCost : 1;
    polled = false;
    if (patience % watchdogPeriod == 0)
      checkWatchdog(instruction, taken);
  }
  if (!taken || (taken == path.lanes && patience > 0)) {
    path.pc = taken ? target : path.pc + 1;
    return true;
  }
  park({path.pc + 1, path.lanes & ~taken});
  park({target, taken, 0, patience <= 0});
  return false;
}

void Warp::branchIndexed(Path path, const Instruction &instruction,
                         Mask taken) {
  --patience;
  park({path.pc + 1, path.lanes & ~taken});
  for (unsigned lane : LanesOf{taken}) {
    uint32_t choice = (*input(instruction, 0))[lane];
    if (choice >= instruction.targets.size())
      fault("invalid_operand", instruction, lane,
            concat("branch index ", choice, " is outside a list of ",
                   instruction.targets.size()));
    park({instruction.targets[choice], 1U << lane});
  }
}

/// Returns whether the path runs on; if not, it has been parked.
bool Warp::meet(Path &path, const Instruction &instruction, Mask active) {
  Mask awaited = active ? allLanes : 0;
  if (instruction.flow == Flow::MeetMembers) {
    const Row &members = rows[instruction.inputs.back()];
    awaited = 0;
    for (unsigned lane : LanesOf{active}) {
      if (!hasLane(members[lane], lane))
        fault("barrier_divergence", instruction, lane,
              concat("the thread is not in its member mask ",
                     hex(members[lane])));
      awaited |= members[lane];
    }
  }
  if (awaited & live & ~active) {
    if (instruction.flow >= Flow::MeetAligned && active != path.lanes)
      fault("barrier_divergence", instruction, firstLane(active),
            concat("only lanes ", hex(active),
                   " of the warp execute an aligned instruction"));
    // It is counted again when it resumes.
    block.counters.warpInstructions -= instruction.weight;
    park({path.pc + 1, path.lanes & ~active});
    park({path.pc, active, awaited});
    return false;
  }
  if (instruction.flow == Flow::MeetComplete && active && active != allLanes)
    fault("barrier_divergence", instruction, firstLane(active),
          concat("the instruction needs a whole warp, but lanes ", hex(~active),
                 " have exited or were never launched"));
  if (active)
    execute(instruction, active);
  ++path.pc;
  return true;
}

void Warp::runPath(Path path) {
  const Instruction *code = kernel.code.data();
  do {
    const Instruction *instruction = code + path.pc;
    const Counters before = block.counters;
    uint64_t count = 0;
    // A converged warp has no one to wait for.
    for (; instruction->flow == Flow::Next ||
           (instruction->flow == Flow::MeetComplete && path.lanes == allLanes &&
            instruction->guard == noSlot);
         ++instruction) {
      count += instruction->weight;
      if (Mask active = guarded(*instruction, path.lanes))
        execute(*instruction, active);
    }
    block.counters.warpInstructions += count + instruction->weight;
    path.pc = instruction - code;
    Mask active = guarded(*instruction, path.lanes);

    switch (instruction->flow) {
    case Flow::Join:
      ++path.pc;
      break;
    case Flow::Branch:
      // How long a thread waits is up to the host, so one pass is counted.
      if (instruction->repeatsWait && active)
        block.counters = before;
      if (!branch(path, *instruction, active))
        return;
      break;
    case Flow::Switch:
      return branchIndexed(path, *instruction, active);
    case Flow::Exit:
      live &= ~active;
      return park({path.pc + 1, path.lanes & ~active});
    default:
      if (!meet(path, *instruction, active))
        return;
    }
  } while (paths.empty() && !blockedAt);
  park(path);
}

/// Lanes may meet at different instructions of one kind. Their operands are
/// gathered in the scratch rows, where the instruction runs once for them all.
bool Warp::meetAcrossPaths() {
  for (Path leader : paths) {
    Instruction joint = kernel.code[leader.pc];
    auto takesPart = [&](const Path &path) {
      const Instruction &other = kernel.code[path.pc];
      return other.execute == joint.execute && other.flow == joint.flow &&
             other.modes.variant == joint.modes.variant &&
             other.modes.type == joint.modes.type &&
             other.inputs.size() == joint.inputs.size() &&
             path.awaited == leader.awaited;
    };
    std::vector<Path> group;
    std::ranges::copy_if(paths, std::back_inserter(group), takesPart);
    Mask lanes = 0;
    for (const Path &path : group)
      lanes |= path.lanes;
    if (joint.flow >= Flow::MeetAligned || leader.awaited & live & ~lanes)
      continue;

    static constexpr std::array<Slot, 6> scratch = {0, 2, 4, 6, 8, 10};
    static_assert(scratch.size() * 2 == Kernel::scratchRows);
    joint.inputs = std::span(scratch).first(joint.inputs.size());
    joint.outputs = std::span(scratch).last(joint.outputs.size());
    unsigned firstRows = bitsOf(joint.modes.type) == 64 ? 2 : 1;
    for (const Path &path : group) {
      const Instruction &own = kernel.code[path.pc];
      if (own.tracked && !written.empty())
        trackWrites(own, path.lanes);
      for (unsigned i = 0; i < joint.inputs.size(); ++i)
        for (unsigned row = 0; row < (i ? 1 : firstRows); ++row)
          copyLanes(rows[joint.inputs[i] + row], input(own, i)[row],
                    path.lanes);
    }
    joint.execute(*this, joint, lanes);
    if (blockedAt)
      blockedAt = &kernel.code[leader.pc];
    std::erase_if(paths, takesPart);
    for (const Path &path : group) {
      const Instruction &own = kernel.code[path.pc];
      for (unsigned i = 0; i < joint.outputs.size(); ++i)
        copyLanes(*output(own, i), rows[joint.outputs[i]], path.lanes);
      block.counters.warpInstructions += own.weight;
      park({path.pc + 1, path.lanes});
    }
    return true;
  }
  return false;
}

void Warp::reportDivergence() const {
  std::string details = "the lanes of a warp wait for each other";
  for (const Path &path : paths)
    details += concat("; lanes ", hex(path.lanes), " at PTX line ",
                      kernel.code[path.pc].line);
  fault("barrier_divergence", kernel.code[paths[0].pc],
        firstLane(paths[0].lanes), details);
}

} // namespace raddle::sim
