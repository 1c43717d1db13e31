// Registers, words and threads.

#include "Lowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace raddle::tile;

Lowering::Lowering(Location loc, Block *entry, const Chip &chip, Type indexType,
                   Value sharedMemory)
    : ScalarBuilder(loc, entry), chip(chip), indexType(indexType),
      sharedMemory(sharedMemory),
      thread(NVVM::ThreadIdXOp::create(*this, getI32Type())) {}

Type Lowering::scalarType(Type type) {
  if (isa<SharedType>(type))
    return indexType;
  Type element = getElementTypeOrSelf(type);
  if (element.isIndex())
    return indexType;
  return element.isFloat(8) ? getI8Type() : element;
}

Value Lowering::anyOf(Value source) {
  Value any;
  for (Value condition : valuesOf(source))
    any = any ? pure<LLVM::OrOp>(any, condition) : condition;
  return any;
}

Value Lowering::read(Register reg) {
  if (reg.part)
    return pure<LLVM::ExtractElementOp>(reg.value, i32(*reg.part));
  if (!reg.value)
    return integer(indexType, reg.offset);
  return reg.offset == 0 ? reg.value : with<LLVM::AddOp>(reg.value, reg.offset);
}

Values Lowering::valuesOf(Value source) {
  Values values;
  for (Register reg : registersOf(source))
    values.push_back(read(reg));
  return values;
}

void Lowering::define(Value source, Registers registers) {
  lowered[source] = std::move(registers);
}

void Lowering::define(Value source, ValueRange values) {
  define(source,
         llvm::map_to_vector<1>(values, [](Value v) { return Register{v}; }));
}

std::pair<Type, int64_t> Lowering::wordsFor(Type element, int64_t count) {
  int64_t bytes = bytesOf(element) * count;
  int64_t wordBytes = std::max(bytesOf(element), std::min<int64_t>(bytes, 4));
  return {getIntegerType(wordBytes * 8), bytes / wordBytes};
}

Values Lowering::pack(ArrayRef<Register> registers, Type element) {
  auto [word, count] = wordsFor(element, std::ssize(registers));
  auto perWord = std::ssize(registers) / count;
  auto stored = [&](Register reg) {
    return element.isInteger(1) ? resize(read(reg), getI8Type(), false)
                                : read(reg);
  };
  auto vectorType =
      VectorType::get(perWord, element.isInteger(1) ? getI8Type() : element);
  Values words;
  for (; !registers.empty(); registers = registers.drop_front(perWord)) {
    auto parts = llvm::enumerate(registers.take_front(perWord));
    Value joined = registers.front().value;
    if (perWord == 1) {
      joined = stored(registers.front());
    } else if (!llvm::all_of(parts,
                             [&](auto part) {
                               return part.value().value == joined &&
                                      part.value().part == part.index();
                             }) ||
               joined.getType() != vectorType) {
      joined = pure<LLVM::PoisonOp>(vectorType);
      for (auto [position, reg] : parts)
        joined = pure<LLVM::InsertElementOp>(
            joined, stored(reg), i32(static_cast<int64_t>(position)));
    }
    words.push_back(bitcast(joined, word));
  }
  return words;
}

Registers Lowering::unpack(ValueRange words, Type element) {
  if (element.isInteger(1)) {
    Registers flags = unpack(words, getI8Type());
    for (Register &flag : flags)
      flag = {compare(LLVM::ICmpPredicate::ne, read(flag), 0)};
    return flags;
  }
  Registers registers;
  for (Value word : words) {
    int64_t parts = bytesOf(word.getType()) / bytesOf(element);
    if (parts == 1) {
      registers.push_back({bitcast(word, element)});
      continue;
    }
    Value vector = bitcast(word, VectorType::get(parts, element));
    for (int64_t part : llvm::seq(parts))
      registers.push_back({vector, 0, part});
  }
  return registers;
}

Values Lowering::loadWords(Value address, Type element, int64_t count,
                           bool invariant) {
  auto [word, words] = wordsFor(element, count);
  auto load = LLVM::LoadOp::create(
      *this, words == 1 ? word : VectorType::get(words, word), address,
      bytesOf(word) * words);
  load.setInvariant(invariant);
  if (words == 1)
    return {load};
  Values values;
  for (int64_t position : llvm::seq(words))
    values.push_back(
        LLVM::ExtractElementOp::create(*this, load, i32(position)));
  return values;
}

