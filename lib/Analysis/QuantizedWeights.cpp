#include "raddle/Analysis/QuantizedWeights.h"

#include "raddle/Analysis/Constants.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

using Codes = QuantizedWeights::Encoding;

ArrayRef<float> raddle::e2m1Numbers() {
  static constexpr float kNumbers[] = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                       -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  return kNumbers;
}

static Type elementOf(Value tensor) {
  return tensorType(tensor).getElementType();
}

static Expr substitute(Expr expr, Expr variable, Expr value) {
  return expr.substitute(
      [&](const Atom &atom) { return atom.self == variable ? value : Expr(); });
}

static TensorElement substitute(TensorElement element, Expr variable,
                                Expr value) {
  for (Expr &coordinate : element.index)
    coordinate = substitute(coordinate, variable, value);
  return element;
}

/// How far `offset` moves with each step of `variable`, if that is a constant.
static std::optional<int64_t> strideOf(Expr offset, Expr variable) {
  ExprContext &exprs = offset.context();
  Expr first = substitute(offset, variable, exprs.constant(0));
  Expr stride = substitute(offset, variable, exprs.constant(1)) - first;
  return offset == first + stride * variable ? stride.asConstant()
                                             : std::nullopt;
}

namespace {

class Matcher {
public:
  Matcher(SizeAnalysis &sizes, const StreamedOperand &operand,
          IsInMemory isInMemory)
      : sizes(sizes), exprs(sizes.context()), isInMemory(isInMemory),
        half(operand.element()), found{operand.rows, operand.cols} {}

  std::optional<QuantizedWeights> match(TensorElement weights);

private:
  /// Skips views, and gives the op that computes the element, if any.
  Operation *reach(TensorElement &element) {
    skipViews(sizes, element, isInMemory);
    return isInMemory(element.tensor) ? nullptr
                                      : element.tensor.getDefiningOp();
  }
  static TensorElement operandOf(const TensorElement &element,
                                 unsigned number = 0) {
    return {element.tensor.getDefiningOp()->getOperand(number), element.index};
  }
  Operation *skipCasts(TensorElement &numbers);
  bool matchNumbers(TensorElement numbers);
  bool matchIntegers(TensorElement codes, bool isSigned);
  bool matchTable(GatherOp gather, const Exprs &index);
  bool matchCodes(const TensorElement &codes, bool isSigned);
  bool matchCells(const TensorElement &codes, bool isSigned, int64_t axis,
                  int64_t cell);
  bool dependsOn(TensorElement element, Expr variable, int depth = 8);
  bool findRun();

  SizeAnalysis &sizes;
  ExprContext &exprs;
  IsInMemory isInMemory;
  Type half;
  QuantizedWeights found;
};

} // namespace

bool Matcher::matchCells(const TensorElement &codes, bool isSigned,
                         int64_t axis, int64_t cell) {
  std::array<Dimension, 2> dims = {found.dimK, found.dimN};
  if (mod(dims[axis].extent, cell) != 0 || !dims[axis].variable.varies())
    return false;
  Dimension cells("cell", floorDiv(dims[axis].extent, exprs.constant(cell)));
  SmallVector<BitField> fields;
  for (int64_t within : llvm::seq(cell)) {
    std::optional<BitField> field = findBitField(
        sizes,
        substitute(codes, dims[axis].variable, cells.variable * cell + within),
        isInMemory);
    if (!field)
      return false;
    if (field->width == elementOf(codes.tensor).getIntOrFloatBitWidth())
      field->above = isSigned ? BitField::Above::Sign : BitField::Above::Zeros;
    fields.push_back(*field);
    const BitField &first = fields.front();
    if (!llvm::is_contained({4, 8}, field->width) ||
        field->low % field->width != 0 || field->width != first.width ||
        field->above != first.above ||
        field->word.tensor != first.word.tensor ||
        field->above == BitField::Above::Other ||
        (field->above == BitField::Above::Sign && !isSigned))
      return false;
  }
  found.encoding = fields[0].above == BitField::Above::Sign ? Codes::Signed
                                                            : Codes::Unsigned;
  found.bits = fields[0].width;
  found.packedAxis = axis;
  found.words = fields[0].word;
  int64_t perWord = found.perWord(axis);
  if (cell % perWord != 0 || found.wordBytes() > 4)
    return false;

  // The words of a cell, and those of the next cells, must be evenly spaced.
  Expr start = found.words.offset;
  std::optional<int64_t> stride;
  for (const BitField &field : fields)
    if (auto distance = (field.word.offset - start).asConstant(); distance > 0)
      stride = std::min(stride.value_or(*distance), *distance);
  std::optional<int64_t> ofCells =
      cells.variable.varies() ? strideOf(start, cells.variable) : 1;
  if (!stride)
    stride = ofCells;
  if (stride <= 0 ||
      (cells.variable.varies() && ofCells != *stride * (cell / perWord)))
    return false;
  found.slots.clear();
  for (const BitField &field : fields) {
    std::optional<int64_t> distance = (field.word.offset - start).asConstant();
    if (distance < 0 || *distance % *stride != 0)
      return false;
    found.slots.push_back(*distance / *stride * perWord +
                          field.low / found.bits);
  }
  int64_t flip = found.slots[0], taken = 0;
  for (int64_t within : llvm::seq<int64_t>(1, cell)) {
    int64_t lowest = within & -within, moved = found.slots[lowest] ^ flip;
    if (!llvm::isPowerOf2_64(moved) ||
        found.slots[within] != (found.slots[within - lowest] ^ moved))
      return false;
    taken |= moved;
  }
  if (taken != cell - 1 || flip > (found.bits == 4))
    return false;

  found.wordDims = dims;
  Dimension &words = found.wordDims[axis] = {
      "word", floorDiv(dims[axis].extent, exprs.constant(perWord))};
  found.words.offset = substitute(start, cells.variable, exprs.constant(0)) +
                       words.variable * *stride;
  found.contiguousAxis = stride == 1 ? axis : 1 - axis;
  return strideOf(found.words.offset,
                  found.wordDims[found.contiguousAxis].variable) == 1;
}

