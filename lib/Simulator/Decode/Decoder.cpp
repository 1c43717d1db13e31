#include "Decode/Decoder.h"

#include "Decode/SpecialRegisters.h"

namespace raddle::sim {

Decoder::Decoder(KernelBuilder &builder, const syntax::Statement &statement)
    : builder(builder), statement(statement), modifiers(statement.modifiers),
      firstStep(builder.stepCount()) {
  if (statement.guard)
    guard = registerFor(*statement.guard, symbol(*statement.guard), Type::Pred);
}

void Decoder::finish() {
  if (!modifiers.empty())
    fail(
        concat("the simulator does not support .", modifiers.front(), " here"));
  if (operandsUsed != operandCount())
    fail(concat("expected ", operandsUsed, " operands, but found ",
                operandCount()));
  for (auto [to, from, withSign] : widenings)
    emit(withSign ? fastLanewise([](int32_t a) { return int64_t(a); })
                  : fastLanewise([](uint32_t a) { return uint64_t(a); }),
         {to}, {from});
}

std::string Decoder::spelling() const {
  std::string text(statement.name);
  for (std::string_view modifier : statement.modifiers)
    text += concat(".", modifier);
  return text;
}

void Decoder::fail(std::string_view why) const {
  rejectPtx(statement.line, concat(spelling(), ": ", why));
}

void Decoder::unsupported() const {
  fail("the simulator does not support this instruction");
}

void Decoder::require(unsigned sm, unsigned version) const {
  const syntax::Target &target = builder.module.target;
  if (target.sm < sm)
    fail(concat("needs sm_", sm, " or later, but the target is ", target.name));
  if (target.version < version)
    fail(concat("needs PTX ISA ", version / 10, ".", version % 10,
                " or later, but the module has ", target.version / 10, ".",
                target.version % 10));
}

void Decoder::requireSpecificHopper(bool orLater) const {
  require(90, 80);
  const syntax::Target &target = builder.module.target;
  bool specific = target.name.ends_with('a') || target.name.ends_with('f');
  if (!specific || (target.sm != 90 && !orLater))
    fail(concat("needs ", orLater ? "a target that ends in a or f" : "sm_90a",
                ", but the target is ", target.name));
}

void Decoder::requireFamily(unsigned sm, unsigned version) const {
  const syntax::Target &target = builder.module.target;
  if (target.sm / 10 != sm / 10 ||
      !(target.name.ends_with('a') || target.name.ends_with('f')))
    fail(concat("needs sm_", sm, "f or sm_", sm, "a, but the target is ",
                target.name));
  require(sm, version);
}

void Decoder::requireSpecific() const {
  const syntax::Target &target = builder.module.target;
  if (!target.name.ends_with('a'))
    fail(concat("needs sm_", target.sm, "a, but the target is ", target.name));
}

bool Decoder::take(std::string_view modifier) {
  return takeAny({modifier}).has_value();
}

std::optional<unsigned> Decoder::takeAny(Names names) {
  auto found = std::ranges::find_first_of(modifiers, names);
  if (found == modifiers.end())
    return std::nullopt;
  unsigned position = std::ranges::find(names, *found) - names.begin();
  modifiers.erase(found);
  return position;
}

unsigned Decoder::takeOne(Names names) {
  if (std::optional<unsigned> position = takeAny(names))
    return *position;
  std::string choices;
  for (std::string_view name : names)
    choices += concat(choices.empty() ? "." : " or .", name);
  fail(concat("the simulator supports this only with ", choices));
}

Type Decoder::takeType(Types allowed) {
  for (std::string_view modifier : modifiers) {
    std::optional<Type> type = parseType(modifier);
    if (!type)
      continue;
    if (allowed.size() && !std::ranges::count(allowed, *type))
      fail(concat("the simulator does not support .", modifier, " here"));
    take(modifier);
    return *type;
  }
  fail("expected a type that the simulator supports");
}

Space Decoder::takeSpace() {
  for (std::string_view modifier : modifiers) {
    if (modifier == "shared::cluster") {
      require(90, 78);
      modes.remote = take(modifier);
      return Space::Shared;
    }
    if (std::optional<Space> space = parseSpace(modifier)) {
      take(modifier);
      return *space;
    }
  }
  return Space::Generic;
}

std::optional<Rounding> Decoder::takeRounding() {
  if (std::optional<unsigned> position = takeAny({"rn", "rz", "rm", "rp"}))
    return Rounding(*position);
  return std::nullopt;
}

bool Decoder::hasFloatType() const {
  return std::ranges::any_of(modifiers, [](std::string_view modifier) {
    return isFloat(parseType(modifier).value_or(Type::Pred));
  });
}

const syntax::Operand &Decoder::operand(unsigned position) {
  if (position >= operandCount())
    fail(concat("expected more than ", operandCount(), " operands"));
  operandsUsed = std::max(operandsUsed, position + 1);
  return statement.operands[position];
}

std::span<const syntax::Operand> Decoder::elements(unsigned position,
                                                   unsigned count) {
  const Operand &list = operand(position);
  std::span<const Operand> parts = {&list, 1};
  if (list.kind == Operand::List)
    parts = list.elements;
  if (parts.size() != count)
    fail(concat("operand ", position + 1, " must have ", count,
                " elements, but has ", parts.size()));
  return parts;
}

std::array<syntax::Operand, 2> Decoder::pair(unsigned position) {
  const Operand &both = operand(position);
  if (both.kind == Operand::Pair)
    return {both.elements[0], both.elements[1]};
  return {both, Operand{.kind = Operand::Name, .name = "_"}};
}

Symbol Decoder::symbol(const Operand &operand) {
  if (operand.kind != Operand::Name)
    fail("expected a name");
  std::optional<Symbol> found = builder.lookup(operand.name, statement.scope);
  if (!found)
    fail(concat("'", operand.name, "' is not declared, or is not supported"));
  return *found;
}

uint64_t Decoder::immediate(unsigned position) {
  if (operand(position).kind != Operand::Integer)
    fail(concat("operand ", position + 1, " must be an integer constant"));
  return operand(position).value;
}

Slot Decoder::registerFor(const Operand &operand, const Symbol &symbol,
                          Type type) const {
  if (symbol.kind != Symbol::Register || operand.value)
    fail(concat("expected a register, but found '", operand.name, "'"));
  if ((symbol.type == Type::Pred) != (type == Type::Pred) ||
      bitsOf(symbol.type) < bitsOf(type))
    fail(concat("the .", nameOf(symbol.type), " register '", operand.name,
                "' cannot hold a .", nameOf(type)));
  return symbol.value;
}

Slot Decoder::useVariable(const Symbol &variable, uint64_t offset, Type type) {
  bool isStatic = variable.kind == Symbol::Variable;
  offset += isStatic ? variable.value : 0;
  if (isStatic &&
      (variable.space != Space::Shared || builder.module.target.sm < 100))
    return literal(extend(offset, bitsOf(type), false), type);
  Slot base = builder.special(isStatic ? sharedTag : dynamicSharedAddress);
  if (!offset)
    return base;
  Slot sum = temporary(Type::U64);
  emit(lanewise([](uint64_t a, uint64_t b) { return a + b; }), {sum},
       {base, literal(offset, Type::U64)});
  return sum;
}

Slot Decoder::useName(const Operand &operand, Type type) {
  if (const SpecialRegister *special = findSpecialRegister(operand.name))
    return builder.special(*special);
  if (isClock(operand.name)) {
    Slot time = temporary(Type::U64);
    emit(readClock, {time}, {});
    return time;
  }
  Symbol found = symbol(operand);
  if (found.kind == Symbol::Variable || found.kind == Symbol::DynamicShared)
    return useVariable(found, operand.value, type);
  Slot slot = registerFor(operand, found, type);
  if (!operand.negated)
    return slot;
  if (type != Type::Pred)
    fail("only a predicate can be negated");
  Slot opposite = temporary(type);
  emit(lanewise([](uint32_t a) { return ~a; }), {opposite}, {slot});
  return opposite;
}

Slot Decoder::use(const Operand &operand, Type type) {
  if (operand.kind == Operand::Name)
    return useName(operand, type);
  if (operand.kind > Operand::Float64)
    fail("expected a register or a constant");
  if (operand.kind == Operand::Integer &&
      (type == Type::F32 || type == Type::F64))
    fail("expected a floating-point constant, but found an integer");
  return literal(operand.bitsAs(type), type);
}

Slot Decoder::def(const Operand &operand, Type type) {
  if (operand.kind == Operand::Name && operand.name == "_")
    return temporary(type);
  Slot slot = registerFor(operand, symbol(operand), type);
  if (!builder.isWide(slot) || bitsOf(type) == 64)
    return slot;
  widenings.push_back({slot, temporary(type), isSigned(type)});
  return widenings.back().from;
}

std::vector<Slot> Decoder::uses(unsigned position, unsigned count, Type type) {
  std::vector<Slot> slots;
  for (const Operand &element : elements(position, count))
    slots.push_back(use(element, type));
  return slots;
}

std::vector<Slot> Decoder::defs(unsigned position, unsigned count, Type type) {
  std::vector<Slot> slots;
  for (const Operand &element : elements(position, count))
    slots.push_back(def(element, type));
  return slots;
}

Slot Decoder::address(unsigned position, Space space) {
  const Operand &brackets = operand(position);
  if (brackets.kind != Operand::Address || brackets.elements.size() != 1)
    fail(concat("operand ", position + 1, " must be an address"));
  return addressFrom(brackets.elements[0], space);
}

Slot Decoder::addressFrom(Operand base, Space space) {
  auto offset = int64_t(base.kind == Operand::Name ? base.value : 0);
  if (offset < INT32_MIN || offset > INT32_MAX)
    fail("the offset of an address must fit in 32 bits");
  base.value -= offset;

  Type type = Type::U64;
  // A function's parameters are in the thread's frame.
  bool inFrame = space == Space::Param && builder.returnLabel();
  if (base.kind == Operand::Name) {
    Symbol found = symbol(base);
    if (found.kind == Symbol::Register)
      type = builder.isWide(found.value) ? Type::U64 : Type::U32;
    else if (space == Space::Generic || found.space == space ||
             (space == Space::Param && found.space == Space::Local))
      space = found.space;
    else
      fail(concat("'", base.name, "' is not in the ", nameOf(space), " space"));
  }
  if (type != Type::U64 && space <= Space::Global)
    fail(concat("a ", nameOf(space), " address needs a 64-bit register"));
  Slot slot = use(base, type);
  addresses.push_back(
      {int32_t(offset), inFrame ? Space::Local : space, type == Type::U64});
  return slot;
}

Step &Decoder::emit(Handler handler, std::vector<Slot> outputs,
                    std::vector<Slot> inputs) {
  bool first = builder.stepCount() == firstStep;
  Step &step = builder.addStep(statement.line);
  step.outputs = std::move(outputs);
  step.inputs = std::move(inputs);
  Instruction &instruction = step.instruction;
  instruction.execute = handler;
  instruction.guard = guard;
  instruction.guardNegated = statement.guard && statement.guard->negated;
  instruction.weight = first;
  instruction.modes = modes;
  instruction.source = statement.source;
  std::ranges::copy(addresses, instruction.addresses.begin());
  return step;
}

Step &Decoder::emitPlain(Handler handler, Type result, Types sources) {
  std::vector<Slot> inputs;
  for (Type type : sources)
    inputs.push_back(use(inputs.size() + 1, type));
  return emit(handler, {def(0, result)}, std::move(inputs));
}

Step &Decoder::emitUniform(Handler handler, unsigned arity) {
  std::vector<Slot> inputs;
  for (unsigned position = 1; position <= arity; ++position)
    inputs.push_back(use(position, modes.type));
  return emit(handler, {def(0, modes.type)}, std::move(inputs));
}

template <unsigned Rows>
SIM_INLINE void moveRows(Warp &warp, const Instruction &instruction,
                         Mask lanes) {
  for (unsigned row = 0; row < Rows; ++row) {
    Row value = warp.input(instruction, 0)[row];
    copyLanes(warp.output(instruction, 0)[row], value, lanes);
  }
}

void Decoder::emitMove(Slot to, Slot from, Type type) {
  Handler move = bitsOf(type) == 64 ? vectorized<moveRows<2>>()
                                    : vectorized<moveRows<1>>();
  emit(move, {to}, {from}).instruction.reads = Reads::Copy;
}

} // namespace raddle::sim
