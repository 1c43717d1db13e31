#include "Machine/Warpgroup.h"

#include "Machine/Block.h"

namespace raddle::sim {

bool ProductQueue::admit(const Warp &warp, const Instruction &instruction,
                         Mask lanes) {
  std::span<const Slot> inputs = instruction.inputs;
  std::span<const Slot> outputs = instruction.outputs;
  // ptxas gives both sides of such a `mov` one register.
  if (instruction.reads == Reads::Copy && inputs.size() == 1 &&
      outputs.size() == 1 && uses[inputs[0]].written > completed) {
    Use &from = uses[inputs[0]], &to = uses[outputs[0]];
    to.written = std::max({from.written, to.written, to.read});
    from.read = std::max(from.read, to.written);
    entries.push_back({&instruction, nullptr, to.written, lanes});
    return false;
  }
  if (warp.block.launch.checks == Checks::Off)
    return true;
  // Products run in order, so one may take over the accumulators of another.
  if (instruction.reads == Reads::Accumulate) {
    inputs = inputs.first(inputs.size() - outputs.size());
    outputs = {};
  }
  auto check = [&](Slot slot, uint32_t group, std::string_view verb) {
    if (group <= completed)
      return;
    auto last = std::ranges::find(entries, group, &Entry::group);
    warp.fault("wgmma_register_in_flight", instruction, firstLane(lanes),
               concat(verb, warp.kernel.trackedRows.at(slot),
                      " before the wait for the wgmma group that starts at PTX "
                      "line ",
                      last->instruction->line));
  };
  for (Slot slot : inputs)
    check(slot, uses[slot].written, "reads ");
  for (Slot slot : outputs)
    check(slot, std::max(uses[slot].written, uses[slot].read), "writes ");
  return true;
}

} // namespace raddle::sim
