// Turns an entry function into a kernel: resolves names, lays out variables and
// inlines calls. What an instruction means is left to the opcode table.

#pragma once

#include "Decode/Draft.h"

#include <deque>
#include <unordered_map>

namespace raddle::sim {

class Decoder;
using Decode = void (*)(Decoder &);

struct OpcodeTable {
  /// `floating` is tried first for an instruction with a floating-point type.
  std::unordered_map<std::string_view, Decode> general, floating;
};

struct Symbol {
  enum Kind : uint8_t {
    Register,
    /// `%r<N>`, with N in `value`.
    RegisterRange,
    Variable,
    DynamicShared,
    Label,
    Targets,
  };
  Kind kind;
  /// A register's slot, a variable's address or a label's number.
  uint64_t value = 0;
  Type type = Type::B32;
  Space space = Space::Generic;
  const syntax::Statement *targets = nullptr;
};

using SymbolTable = std::unordered_map<std::string_view, Symbol>;

/// Places `variable` after the `used` bytes of a space, and returns its offset.
uint32_t placeVariable(const syntax::Variable &variable, uint32_t &used,
                       uint32_t limit);

class KernelBuilder {
public:
  /// `globals` holds the module's variables in global and constant memory.
  KernelBuilder(const syntax::Module &module, const SymbolTable &globals,
                const OpcodeTable &opcodes)
      : module(module), globals(globals), opcodes(opcodes) {}

  Kernel build(const syntax::Function &entry);

  std::optional<Symbol> lookup(std::string_view name, unsigned scope);
  Slot addRegister(bool wide, std::string_view name = "an intermediate value");
  Slot literal(uint64_t value, bool wide);
  /// The row is wide, with an upper half of zeros.
  Slot special(const SpecialRegister &source);
  /// The register behind `add.cc` and `addc`.
  Slot carryFlag() const { return carry; }
  bool isWide(Slot slot) const { return draft.registers[slot].wide; }
  bool isPreset(Slot slot) const { return draft.registers[slot].preset; }

  Step &addStep(unsigned line);
  size_t stepCount() const { return draft.steps.size(); }
  uint32_t addLabel();
  void placeLabel(uint32_t label, unsigned line);

  /// `bound` stands for the callee's results and then its parameters.
  void inlineCall(const syntax::Function &callee, std::span<const Symbol> bound,
                  unsigned line);
  /// Where `ret` goes; nowhere in the entry function.
  std::optional<uint32_t> returnLabel() const { return frames.back().exit; }

  const syntax::Module &module;

private:
  /// A range such as `a<2>` does not define `a` itself.
  struct Scope {
    SymbolTable names, ranges;
  };
  struct Frame {
    const syntax::Function *function;
    std::vector<Scope> scopes;
    std::optional<uint32_t> exit;
  };

  Symbol declare(const syntax::Variable &variable);
  void bind(std::string_view name, unsigned scope, unsigned line,
            Symbol symbol);
  void buildBody();
  void decode(const syntax::Statement &statement);
  void finish();

  const SymbolTable &globals;
  const OpcodeTable &opcodes;
  Kernel kernel;
  Draft draft;
  Slot carry = addRegister(true, "the carry flag");
  std::deque<Frame> frames;
  std::vector<uint32_t> labelPcs;
  std::map<std::pair<uint64_t, bool>, Slot> literals;
  std::map<const SpecialRegister *, Slot> specials;
  std::map<const syntax::Variable *, uint32_t> sharedAddresses;
};

} // namespace raddle::sim
