// Accesses to global memory. NVVM has no predicated access, and a branch for
// each would keep ptxas from issuing the loads of a tile together.

#include "Lowering.h"

using namespace mlir;
using namespace raddle::tile;

Value raddle::tile::globalAddress(Lowering &l, Value buffer, Register offset) {
  int64_t bytes = bytesOf(cast<MemRefType>(buffer.getType()).getElementType());
  Value wide =
      offset.value ? l.resize(offset.value, l.getI64Type(), true) : Value();
  return l.advance(l.valueOf(buffer), l.scale(wide, bytes),
                   offset.offset * bytes);
}

namespace {

/// How an instruction names `count` words, from operand `$first` on.
struct WordSyntax {
  WordSyntax(Type word, int64_t count, int64_t first) {
    unsigned bits = word.getIntOrFloatBitWidth();
    suffix = llvm::formatv(
        "{0}.b{1}", count == 1 ? "" : ".v" + std::to_string(count), bits);
    operands =
        count == 1 ? "$" + std::to_string(first) : operandList(first, count);
    // PTX has no 8-bit registers.
    held = IntegerType::get(word.getContext(), std::max(bits, 16U));
    constraint = bits <= 16 ? "h" : (bits == 32 ? "r" : "l");
  }

  std::string suffix, operands, constraint;
  Type held;
};

/// The registers of an access, in runs.
struct Runs {
  template <typename AccessOp>
  Runs(Lowering &l, AccessOp op)
      : l(l), distribution(op.getOffsets().getType()), buffer(op.getBuffer()),
        element(l.scalarType(buffer.getType())), width(op.getWidth()),
        order(distribution.inRuns(op.getAxis(), width)),
        offsets(pick(l.registersOf(op.getOffsets()), order)) {
    if (op.getMask())
      masks = pick(l.registersOf(op.getMask()), order);
  }

  auto starts() const {
    return llvm::map_range(llvm::seq(std::ssize(order) / width),
                           [&](int64_t run) { return run * width; });
  }
  Value maskAt(int64_t position) const {
    return masks.empty() ? Value() : l.read(masks[position]);
  }
  /// Element `within` of the run at `start`.
  Value addressOf(int64_t start, int64_t within = 0) const {
    return globalAddress(
        l, buffer, {offsets[start].value, offsets[start].offset + within});
  }
  /// Whether no mask of this thread changes within a run.
  Value areWhole() const {
    Value whole;
    for (int64_t start : starts())
      whole = l.both(whole, l.pure<LLVM::ICmpOp>(LLVM::ICmpPredicate::eq,
                                                 maskAt(start),
                                                 maskAt(start + width - 1)));
    return whole;
  }

  Lowering &l;
  Distribution distribution;
  Value buffer;
  Type element;
  int64_t width;
  SmallVector<size_t> order;
  Registers offsets, masks;
};

} // namespace

static Values loadRun(Lowering &l, Value address, Value mask, Type element,
                      int64_t width, bool coherent) {
  if (!mask)
    return l.loadWords(address, element, width, /*invariant=*/!coherent);
  auto [word, count] = l.wordsFor(element, width);
  WordSyntax syntax(word, count, 0);
  std::string outputs;
  std::string tiedZeros;
  Values operands = {mask, address};
  for (int64_t number : llvm::seq(count)) {
    outputs += "=" + syntax.constraint + ",";
    tiedZeros += "," + std::to_string(number);
    operands.push_back(l.integer(syntax.held, 0));
  }
  Values words = l.assembly(
      llvm::formatv("@${0} ld.global{1}{2} {3}, [${4}];", count,
                    coherent ? "" : ".nc", syntax.suffix, syntax.operands,
                    count + 1),
      outputs + "b,l" + tiedZeros, SmallVector<Type>(count, syntax.held),
      operands, /*hasSideEffects=*/coherent);
  for (Value &loaded : words)
    loaded = l.resize(loaded, word, false);
  return words;
}

static void storeRun(Lowering &l, Value address, Value mask,
                     ArrayRef<Register> data, Type element) {
  Values words = l.pack(data, element);
  if (!mask)
    return l.storeWords(address, words);
  WordSyntax syntax(words.front().getType(), std::ssize(words), 2);
  std::string constraints = "b,l";
  Values operands = {mask, address};
  for (Value word : words) {
    constraints += "," + syntax.constraint;
    operands.push_back(l.resize(word, syntax.held, false));
  }
  l.execute("@$0 st.global" + syntax.suffix + " [$1], " + syntax.operands + ";",
            constraints, operands);
}

static void combineAtomically(Lowering &l, Value address, Value mask,
                              Value number, bool adds) {
  bool isLong = number.getType().isInteger(64);
  l.execute(Twine("@$0 red.relaxed.gpu.global.") + (adds ? "add.u" : "max.s") +
                (isLong ? "64" : "32") + " [$1], $2;",
            isLong ? "b,l,l" : "b,l,r",
            {mask ? mask : l.integer(l.getI1Type(), 1), address, number});
}

