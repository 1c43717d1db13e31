#include "Decode/Draft.h"

#include <set>

namespace raddle::sim {

static bool transfersControl(const Instruction &instruction) {
  return instruction.flow == Flow::Branch || instruction.flow == Flow::Switch ||
         instruction.flow == Flow::Exit;
}

std::vector<BasicBlock> findBasicBlocks(const Draft &draft) {
  const std::vector<Step> &steps = draft.steps;
  std::vector<BasicBlock> blocks;
  std::vector<uint32_t> blockOf(steps.size());
  for (uint32_t pc = 0; pc < steps.size(); ++pc) {
    if (!pc || steps[pc].instruction.flow == Flow::Join ||
        transfersControl(steps[pc - 1].instruction))
      blocks.push_back({pc, pc});
    ++blocks.back().end;
    blockOf[pc] = blocks.size() - 1;
  }
  for (uint32_t id = 0; id < blocks.size(); ++id) {
    BasicBlock &block = blocks[id];
    const Step &last = steps[block.end - 1];
    for (uint32_t target : last.targets)
      block.successors.push_back(blockOf[target]);
    if (!transfersControl(last.instruction) || last.instruction.guard != noSlot)
      block.successors.push_back(id + 1);
    for (uint32_t successor : block.successors)
      blocks[successor].predecessors.push_back(id);
  }
  return blocks;
}

/// Each block's place in a reverse post-order that puts the successors of
/// greater `depth` first. Unreachable blocks get the largest number.
static std::vector<uint32_t> orderBlocks(const std::vector<BasicBlock> &blocks,
                                         const std::vector<uint32_t> &depth) {
  std::vector<uint32_t> place(blocks.size(), blocks.size()), stack = {0};
  std::vector<bool> seen(blocks.size());
  seen[0] = true;
  for (uint32_t unplaced = blocks.size(); !stack.empty();) {
    std::optional<uint32_t> next;
    for (uint32_t successor : blocks[stack.back()].successors)
      if (!seen[successor] && (!next || depth[successor] < depth[*next]))
        next = successor;
    if (next) {
      seen[*next] = true;
      stack.push_back(*next);
    } else {
      place[stack.back()] = --unplaced;
      stack.pop_back();
    }
  }
  return place;
}

static std::vector<uint32_t> loopDepths(const std::vector<BasicBlock> &blocks) {
  std::vector<uint32_t> depth(blocks.size()), inLoopOf(blocks.size(), ~0U);
  std::vector<uint32_t> place = orderBlocks(blocks, depth);
  // A loop is what reaches its header without going before it.
  for (uint32_t header = 0; header < blocks.size(); ++header) {
    for (std::vector<uint32_t> work = blocks[header].predecessors;
         !work.empty();) {
      uint32_t id = work.back();
      work.pop_back();
      if (place[id] < place[header] || place[id] == blocks.size() ||
          inLoopOf[id] == header)
        continue;
      inLoopOf[id] = header;
      ++depth[id];
      work.insert(work.end(), blocks[id].predecessors.begin(),
                  blocks[id].predecessors.end());
    }
  }
  return depth;
}

void rankSteps(Draft &draft, const std::vector<BasicBlock> &blocks) {
  std::vector<uint32_t> place = orderBlocks(blocks, loopDepths(blocks));
  for (uint32_t id = 0; id < blocks.size(); ++id)
    for (uint32_t pc = blocks[id].begin; pc < blocks[id].end; ++pc)
      draft.steps[pc].instruction.rank = place[id];
}

static bool onlyWaits(std::span<const Step> body) {
  std::set<Slot> readFirst, written;
  bool polls = false;
  for (const Step &step : body) {
    const Modes &modes = step.instruction.modes;
    if (modes.bytes && step.outputs.empty())
      return false;
    polls |= modes.bytes && modes.order != Order::Weak;
    for (Slot input : step.inputs)
      if (!written.contains(input))
        readFirst.insert(input);
    written.insert(step.outputs.begin(), step.outputs.end());
  }
  return polls &&
         std::ranges::find_first_of(readFirst, written) == readFirst.end();
}

void markWaitLoops(Draft &draft, const std::vector<BasicBlock> &blocks) {
  for (const BasicBlock &block : blocks) {
    std::span body(&draft.steps[block.begin], block.end - block.begin);
    Step &last = body.back();
    if (last.instruction.flow != Flow::Branch || !onlyWaits(body))
      continue;
    // `@p bra done; bra again; done:` becomes `@!p bra again; bra done; done:`.
    Step &next = draft.steps[block.end];
    if (last.instruction.guard != noSlot && last.targets[0] == block.end + 1 &&
        next.instruction.flow == Flow::Branch &&
        next.instruction.guard == noSlot && next.targets[0] == block.begin) {
      std::swap(last.targets, next.targets);
      last.instruction.guardNegated ^= true;
      next.instruction.weight = 0;
    }
    last.instruction.repeatsWait = last.targets[0] == block.begin;
  }
}

} // namespace raddle::sim
