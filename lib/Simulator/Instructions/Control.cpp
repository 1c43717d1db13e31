// Branches, calls and the end of a thread.

#include "Instructions/Opcodes.h"

namespace raddle::sim {
namespace {

using syntax::Operand;

uint32_t useLabel(Decoder &d, const Operand &operand) {
  Symbol label = d.symbol(operand);
  if (label.kind != Symbol::Label)
    d.fail(concat("'", operand.name, "' is not a label"));
  return label.value;
}

Step &emitFlow(Decoder &d, Flow flow, std::vector<uint32_t> targets = {}) {
  d.take("uni");
  Step &step = d.emit(nullptr, {}, {});
  step.instruction.flow = flow;
  step.targets = std::move(targets);
  return step;
}

void decodeBranch(Decoder &d) {
  emitFlow(d, Flow::Branch, {useLabel(d, d.operand(0))});
}

void decodeIndexedBranch(Decoder &d) {
  d.takeOne({"idx"});
  Symbol list = d.symbol(d.operand(1));
  if (list.kind != Symbol::Targets)
    d.fail("expected the label of a .branchtargets list");
  std::vector<uint32_t> targets;
  targets.reserve(list.targets->operands.size());
  for (const Operand &target : list.targets->operands)
    targets.push_back(useLabel(d, target));
  Slot index = d.use(0, Type::U32);
  emitFlow(d, Flow::Switch, std::move(targets)).inputs = {index};
}

void decodeExit(Decoder &d) { emitFlow(d, Flow::Exit); }

void decodeReturn(Decoder &d) {
  if (std::optional<uint32_t> label = d.builder.returnLabel())
    emitFlow(d, Flow::Branch, {*label});
  else
    decodeExit(d);
}

void trap(Warp &warp, const Instruction &instruction, Mask lanes) {
  warp.fault("trap", instruction, firstLane(lanes),
             "the thread trapped or failed an assertion");
}

void decodeTrap(Decoder &d) { d.emit(trap, {}, {}); }

/// What a callee's `formal` stands for. The ABI keeps a `.param` of the caller
/// for this call alone, so the callee uses it in place.
Symbol bindArgument(Decoder &d, const syntax::Variable &formal,
                    const Operand &actual, bool isResult) {
  if (formal.space) {
    Symbol variable = d.symbol(actual);
    if (variable.kind != Symbol::Variable || variable.space != Space::Local)
      d.fail(concat("'", formal.name, "' needs a .param variable"));
    return variable;
  }
  Slot copy = d.temporary(formal.type);
  if (!isResult)
    d.emitMove(copy, d.use(actual, formal.type), formal.type);
  return {Symbol::Register, copy, formal.type};
}

void decodeCall(Decoder &d) {
  unsigned name = d.operand(0).kind == Operand::List;
  if (d.operand(name).name == "__assertfail") {
    d.take("uni");
    d.operand(name + 1);
    return decodeTrap(d);
  }
  auto found = d.builder.module.functions.find(d.operand(name).name);
  if (found == d.builder.module.functions.end() || found->second.isEntry)
    d.fail(concat("'", d.operand(name).name,
                  "' is not a function with a body in this module"));
  const syntax::Function &callee = found->second;
  auto list = [&](unsigned position, bool present, size_t count) {
    if (!present && count)
      d.fail(concat("the call does not match '", callee.name, "'"));
    return present ? d.elements(position, count) : std::span<const Operand>();
  };
  auto results = list(0, name, callee.results.size());
  auto arguments =
      list(name + 1, d.operandCount() > name + 1, callee.parameters.size());

  uint32_t skip = d.builder.addLabel();
  d.take("uni");
  if (d.statement.guard)
    emitFlow(d, Flow::Branch, {skip}).instruction.guardNegated ^= true;
  std::vector<Symbol> bound;
  bound.reserve(results.size() + arguments.size());
  for (size_t i = 0; i < results.size(); ++i)
    bound.push_back(bindArgument(d, callee.results[i], results[i], true));
  for (size_t i = 0; i < arguments.size(); ++i)
    bound.push_back(bindArgument(d, callee.parameters[i], arguments[i], false));
  d.emit(doNothing, {}, {});
  d.builder.inlineCall(callee, bound, d.statement.line);
  for (size_t i = 0; i < results.size(); ++i)
    if (bound[i].kind == Symbol::Register)
      d.emitMove(d.def(results[i], bound[i].type), bound[i].value,
                 bound[i].type);
  d.builder.placeLabel(skip, d.statement.line);
}

void decodeSleep(Decoder &d) {
  d.use(0, d.takeType({Type::U32}));
  d.emit([](Warp &warp, const Instruction &, Mask) { warp.polled = true; }, {},
         {});
}

} // namespace

void addControlOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"bra", decodeBranch},
      {"brx", decodeIndexedBranch},
      {"call", decodeCall},
      {"ret", decodeReturn},
      {"exit", decodeExit},
      {"trap", decodeTrap},
      {"nanosleep", decodeSleep},
  });
}

} // namespace raddle::sim
