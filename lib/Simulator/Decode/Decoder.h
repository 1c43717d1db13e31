// What the decoder of an opcode works with: one PTX instruction.

#pragma once

#include "Decode/KernelBuilder.h"
#include "Decode/Lanewise.h"

namespace raddle::sim {

using Names = std::initializer_list<std::string_view>;
using Types = std::initializer_list<Type>;

/// A decoder takes the modifiers and operands that it understands and emits one
/// or more steps. Anything left over rejects the module, so a modifier is never
/// silently ignored.
class Decoder {
public:
  using Operand = syntax::Operand;

  Decoder(KernelBuilder &builder, const syntax::Statement &statement);
  void finish();

  [[noreturn]] void fail(std::string_view why) const;
  [[noreturn]] void unsupported() const;
  /// The module's target and ISA version (times ten) must be at least these.
  void require(unsigned sm, unsigned version) const;

  /// The target must be `sm_90a`, or with `orLater` any such specific one.
  void requireSpecificHopper(bool orLater) const;
  /// The target must be in the family of `sm`, and end in `f` or `a`.
  void requireFamily(unsigned sm, unsigned version) const;
  /// It must end in `a`.
  void requireSpecific() const;

  bool has(std::string_view modifier) const {
    return std::ranges::count(modifiers, modifier);
  }
  bool take(std::string_view modifier);
  /// The position in `names` of the first modifier that is among them.
  std::optional<unsigned> takeAny(Names names);
  unsigned takeOne(Names names);
  /// The first type that is left, which must be `allowed` if that is not empty.
  Type takeType(Types allowed = {});
  Space takeSpace();
  std::optional<Rounding> takeRounding();
  bool hasFloatType() const;

  size_t operandCount() const { return statement.operands.size(); }
  const Operand &operand(unsigned position);
  /// The `count` parts of a `{ }` list. A single one may come without braces.
  std::span<const Operand> elements(unsigned position, unsigned count);
  /// The two sides of `a|b`; the second is the sink `_` if there is only one.
  std::array<Operand, 2> pair(unsigned position);
  Symbol symbol(const Operand &operand);
  uint64_t immediate(unsigned position);

  Slot use(const Operand &operand, Type type);
  Slot def(const Operand &operand, Type type);
  Slot use(unsigned position, Type type) {
    return use(operand(position), type);
  }
  Slot def(unsigned position, Type type) {
    return def(operand(position), type);
  }
  std::vector<Slot> uses(unsigned position, unsigned count, Type type);
  std::vector<Slot> defs(unsigned position, unsigned count, Type type);
  /// Returns the base of an address, and keeps its mode for the steps to come.
  Slot address(unsigned position, Space space);
  /// The same for what stands between the brackets.
  Slot addressFrom(Operand base, Space space);
  Slot temporary(Type type) { return builder.addRegister(bitsOf(type) == 64); }
  Slot literal(uint64_t value, Type type = Type::B32) {
    return builder.literal(value, bitsOf(type) == 64);
  }

  /// Adds a step with the instruction's guard and the current `modes`.
  Step &emit(Handler handler, std::vector<Slot> outputs,
             std::vector<Slot> inputs);
  /// `emit` for the form `result, source, source...`.
  Step &emitPlain(Handler handler, Type result, Types sources);
  /// `emit` for a result and `arity` sources, all of `modes.type`.
  Step &emitUniform(Handler handler, unsigned arity);
  void emitMove(Slot to, Slot from, Type type);

  KernelBuilder &builder;
  const syntax::Statement &statement;
  Modes modes;

private:
  struct Widening {
    Slot to, from;
    bool withSign;
  };

  std::string spelling() const;
  Slot useName(const Operand &operand, Type type);
  Slot useVariable(const Symbol &variable, uint64_t offset, Type type);
  Slot registerFor(const Operand &operand, const Symbol &symbol,
                   Type type) const;

  std::vector<std::string_view> modifiers;
  Slot guard = noSlot;
  unsigned operandsUsed = 0;
  size_t firstStep;
  std::vector<AddressMode> addresses;
  std::vector<Widening> widenings;
};

} // namespace raddle::sim