bool Matcher::matchCodes(const TensorElement &codes, bool isSigned) {
  return matchCells(codes, isSigned, /*axis=*/0, /*cell=*/32) ||
         matchCells(codes, isSigned, /*axis=*/1, /*cell=*/8);
}

bool Matcher::matchIntegers(TensorElement codes, bool isSigned) {
  TensorElement difference = codes;
  Operation *op = reach(difference);
  while (isSigned && isa_and_present<ExtSIOp>(op))
    op = reach(difference = operandOf(difference));
  if (isa_and_present<SubIOp>(op) && !found.zero.tensor) {
    codes = operandOf(difference);
    found.zero = operandOf(difference, 1);
    found.hasSignedZeros = isSigned;
  }
  if (!matchCodes(codes, isSigned))
    return false;
  if (!found.zero.tensor)
    return true;
  // bf16 must hold each difference, and each zero plus or less 128.
  int64_t least =
      found.encoding == Codes::Signed ? llvm::minIntN(found.bits) : 0;
  Interval zeros = rangeOfElements(found.zero.tensor, found.hasSignedZeros);
  if (zeros.lower < -128 || zeros.upper > (found.bits == 4 ? 127 : 255))
    return false;
  Interval all = {least - zeros.upper,
                  least + (1 << found.bits) - 1 - zeros.lower};
  bool wraps = codes.tensor != difference.tensor &&
               isa_and_present<SubIOp>(op) &&
               (isSigned ? elementOf(difference.tensor).isInteger(8) &&
                               (all.lower < -128 || all.upper > 127)
                         : all.lower < 0);
  return !wraps && all.lower >= -256 && all.upper <= 256;
}

bool Matcher::matchTable(GatherOp gather, const Exprs &index) {
  constexpr int64_t kCodes = 16;
  Value table = gather.getSource(), codes = gather.getIndices().front();
  int64_t dim = gather.getDims().front();
  if (gather.getDims().size() != 1 || sizes.elementsOf(table) != kCodes ||
      sizes.sizeOf(table, dim) != kCodes ||
      !matchCodes({codes, broadcastIndex(codes, index)}, /*isSigned=*/true) ||
      found.bits != 4 || found.encoding != Codes::Unsigned)
    return false;
  found.entry = exprs.variable("entry", exprs.constant(kCodes));
  found.table = {table, Exprs(index.size(), exprs.constant(0))};
  found.table.index[dim] = found.entry;
  TensorElement stored = found.table;
  skipViews(sizes, stored.tensor, stored.index);
  bool isE2M1 =
      linearize(exprs, stored.index, sizes.sizesOf(stored.tensor)) ==
          found.entry &&
      llvm::all_of(llvm::enumerate(e2m1Numbers()), [&](auto wanted) {
        auto number = dyn_cast_if_present<FloatAttr>(
            elementAt(stored.tensor, static_cast<int64_t>(wanted.index())));
        return number && APFloat(number.getValueAsDouble())
                             .bitwiseIsEqual(
                                 APFloat(static_cast<double>(wanted.value())));
      });
  found.encoding = isE2M1 ? Codes::E2M1 : Codes::Table;
  // Past the end of K, the codes are 0, whose number could be infinite.
  return isE2M1 ||
         (elementOf(table) == half && mod(found.dimK.extent, 64) == 0);
}

