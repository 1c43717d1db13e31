// MMAs, reductions and scans of register tiles.

#include "Lowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>
#include <numeric>

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

//===----------------------------------------------------------------------===//
// MMAs
//===----------------------------------------------------------------------===//

/// The words of an mma operand, with the type that the instruction takes.
static Values fragmentsOf(Lowering &l, Value operand) {
  Type element = getElementTypeOrSelf(operand);
  Values words = l.pack(l.registersOf(operand), l.scalarType(element));
  for (Value &word : words) {
    if (element.isF16())
      word = l.bitcast(word, VectorType::get(2, element));
    // The tensor core would truncate, which biases every sum. Ties go as in
    // TMA, so that all kernels of a target agree.
    if (element.isF32())
      word = l.intrinsic(l.chip.hasTma ? "llvm.nvvm.f2tf32.rn"
                                       : "llvm.nvvm.f2tf32.rna",
                         word.getType(), l.bitcast(word, element));
  }
  return words;
}

/// Of an operand of bytes.
static StringRef nameOf(Value operand) {
  Type element = getElementTypeOrSelf(operand);
  return element.isInteger()            ? "e2m1"
         : isa<Float8E5M2Type>(element) ? "e5m2"
                                        : "e4m3";
}

static Values emitMma(Lowering &l, MmaOp op, ValueRange a, ValueRange b,
                      ValueRange c) {
  Type element = getElementTypeOrSelf(op.getLhs());
  auto sums = LLVM::LLVMStructType::getLiteral(l.getContext(),
                                               llvm::to_vector(c.getTypes()));
  if (!element.isFloat(8)) {
    using NVVM::MMATypes;
    MMATypes type = element.isF16() ? MMATypes::f16 : MMATypes::bf16;
    if (element.isF32())
      type = MMATypes::tf32;
    std::optional<NVVM::MMAIntOverflow> overflow;
    if (element.isInteger())
      std::tie(type, overflow) =
          std::pair(MMATypes::s8, NVVM::MMAIntOverflow::wrapped);
    return l.fields(NVVM::MmaOp::create(
        l, sums, a, b, c, {kMmaGranule[0], kMmaGranule[1], mmaK(element)},
        std::nullopt, overflow, std::array{type, type},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
  }
  // MLIR 22 cannot translate `nvvm.mma.sync` on fp8.
  Values operands(a);
  llvm::append_range(operands, b);
  llvm::append_range(operands, c);
  StringAttr name = l.getStringAttr(
      llvm::formatv("llvm.nvvm.mma.m16n8k32.row.col.f32.{0}.{1}.f32",
                    nameOf(op.getLhs()), nameOf(op.getRhs())));
  return l.fields(
      LLVM::CallIntrinsicOp::create(l, sums, name, operands).getResult(0));
}

void raddle::tile::lower(Lowering &l, MmaOp op) {
  Values a = fragmentsOf(l, op.getLhs());
  Values b = fragmentsOf(l, op.getRhs());
  Values c = l.valuesOf(op.getAccumulator());
  Values results;
  for (size_t row = 0; row < a.size(); row += 4)
    for (size_t col = 0; col < b.size(); col += 2)
      results.append(emitMma(l, op, ArrayRef(a).slice(row, 4),
                             ArrayRef(b).slice(col, 2),
                             ArrayRef(c).slice(results.size(), 4)));
  l.define(op, results);
}

void raddle::tile::lower(Lowering &l, ScaledMmaOp op) {
  uint64_t count = op.getCount();
  std::string text = llvm::formatv(
      "mma.sync.aligned.m16n8k{0}.row.col.kind::{1}.block_scale.scale_vec::{2}X"
      ".f32.{3}.{4}.f32.{5} {6}, {7}, {8}, {9}, $14, {{{10}, 0}, $15, {{{10}, "
      "0};",
      count == 1 ? 32 : 64, count == 1 ? "mxf8f6f4" : "mxf4nvf4", count,
      nameOf(op.getLhs()), nameOf(op.getRhs()), count == 4 ? "ue4m3" : "ue8m0",
      operandList(0, 4), operandList(4, 4), operandList(8, 2),
      operandList(10, 4), op.getFirst());
  Values a = fragmentsOf(l, op.getLhs()), b = fragmentsOf(l, op.getRhs());
  Values c = l.valuesOf(op.getAccumulator()), results;
  for (auto [row, ofRow] : llvm::enumerate(l.valuesOf(op.getLhsScales()))) {
    for (auto [col, ofCol] : llvm::enumerate(l.valuesOf(op.getRhsScales()))) {
      Values operands(ArrayRef(a).slice(4 * row, 4));
      llvm::append_range(operands, ArrayRef(b).slice(2 * col, 2));
      llvm::append_range(operands, ArrayRef(c).slice(results.size(), 4));
      operands.append({ofRow, ofCol});
      results.append(l.assembly(text, "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f,r,r",
                                SmallVector<Type>(4, l.getF32Type()), operands,
                                /*hasSideEffects=*/true));
    }
  }
  l.define(op, results);
}

void raddle::tile::lower(Lowering &l, FmaOp op) {
  Distribution lhs(op.getLhs().getType());
  Distribution rhs(op.getRhs().getType());
  Distribution result(op.getType());
  Values a = l.valuesOf(op.getLhs());
  Values b = l.valuesOf(op.getRhs());
  Values sums = l.valuesOf(op.getAccumulator());
  for (int64_t k : llvm::seq(kFmaK))
    for (auto [sum, point] : llvm::zip_equal(sums, result.registers()))
      sum = LLVM::FMAOp::create(l, a[lhs.find({point[kRows], k}).value()],
                                b[rhs.find({k, point[kCols]}).value()], sum);
  l.define(op, sums);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

void raddle::tile::lower(Lowering &l, VoteOp op) {
  Value vote =
      NVVM::VoteSyncOp::create(l, l.getI1Type(), l.i32(-1),
                               l.anyOf(op.getInput()), NVVM::VoteSyncKind::any);
  l.define(op, vote);
}

void raddle::tile::lower(Lowering &l, WarpReduceOp op) {
  Value own;
  for (Value element : l.valuesOf(op.getInput()))
    own = !own              ? element
          : op.getMinimum() ? l.pure<LLVM::UMinOp>(own, element)
                            : l.pure<LLVM::OrOp>(own, element);
  l.define(op, l.intrinsic(op.getMinimum() ? "llvm.nvvm.redux.sync.umin"
                                           : "llvm.nvvm.redux.sync.or",
                           l.getI32Type(), {own, l.i32(-1)}));
}

Value raddle::tile::shuffleXor(Lowering &l, Value value, int64_t lanes) {
  Type i32 = l.getI32Type();
  auto shuffle = [&](Value word) -> Value {
    return NVVM::ShflOp::create(l, i32, l.i32(-1), l.resize(word, i32, false),
                                l.i32(lanes), l.i32(kWarpSize - 1),
                                NVVM::ShflKind::bfly, nullptr);
  };
  Type bits = l.getIntegerType(value.getType().getIntOrFloatBitWidth());
  Value word = l.bitcast(value, bits);
  Value result = l.resize(shuffle(word), bits, false);
  if (bits.isInteger(64)) {
    Value high = l.resize(shuffle(l.with<LLVM::LShrOp>(word, 32)), bits, false);
    result = l.pure<LLVM::OrOp>(result, l.with<LLVM::ShlOp>(high, 32));
  }
  return l.bitcast(result, value.getType());
}

/// What the region of `op` makes of two states.
static Values combine(Lowering &l, Operation *op, ValueRange a, ValueRange b) {
  Block &body = op->getRegion(0).front();
  for (auto [argument, value] :
       llvm::zip_equal(body.getArguments(), llvm::concat<Value>(a, b)))
    l.define(argument, value);
  l.lowerBlock(body);
  if (l.hasFailed)
    return a;
  return Values(llvm::map_range(body.back().getOperands(),
                                [&](Value v) { return l.valueOf(v); }));
}

namespace {

/// Reduces within each thread, then each warp, then the block.
class RowReduction {
public:
  RowReduction(Lowering &l, ReduceOp op)
      : l(l), op(op),
        type(cast<RankedTensorType>(op.getInputs().front().getType())),
        input(type), output(op.getResult(0).getType()) {}

  void run() {
    reduceRegisters();
    for (int64_t lanes = 1; lanes < kWarpSize; lanes *= 2)
      if (input.originOf(lanes)[kCols] != 0)
        reduceLanes(lanes);
    if (ReduceOp::scratchBytes(type) != 0)
      reduceWarps();
    for (OpResult result : op.getResults())
      l.define(result, Values(llvm::map_range(rows, [&](const Values &state) {
                 return state[result.getResultNumber()];
               })));
  }

private:
  /// Whether one instruction combines three values.
  bool takesThree() {
    return l.chip.mma == Mma::TensorMemory &&
           isa<arith::MaxNumFOp>(op.getRegion().front().front());
  }

  /// Pairwise, for accuracy and short dependency chains.
  Values combineAll(ArrayRef<Values> states) {
    if (states.size() == 1)
      return states.front();
    if (states.size() > 2 && takesThree()) {
      // Odd parts divide without a rest.
      size_t part = (states.size() / 3 - 1) | 1;
      Values first = combineAll(states.take_front(part));
      first = combine(l, op, first, combineAll(states.slice(part, part)));
      return combine(l, op, first, combineAll(states.drop_front(2 * part)));
    }
    Values first = combineAll(states.take_front(states.size() / 2));
    return combine(l, op, first,
                   combineAll(states.drop_front(states.size() / 2)));
  }

  void reduceRegisters() {
    SmallVector<SmallVector<Values>> states(output.registers().size());
    for (auto [number, point] : llvm::enumerate(input.registers())) {
      Values &state = states[output.find(point).value()].emplace_back();
      for (Value operand : op.getInputs())
        state.push_back(l.read(l.registersOf(operand)[number]));
    }
    for (ArrayRef<Values> row : states)
      rows.push_back(combineAll(row));
  }

  void reduceLanes(int64_t distance) {
    for (Values &state : rows) {
      Values other(llvm::map_range(
          state, [&](Value value) { return shuffleXor(l, value, distance); }));
      state = combine(l, op, state, other);
    }
  }

  /// The number that these bits of the thread index make up; null for 0.
  Value gatherBits(ArrayRef<int64_t> bits) {
    Value number;
    for (auto [place, bit] : llvm::enumerate(bits))
      number =
          l.add(number, l.scale(l.bits(l.threadId(), llvm::Log2_64(bit), 2),
                                int64_t{1} << place));
    return number;
  }

  void reduceWarps() {
    // The bits of the thread index that do not affect the thread's rows.
    SmallVector<int64_t> warpBits;
    SmallVector<int64_t> laneBits;
    int64_t silentBits = 0;
    for (int64_t bit = 1; bit < 1024; bit *= 2) {
      Point origin = input.originOf(bit);
      if (bit >= kWarpSize && origin[kCols] != 0) {
        warpBits.push_back(bit);
      } else if (origin[kRows] == 0) {
        silentBits |= bit;
        if (bit < kWarpSize)
          laneBits.push_back(bit);
      }
    }
    // Each input has a [run, warps, rows / run] table, so that neighbouring
    // lanes use neighbouring banks even if each holds a run of rows.
    auto address = [&](size_t number, Value entry, int64_t constantEntry) {
      int64_t bytes = bytesOf(l.scalarType(op.getResult(number).getType()));
      int64_t table =
          op.getScratchAttr().getInt() +
          static_cast<int64_t>(number) * ReduceOp::scratchBytes(type);
      return l.sharedAddress(l.scale(entry, bytes),
                             table + constantEntry * bytes);
    };
    int64_t run =
        std::gcd(std::gcd(layoutOf(type).getRun(kRows), type.getDimSize(kRows)),
                 kWarpSize);
    int64_t height = type.getDimSize(kRows) / run;
    Value firstRow = l.originOf(output, kRows);
    if (firstRow && run > 1)
      firstRow = l.with<LLVM::LShrOp>(firstRow, llvm::Log2_64(run));
    auto entryOf = [&](Point point) {
      return point[kRows] % run * (height << warpBits.size()) +
             point[kRows] / run;
    };
    Value publishes =
        l.compare(LLVM::ICmpPredicate::eq,
                  l.with<LLVM::AndOp>(l.threadId(), silentBits), 0);
    l.when(publishes, [&] {
      Value entry = l.add(l.scale(gatherBits(warpBits), height), firstRow);
      for (auto [state, point] : llvm::zip_equal(rows, output.registers()))
        for (auto [number, value] : llvm::enumerate(state))
          l.storeWords(address(number, entry, entryOf(point)),
                       l.pack(Register{value}, value.getType()));
    });
    l.barrier();

    // The lanes of a row share the reads, and then reduce across lanes again.
    laneBits.truncate(std::min(laneBits.size(), warpBits.size()));
    Value entry = l.add(l.scale(gatherBits(laneBits), height), firstRow);
    int64_t stride = height << laneBits.size();
    for (auto [state, point] : llvm::zip_equal(rows, output.registers())) {
      SmallVector<Values> states(1U << (warpBits.size() - laneBits.size()));
      int64_t row = entryOf(point);
      for (Values &other : states) {
        for (auto [number, value] : llvm::enumerate(state)) {
          Values word =
              l.loadWords(address(number, entry, row), value.getType(), 1,
                          /*invariant=*/false);
          other.push_back(l.read(l.unpack(word, value.getType()).front()));
        }
        row += stride;
      }
      state = combineAll(states);
    }
    for (int64_t distance : laneBits)
      reduceLanes(distance);
  }

  Lowering &l;
  ReduceOp op;
  RankedTensorType type;
  Distribution input, output;
  /// The state of each row that this thread holds.
  SmallVector<Values> rows;
};

} // namespace

void raddle::tile::lower(Lowering &l, ReduceOp op) {
  RowReduction(l, op).run();
}

//===----------------------------------------------------------------------===//
// Scans
//===----------------------------------------------------------------------===//

namespace {

/// Joins ever longer segments of a row, one digit of the layout at a time.
class RowScan {
public:
  RowScan(Lowering &l, ScanOp op)
      : l(l), op(op), input(op.getInput().getType()),
        values(l.valuesOf(op.getInput())) {}

  void run() {
    Distribution totals(op.getTotals().getType());
    rows.resize(totals.registers().size());
    for (auto [number, point] : llvm::enumerate(input.registers()))
      rows[totals.find(point).value()][point[kCols]] = {{number},
                                                        values[number]};
    std::map<int64_t, int64_t> laneBits;
    for (int64_t lanes = 1; lanes < kWarpSize; lanes *= 2)
      if (int64_t stride = input.originOf(lanes)[kCols])
        laneBits[stride] = lanes;
    for (auto [stride, lanes] : laneBits) {
      joinRegisters(stride);
      joinLanes(lanes);
    }
    joinRegisters(op.getInput().getType().getDimSize(kCols));
    l.define(op.getResult(), values);
    l.define(op.getTotals(), Values(llvm::map_range(rows, [](const Row &row) {
               return row.begin()->second.total;
             })));
  }

private:
  /// Neighbouring elements that are scanned, and this thread's among them.
  struct Stretch {
    SmallVector<size_t> registers;
    Value total;
  };
  /// By the column at which they start.
  using Row = std::map<int64_t, Stretch>;

  Value combine(Value a, Value b) { return ::combine(l, op, a, b).front(); }

  void joinRegisters(int64_t length) {
    for (Row &row : rows) {
      Row joined;
      for (auto &[start, stretch] : row) {
        auto [entry, isFirst] =
            joined.try_emplace(start - start % length, stretch);
        if (isFirst)
          continue;
        Stretch &before = entry->second;
        for (size_t number : stretch.registers)
          values[number] = combine(before.total, values[number]);
        before.registers.append(stretch.registers);
        before.total = combine(before.total, stretch.total);
      }
      row = std::move(joined);
    }
  }

  void joinLanes(int64_t lanes) {
    Value isLater = l.compare(LLVM::ICmpPredicate::ne,
                              l.with<LLVM::AndOp>(l.threadId(), lanes), 0);
    for (Row &row : rows) {
      for (Stretch &stretch : llvm::make_second_range(row)) {
        Value other = shuffleXor(l, stretch.total, lanes);
        for (size_t number : stretch.registers)
          values[number] =
              l.select(isLater, combine(other, values[number]), values[number]);
        stretch.total = combine(other, stretch.total);
      }
    }
  }

  Lowering &l;
  ScanOp op;
  Distribution input;
  Values values;
  SmallVector<Row, 0> rows;
};

} // namespace

void raddle::tile::lower(Lowering &l, ScanOp op) { RowScan(l, op).run(); }