void raddle::tile::lower(Lowering &l, LoadOp op) {
  Runs runs(l, op);
  // `ld.global.nc` need not stay below the wait for earlier launches.
  bool coherent = op.getCoherent() || l.startsEarly;
  auto load = [&](int64_t start, int64_t within, int64_t width) {
    return loadRun(l, runs.addressOf(start, within),
                   runs.maskAt(start + within), runs.element, width, coherent);
  };
  auto loadWhole = [&] {
    Values words;
    // The rows of a page all read the same index.
    DenseMap<std::pair<Value, Value>, Values> known;
    for (int64_t start : runs.starts()) {
      Values &own = known[{runs.addressOf(start), runs.maskAt(start)}];
      if (own.empty())
        own = load(start, 0, op.getRepeat() ? 1 : runs.width);
      words.append(own);
    }
    return words;
  };
  auto loadSingly = [&] {
    Values words;
    for (int64_t start : runs.starts()) {
      Registers run;
      for (int64_t within : llvm::seq(runs.width))
        run.append(l.unpack(load(start, within, 1), runs.element));
      words.append(l.pack(run, runs.element));
    }
    return words;
  };
  bool ragged = op.getRagged() && op.getMask() && !op.getRepeat();
  Registers loaded = l.unpack(
      ragged ? l.branch(runs.areWhole(), loadWhole, loadSingly) : loadWhole(),
      runs.element);
  Registers registers(runs.order.size());
  for (auto [position, number] : llvm::enumerate(runs.order))
    registers[number] =
        loaded[op.getRepeat() ? position / runs.width : position];
  l.define(op, registers);
}

void raddle::tile::lower(Lowering &l, StoreOp op) {
  Runs runs(l, op);
  Registers data = pick(l.registersOf(op.getValue()), runs.order);
  Value isFirstCopy = l.isFirstCopy(runs.distribution);
  if (op.getAdd() || op.getMax()) {
    if (runs.width != 1 ||
        !(runs.element.isInteger(32) || runs.element.isInteger(64))) {
      l.refuse(op) << "combines only single elements of i32 or i64";
      return;
    }
    for (int64_t start : runs.starts())
      combineAtomically(l, runs.addressOf(start, 0),
                        l.both(isFirstCopy, runs.maskAt(start)),
                        l.read(data[start]), op.getAdd());
    return;
  }
  auto storeInPieces = [&](int64_t width) {
    for (int64_t start : runs.starts())
      for (int64_t within = 0; within < runs.width; within += width)
        storeRun(l, runs.addressOf(start, within),
                 l.both(isFirstCopy, runs.maskAt(start + within)),
                 ArrayRef(data).slice(start + within, width), runs.element);
    return Values();
  };
  if (op.getRagged() && op.getMask())
    l.branch(
        runs.areWhole(), [&] { return storeInPieces(runs.width); },
        [&] { return storeInPieces(1); });
  else
    storeInPieces(runs.width);
}

void raddle::tile::lower(Lowering &l, FetchAddOp op) {
  Runs runs(l, op);
  Registers data = pick(l.registersOf(op.getValue()), runs.order);
  Registers before(data.size());
  for (int64_t start : runs.starts()) {
    Value mask = runs.maskAt(start);
    Values operands = {mask ? mask : l.integer(l.getI1Type(), 1),
                       runs.addressOf(start), l.read(data[start]),
                       l.integer(runs.element, 0)};
    before[runs.order[start]] = {l.assembly(
        "@$1 atom.relaxed.gpu.global.add.u64 $0, [$2], $3;", "=l,b,l,l,0",
        runs.element, operands, /*hasSideEffects=*/true)[0]};
  }
  l.define(op, before);
}

void raddle::tile::lower(Lowering &l, ArriveOp op) {
  Value answer = l.sharedAddress({}, op.getScratchAttr().getInt());
  Type i32 = l.getI32Type();
  // One thread's release covers what the block wrote before this barrier.
  l.barrier();
  l.when(l.isFirstThread(), [&] {
    Value counter = globalAddress(l, op.getCounters(),
                                  l.registersOf(op.getOffset()).front());
    Value others = l.with<LLVM::SubOp>(l.wordOf(op.getCount()), 1);
    // LLVM 22 drops the ordering of an `atomicrmw`.
    Value earlier =
        l.assembly("atom.acq_rel.gpu.global.inc.u32 $0, [$1], $2;", "=r,l,r",
                   i32, {counter, others}, /*hasSideEffects=*/true)[0];
    l.storeWords(answer, l.pure<LLVM::SubOp>(others, earlier));
  });
  l.barrier();
  Value stillToCome = l.loadWords(answer, i32, 1, /*invariant=*/false)[0];
  l.define(op, l.compare(LLVM::ICmpPredicate::eq, stillToCome, 0));
}

void raddle::tile::lower(Lowering &l, ReportOp op) {
  l.execute("@$0 red.relaxed.gpu.global.max.u32 [$1], $2;", "b,l,r",
            {l.anyOf(op.getCondition()), l.valueOf(op.getStatus()),
             l.wordOf(op.getCode())});
}