void Lowering::storeWords(Value address, ValueRange words) {
  Value data = words.front();
  int64_t bytes = bytesOf(data.getType()) * std::ssize(words);
  if (words.size() > 1) {
    data = pure<LLVM::PoisonOp>(
        VectorType::get(std::ssize(words), data.getType()));
    for (auto [position, word] : llvm::enumerate(words))
      data = LLVM::InsertElementOp::create(*this, data, word,
                                           i32(static_cast<int64_t>(position)));
  }
  LLVM::StoreOp::create(*this, data, address, bytes);
}

Value Lowering::isFirstThread() {
  return compare(LLVM::ICmpPredicate::eq, thread, 0);
}

void Lowering::elect(function_ref<void()> build) {
  when(NVVM::ElectSyncOp::create(*this, getI1Type(), Value()), build);
}

void Lowering::barrier() {
  if (roleBarrier)
    execute("bar.sync $0, " + Twine(kWarpgroup * kWarpSize) + ";", "r",
            roleBarrier);
  else if (isInRole)
    NVVM::SyncWarpOp::create(*this, i32(-1));
  else
    NVVM::Barrier0Op::create(*this);
}

void Lowering::lowerRole(Block &block, Value number, Value barrierId) {
  llvm::SaveAndRestore role(isInRole, true);
  llvm::SaveAndRestore savedThread(thread, number);
  llvm::SaveAndRestore savedBarrier(roleBarrier, barrierId);
  lowerBlock(block);
}

Value Lowering::originOf(const Distribution &distribution, int64_t axis,
                         int64_t fromThread) {
  Value origin;
  int64_t below = 1;
  for (const Digit &digit : distribution.threads()) {
    if (digit.movesAlong(axis) && below >= fromThread)
      origin =
          add(origin, scale(bits(thread, llvm::Log2_64(below), digit.extent),
                            digit.stride));
    below *= digit.extent;
  }
  return origin;
}

Value Lowering::isFirstCopy(const Distribution &distribution) {
  int64_t copyBits = 0;
  int64_t below = 1;
  for (const Digit &digit : distribution.threads()) {
    if (digit.stride == 0)
      copyBits |= (digit.extent - 1) * below;
    below *= digit.extent;
  }
  if (copyBits == 0)
    return {};
  return compare(LLVM::ICmpPredicate::eq, with<LLVM::AndOp>(thread, copyBits),
                 0);
}

Value Lowering::advance(Value address, Value bytes, int64_t constantBytes) {
  Value constantStep =
      constantBytes == 0 ? Value() : integer(getI64Type(), constantBytes);
  for (Value step : {bytes, constantStep})
    if (step)
      address = pure<LLVM::GEPOp>(address.getType(), getI8Type(), address,
                                  ValueRange(step));
  return address;
}

Value Lowering::sharedAddress(Value bytes, int64_t constantBytes) {
  return advance(sharedMemory, bytes, constantBytes);
}

Value Lowering::sharedWord(Value offset, int64_t constantBytes) {
  Register base = registersOf(offset).front();
  Value address = pure<LLVM::PtrToIntOp>(getI32Type(), sharedMemory);
  if (base.value)
    address = add(address, resize(base.value, getI32Type(), false));
  constantBytes += base.offset;
  return constantBytes == 0 ? address
                            : with<LLVM::AddOp>(address, constantBytes);
}

Value Lowering::inBlock(Value word, Value rank) {
  return assembly("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r",
                  getI32Type(), {word, rank}, /*hasSideEffects=*/false)[0];
}

std::pair<Value, std::string> Lowering::sharedOperand(Value offset,
                                                      size_t number) {
  int64_t immediate = registersOf(offset).front().offset;
  return {sharedWord(offset, -immediate),
          ("[$" + Twine(number) + "+" + Twine(immediate) + "]").str()};
}

std::string raddle::tile::operandList(size_t first, size_t count) {
  auto names =
      llvm::map_range(llvm::seq(first, first + count), [](size_t number) {
        return "$" + std::to_string(number);
      });
  return "{" + llvm::join(names, ", ") + "}";
}
