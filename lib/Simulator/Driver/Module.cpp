#include "Driver/Module.h"

#include "Instructions/Opcodes.h"

#include <cstring>

namespace raddle::sim {

static const OpcodeTable &opcodes() {
  static const OpcodeTable table = [] {
    OpcodeTable all;
    for (auto add : {addAsyncCopyOpcodes, addAtomicOpcodes, addClusterOpcodes,
                     addCollectiveOpcodes, addCompareOpcodes, addControlOpcodes,
                     addConvertOpcodes, addFloatOpcodes, addIntegerOpcodes,
                     addLoadStoreOpcodes, addMatrixMoveOpcodes,
                     addMatrixProductOpcodes, addMBarrierOpcodes,
                     addMoveOpcodes, addTcgen05Opcodes, addWarpgroupOpcodes})
      add(all);
    return all;
  }();
  return table;
}

static void checkTarget(const syntax::Target &target, const Chip &chip) {
  constexpr unsigned newestVersion = 90;
  if (target.version > newestVersion)
    throw Error{Status::UnsupportedPtxVersion, "invalid_ptx",
                concat("PTX ISA ", target.version / 10, ".",
                       target.version % 10, " is newer than 9.0")};
  bool runs = target.sm <= chip.sm;
  if (target.name.ends_with('a'))
    runs = target.sm == chip.sm;
  else if (target.name.ends_with('f'))
    runs &= target.sm / 10 == chip.sm / 10;
  if (!runs)
    rejectPtx(target.line, concat("code for ", target.name,
                                  " does not run on sm_", chip.sm));
  auto known = std::ranges::find(chips, target.sm, &Chip::sm);
  constexpr unsigned firstFamilyVersion = 88;
  if ((known != chips.end() && target.version < known->firstPtxVersion) ||
      (target.name.ends_with('f') && target.version < firstFamilyVersion))
    rejectPtx(target.line,
              concat("PTX ISA ", target.version / 10, ".", target.version % 10,
                     " has no ", target.name));
}

Module::Module(std::string_view text, const Chip &chip, GlobalMemory &memory)
    : chip(chip) {
  syntax::Module module = syntax::parse(text);
  checkTarget(module.target, chip);
  targetSm = module.target.sm;
  files = std::move(module.files);
  SymbolTable symbols = placeVariables(module, memory);
  for (const syntax::Variable &variable : module.variables)
    if (variable.space != Space::Shared && !variable.external)
      initialize(variable, symbols);
  for (const auto &[name, function] : module.functions) {
    if (!function.isEntry)
      continue;
    Kernel kernel = KernelBuilder(module, symbols, opcodes()).build(function);
    kernel.constants = constants;
    kernel.files = &files;
    int room = int(Chip::defaultSharedBytes - kernel.staticSharedBytes);
    functions.emplace(name, Function{std::move(kernel), room});
  }
}

SymbolTable Module::placeVariables(const syntax::Module &module,
                                   GlobalMemory &memory) {
  SymbolTable symbols;
  uint32_t constantBytes = 0;
  for (const syntax::Variable &variable : module.variables) {
    if (variable.space == Space::Shared || variable.external)
      continue;
    if (symbols.contains(variable.name))
      rejectPtx(variable.line,
                concat("'", variable.name, "' is defined twice"));
    Symbol symbol = {Symbol::Variable, 0, variable.type, Space::Const};
    if (variable.space == Space::Const) {
      symbol.value =
          placeVariable(variable, constantBytes, Chip::constantBytes);
    } else if (variable.space == Space::Global) {
      Variable storage(
          &memory.allocate(Allocation::Variable, chip, variable.bytes),
          [&memory](Allocation *own) { memory.release(own->address); });
      std::fill_n(storage->host, storage->bytes, std::byte());
      symbol.space = Space::Global;
      symbol.value = storage->address;
      variables.emplace(variable.name, std::move(storage));
    } else {
      rejectPtx(variable.line,
                "a module's variable must be .global, .const or .shared");
    }
    symbols.emplace(variable.name, symbol);
  }
  constants.resize(constantBytes);
  return symbols;
}

void Module::initialize(const syntax::Variable &variable,
                        const SymbolTable &symbols) {
  std::byte *place = variable.space == Space::Const
                         ? constants.data() + symbols.at(variable.name).value
                         : variables.find(variable.name)->second->host;
  size_t bytes = (bitsOf(variable.type) + 7) / 8;
  if (variable.initializer.size() * bytes > variable.bytes)
    rejectPtx(variable.line,
              concat("'", variable.name, "' has too many initial values"));
  for (const syntax::Operand &element : variable.initializer) {
    uint64_t bits = element.bitsAs(variable.type);
    if (auto other = symbols.find(element.name); other != symbols.end())
      bits += other->second.value +
              (element.generic ? windowOf(other->second.space) : 0);
    else if (element.kind == syntax::Operand::Name ||
             element.kind > syntax::Operand::Float64)
      rejectPtx(variable.line,
                "an initial value must be a number or a variable's address");
    std::memcpy(place, &bits, bytes);
    place += bytes;
  }
}

} // namespace raddle::sim