/// The casts between floats of 16 bits or more, which hold every number.
Operation *Matcher::skipCasts(TensorElement &numbers) {
  Operation *op = reach(numbers);
  while (
      isa_and_present<ExtFOp, TruncFOp>(op) &&
      (elementOf(numbers.tensor) == half || elementOf(numbers.tensor).isF32()))
    op = reach(numbers = operandOf(numbers));
  return op;
}

bool Matcher::matchNumbers(TensorElement numbers) {
  Operation *op = skipCasts(numbers);
  Type element = elementOf(numbers.tensor);
  if (!op && isFp8(element)) {
    if (!matchCodes(numbers, /*isSigned=*/false))
      return false;
    found.encoding = isa<Float8E5M2Type>(element) ? Codes::E5M2 : Codes::E4M3;
    return true;
  }
  if (auto gather = dyn_cast_if_present<GatherOp>(op))
    return matchTable(gather, numbers.index);
  auto convertsIntegers = [&](Operation *cast) {
    return isa_and_present<SIToFPOp, UIToFPOp>(cast) &&
           !isFp8(elementOf(cast->getResult(0)));
  };
  if (isa_and_present<SubFOp>(op) && !isFp8(element)) {
    TensorElement zero = operandOf(numbers, 1);
    Operation *cast = skipCasts(zero);
    if (!convertsIntegers(cast))
      return false;
    found.zero = operandOf(zero);
    found.hasSignedZeros = isa<SIToFPOp>(cast);
    op = skipCasts(numbers = operandOf(numbers));
  }
  return convertsIntegers(op) &&
         matchIntegers(operandOf(numbers), isa<SIToFPOp>(op));
}

bool Matcher::dependsOn(TensorElement element, Expr variable, int depth) {
  Operation *op = reach(element);
  if (uniformValueOf(element.tensor) ||
      llvm::none_of(element.index,
                    [&](Expr at) { return at.dependsOn(variable); }))
    return false;
  return !op || !isPointwise(op) || depth == 0 ||
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return isTensor(operand) &&
                  dependsOn({operand, element.index}, variable, depth - 1);
         });
}

bool Matcher::findRun() {
  for (found.run = QuantizedWeights::kLongestRun; found.run >= 16;
       found.run /= 2) {
    Dimension runs("run", ceilDiv(found.dimK.extent, found.run));
    Expr within = exprs.variable(
        "within", min(found.dimK.extent, exprs.constant(found.run)));
    if (llvm::none_of(
            std::array{found.zero, found.scale},
            [&](const TensorElement &element) {
              return element.tensor &&
                     dependsOn(substitute(element, found.dimK.variable,
                                          runs.variable * found.run + within),
                               within);
            }))
      return true;
  }
  return false;
}

std::optional<QuantizedWeights> Matcher::match(TensorElement weights) {
  if (!half.isFloat(16) || !reach(weights))
    return std::nullopt;
  TensorElement product = weights;
  if (isa<TruncFOp>(product.tensor.getDefiningOp()))
    product = operandOf(product);
  if (!isa_and_present<MulFOp>(reach(product)) ||
      elementOf(product.tensor).isF64())
    return matchNumbers(weights) && findRun() ? std::optional(found)
                                              : std::nullopt;
  QuantizedWeights blank = found;
  for (unsigned side : {0, 1}) {
    found = blank;
    found.scale = operandOf(product, 1 - side);
    // A product of two halves is exact in f32.
    if (TensorElement narrow = found.scale;
        isa_and_present<ExtFOp>(reach(narrow)) &&
        elementOf(operandOf(narrow).tensor) == half)
      found.scale = operandOf(narrow);
    if (matchNumbers(operandOf(product, side)) && findRun())
      return found;
  }
  return std::nullopt;
}

std::optional<QuantizedWeights>
QuantizedWeights::of(SizeAnalysis &sizes, const StreamedOperand &weights,
                     IsInMemory isInMemory) {
  return Matcher(sizes, weights, isInMemory)
      .match({weights.tensor, weights.index});
}
