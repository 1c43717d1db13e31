#include "Decode/KernelBuilder.h"

#include "Decode/Decoder.h"

#include <charconv>

namespace raddle::sim {

constexpr size_t maxSteps = 1 << 21, maxCallDepth = 64;

uint32_t placeVariable(const syntax::Variable &variable, uint32_t &used,
                       uint32_t limit) {
  uint64_t offset = (used + variable.alignment - 1) & -variable.alignment;
  if (offset + variable.bytes > limit)
    rejectPtx(variable.line,
              concat("'", variable.name, "' brings the ",
                     nameOf(variable.space.value_or(Space::Param)),
                     " space to ", offset + variable.bytes,
                     " bytes, but the limit is ", limit));
  used = offset + variable.bytes;
  return offset;
}

Kernel KernelBuilder::build(const syntax::Function &entry) {
  kernel.name = entry.name;
  kernel.bounds = entry.bounds;
  frames.push_back({&entry, std::vector<Scope>(entry.parentScopes.size())});
  uint32_t limit = module.target.version >= 81 ? 32764 : 4096;
  for (const syntax::Variable &parameter : entry.parameters) {
    if (parameter.space != Space::Param)
      rejectPtx(parameter.line, "a kernel's parameters must be in .param");
    uint32_t offset = placeVariable(parameter, kernel.parameterBytes, limit);
    kernel.parameters.push_back({offset, uint32_t(parameter.bytes)});
    bind(parameter.name, 0, parameter.line,
         {Symbol::Variable, offset, parameter.type, Space::Param});
  }
  buildBody();
  addStep(entry.line).instruction.flow = Flow::Exit;
  finish();
  return std::move(kernel);
}

Symbol KernelBuilder::declare(const syntax::Variable &variable) {
  if (!variable.space && variable.range)
    return {Symbol::RegisterRange, *variable.range, variable.type};
  if (!variable.space)
    return {Symbol::Register,
            addRegister(bitsOf(variable.type) == 64, variable.name),
            variable.type};
  if (variable.range || !variable.initializer.empty() ||
      variable.space == Space::Global || variable.space == Space::Const)
    rejectPtx(variable.line, concat("the simulator does not support this "
                                    "declaration of '",
                                    variable.name, "'"));
  // The parameters of calls live in the thread's frame too.
  if (variable.space != Space::Shared)
    return {
        Symbol::Variable,
        placeVariable(variable, kernel.localBytes, Chip::localBytesPerThread),
        variable.type, Space::Local};
  if (variable.external)
    return {Symbol::DynamicShared, 0, variable.type, Space::Shared};
  uint32_t &address = sharedAddresses[&variable];
  if (!address)
    address = Chip::reservedSharedBytes +
              placeVariable(variable, kernel.staticSharedBytes,
                            Chip::defaultSharedBytes);
  return {Symbol::Variable, address, variable.type, Space::Shared};
}

void KernelBuilder::bind(std::string_view name, unsigned scope, unsigned line,
                         Symbol symbol) {
  auto &[names, ranges] = frames.back().scopes[scope];
  SymbolTable &table = symbol.kind == Symbol::RegisterRange ? ranges : names;
  if (!table.emplace(name, symbol).second)
    rejectPtx(line, concat("'", name, "' is defined twice"));
}

/// The type of `name` if it is one of a range such as `%r<9>`.
static std::optional<Type> findInRange(const SymbolTable &symbols,
                                       std::string_view name) {
  for (size_t split = name.find_last_not_of("0123456789") + 1;
       split < name.size(); ++split) {
    auto range = symbols.find(name.substr(0, split));
    uint64_t index = UINT64_MAX;
    std::from_chars(name.data() + split, name.data() + name.size(), index);
    if (range != symbols.end() && index < range->second.value)
      return range->second.type;
  }
  return std::nullopt;
}

std::optional<Symbol> KernelBuilder::lookup(std::string_view name,
                                            unsigned scope) {
  Frame &frame = frames.back();
  for (;; scope = frame.function->parentScopes[scope]) {
    auto &[symbols, ranges] = frame.scopes[scope];
    if (auto found = symbols.find(name); found != symbols.end())
      return found->second;
    if (std::optional<Type> type = findInRange(ranges, name))
      return symbols[name] = {Symbol::Register,
                              addRegister(bitsOf(*type) == 64, name), *type};
    if (!scope)
      break;
  }
  if (auto found = globals.find(name); found != globals.end())
    return found->second;
  // A module's shared variable takes room only in the kernels that use it.
  for (const syntax::Variable &variable : module.variables)
    if (variable.name == name && variable.space == Space::Shared)
      return declare(variable);
  return std::nullopt;
}

Slot KernelBuilder::addRegister(bool wide, std::string_view name) {
  draft.registers.push_back({wide, false, name});
  return draft.registers.size() - 1;
}

Slot KernelBuilder::literal(uint64_t value, bool wide) {
  auto [entry, fresh] =
      literals.try_emplace({value, wide}, draft.registers.size());
  if (fresh)
    draft.registers.push_back({wide, true});
  return entry->second;
}

Slot KernelBuilder::special(const SpecialRegister &source) {
  auto [entry, fresh] = specials.try_emplace(&source, draft.registers.size());
  if (fresh)
    draft.registers.push_back({true, true});
  return entry->second;
}

Step &KernelBuilder::addStep(unsigned line) {
  if (draft.steps.size() == maxSteps)
    rejectPtx(line, concat("with its calls inlined, the kernel has more than ",
                           maxSteps, " instructions"));
  Step &step = draft.steps.emplace_back();
  step.instruction.line = line;
  return step;
}

uint32_t KernelBuilder::addLabel() {
  labelPcs.push_back(0);
  return labelPcs.size() - 1;
}

void KernelBuilder::placeLabel(uint32_t label, unsigned line) {
  labelPcs[label] = draft.steps.size();
  addStep(line).instruction.flow = Flow::Join;
}

void KernelBuilder::inlineCall(const syntax::Function &callee,
                               std::span<const Symbol> bound, unsigned line) {
  if (std::ranges::count(frames, &callee, &Frame::function))
    rejectPtx(line, "the simulator does not support recursion");
  if (frames.size() > maxCallDepth)
    rejectPtx(line, "calls are nested too deeply");
  uint32_t exit = addLabel();
  frames.push_back(
      {&callee, std::vector<Scope>(callee.parentScopes.size()), exit});
  auto next = bound.begin();
  for (const auto *formals : {&callee.results, &callee.parameters})
    for (const syntax::Variable &formal : *formals)
      bind(formal.name, 0, formal.line, *next++);
  buildBody();
  frames.pop_back();
  placeLabel(exit, line);
}

void KernelBuilder::buildBody() {
  using syntax::Statement;
  Frame &frame = frames.back();
  for (const syntax::Variable &variable : frame.function->variables)
    bind(variable.name, variable.scope, variable.line, declare(variable));
  for (const Statement &statement : frame.function->body) {
    if (statement.kind == Statement::Label)
      bind(statement.name, statement.scope, statement.line,
           {Symbol::Label, addLabel()});
    else if (statement.kind == Statement::Targets)
      bind(statement.name, statement.scope, statement.line,
           {.kind = Symbol::Targets, .targets = &statement});
  }
  for (const Statement &statement : frame.function->body) {
    if (statement.kind == Statement::Label)
      placeLabel(frame.scopes[statement.scope].names.at(statement.name).value,
                 statement.line);
    else if (statement.kind == Statement::Instruction)
      decode(statement);
  }
}

void KernelBuilder::decode(const syntax::Statement &statement) {
  Decoder decoder(*this, statement);
  auto entry = opcodes.floating.find(statement.name);
  if (entry == opcodes.floating.end() || !decoder.hasFloatType()) {
    entry = opcodes.general.find(statement.name);
    if (entry == opcodes.general.end())
      decoder.unsupported();
  }
  entry->second(decoder);
  decoder.finish();
}

void KernelBuilder::finish() {
  size_t poolSize = 0;
  for (Step &step : draft.steps) {
    for (uint32_t &target : step.targets)
      target = labelPcs[target];
    poolSize += step.outputs.size() + step.inputs.size() + step.targets.size();
  }
  std::vector<BasicBlock> blocks = findBasicBlocks(draft);
  rankSteps(draft, blocks);
  markWaitLoops(draft, blocks);
  std::vector<Slot> rows = assignRows(draft, blocks, kernel);

  kernel.pool.reserve(poolSize);
  auto keep = [&](const std::vector<uint32_t> &values, bool areRegisters) {
    for (uint32_t value : values)
      kernel.pool.push_back(areRegisters ? rows[value] : value);
    return std::span(kernel.pool).last(values.size());
  };
  for (const Step &step : draft.steps) {
    Instruction &instruction = kernel.code.emplace_back(step.instruction);
    instruction.outputs = keep(step.outputs, true);
    instruction.inputs = keep(step.inputs, true);
    instruction.targets = keep(step.targets, false);
    if (instruction.guard != noSlot)
      instruction.guard = rows[instruction.guard];
  }
  for (auto [key, reg] : literals)
    for (unsigned row = 0; row < 1U + key.second; ++row)
      kernel.literals.push_back(
          {rows[reg] + row, uint32_t(key.first >> 32 * row)});
  for (auto [source, reg] : specials)
    kernel.specials.push_back({rows[reg], source});
  // Each lane's frame is aligned for any access.
  kernel.localBytes = (kernel.localBytes + 15) & ~15U;
}

} // namespace raddle::sim
