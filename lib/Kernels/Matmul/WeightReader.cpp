#include "WeightReader.h"

#include "raddle/Analysis/Constants.h"

using namespace mlir;
using namespace raddle;

using tile::Digit;
using Kind = QuantizedWeights::Encoding;

/// Past the end of K, the codes are 0, whose number in a table may be infinite.
static bool mayPassEnd(const Problem &problem, int64_t tileK) {
  return mod(extentOfK(problem), tileK) == 0 ||
         llvm::none_of(problem.quantized, [](const QuantizedWeights &weights) {
           return weights.encoding == Kind::Table;
         });
}

bool WeightReader::suits(const Problem &problem, int64_t tileK, int64_t cols) {
  return !problem.quantized.empty() &&
         llvm::is_contained({64, 128, 256}, tileK) && cols % 32 == 0 &&
         mayPassEnd(problem, tileK);
}

int64_t WeightReader::chooseTileK(const Problem &problem, int64_t rows) {
  constexpr int64_t kMostEntries = 8;
  int64_t tileK = rows <= 16 ? 256 : rows <= 64 ? 128 : kDepth;
  for (const QuantizedWeights &weights : problem.quantized)
    tileK = std::min({tileK, 1024 / weights.bits, kMostEntries * weights.run});
  int64_t depth = estimate(extentOfK(problem));
  while (tileK > kDepth &&
         (8 * roundUp(depth, tileK) > 9 * depth || !mayPassEnd(problem, tileK)))
    tileK /= 2;
  return tileK;
}

double WeightReader::bytesPerWeight(const Problem &problem) {
  double bytes = 0;
  for (const QuantizedWeights &weights : problem.quantized)
    bytes += weights.bits / 8.0;
  return bytes;
}

WeightReader::WeightReader(KernelBuilder &k, const QuantizedWeights &weights,
                           StepTables &tables, int64_t cols, int64_t own)
    : k(k), weights(weights), tables(tables),
      wordType(tile::SharedType::get(
          k.getContext(), k.schedule.getTile()[2] / weights.perWord(kRows),
          cols / weights.perWord(kCols),
          tensorType(weights.words.tensor).getElementType(),
          weights.contiguousAxis, kVectorBytes)),
      half(tensorType(factorsOf(k.problem.root()).front()).getElementType()) {
  k.problem.alignsWords(weights);
  auto add = [&](const TensorElement &source, Type element, bool isSigned) {
    return tables.add(
        {source, weights.dimK, kCols, own, weights.run, element, isSigned});
  };
  if (weights.zero.tensor && !uniformValueOf(weights.zero.tensor))
    zeros = add(weights.zero, half, weights.hasSignedZeros);
  if (Value scale = weights.scale.tensor)
    scales = add(weights.scale, tensorType(scale).getElementType(), true);
}

void WeightReader::prepare() {
  if (weights.encoding != Kind::Table)
    return;
  constexpr int64_t kCodes = 16;
  tile::LayoutAttr lanes =
      tile::blockedLayout(k.getContext(), {1, kCodes}, kCols, 1, k.threads);
  ElementwiseEmitter emitter(k, lanes);
  emitter.bind(weights.entry, k.iota(lanes, kCols));
  table = k.broadcast(
      emitter.evaluate(weights.table.tensor, weights.table.index), lanes);
}

std::pair<Val, Val> WeightReader::wordAt(Val from, Val col) const {
  Val row = from / k.index(weights.perWord(kRows));
  return {row, col / k.index(weights.perWord(kCols))};
}

void WeightReader::fetch(Val offset, Val from, Val col,
                         const StepSource &source) const {
  Point shape = wordType.getShape();
  int64_t width = kVectorBytes / weights.wordBytes();
  auto [wordRow, wordCol] = wordAt(from, col);
  ElementwiseEmitter emitter(k,
                             tile::blockedLayout(k.getContext(), shape,
                                                 wordType.getAxis(), width,
                                                 k.threads),
                             {weights.wordDims[kRows], wordRow, shape[kRows]},
                             {weights.wordDims[kCols], wordCol, shape[kCols]});
  emitter.restrictTo(source.active);
  emitter.copy({weights.words}, k.shared(wordType, offset), width);
}

WeightReader::Place WeightReader::placeOf(Point weight) const {
  int64_t axis = weights.packedAxis, cell = std::ssize(weights.slots),
          perWord = weights.perWord(axis);
  int64_t slot =
      weight[axis] / cell * cell + weights.slots[weight[axis] % cell];
  int64_t bit = slot % perWord * weights.bits;
  weight[axis] = slot / perWord;
  int64_t &byte = weight[weights.contiguousAxis];
  byte = byte * weights.wordBytes() + bit / 8;
  return {weight, bit % 8 / 4};
}

/// Joins neighbouring digits that continue each other.
static SmallVector<Digit> joined(ArrayRef<Digit> digits) {
  SmallVector<Digit> all;
  for (Digit digit : digits)
    if (!all.empty() && all.back().axis == digit.axis &&
        all.back().extent * all.back().stride == digit.stride)
      all.back().extent *= digit.extent;
    else
      all.push_back(digit);
  return all;
}

/// Each bit of a weight's coordinates moves its byte, or picks a half of it.
tile::LayoutAttr WeightReader::byteLayout(tile::LayoutAttr layout) const {
  auto translate = [&](ArrayRef<Digit> digits) {
    SmallVector<Digit> moved;
    for (Digit digit : digits) {
      for (int64_t done = 1, extent = 0; done < digit.extent; done *= extent) {
        extent = digit.extent / done % 2 == 0 ? 2 : digit.extent / done;
        Point step = {};
        step[digit.axis] = digit.stride * done;
        Point byte = placeOf(step).byte;
        int64_t axis = byte[kRows] != 0 ? kRows : kCols;
        moved.push_back(byte[axis] != 0 ? Digit{extent, axis, byte[axis]}
                                        : tile::same(extent));
      }
    }
    return moved;
  };
  SmallVector<Digit> registers = translate(layout.getRegisters());
  llvm::erase_if(registers, [](Digit digit) { return digit.stride == 0; });
  std::ranges::sort(registers, {}, [&](Digit digit) {
    return std::pair(digit.axis != weights.contiguousAxis, digit.stride);
  });
  return tile::makeLayout(k.getContext(), joined(registers),
                          joined(translate(layout.getThreads())));
}

/// If lanes share a byte, the bits that this one must skip; else null.
Val WeightReader::shiftOf(tile::LayoutAttr layout) const {
  // The lanes of a fragment differ in eight columns, and in four pairs along K.
  for (Digit lanes : {tile::cols(8, 1), tile::rows(4, 2)}) {
    for (int64_t bit = 1; bit < lanes.extent; bit *= 2) {
      Point step = {};
      step[lanes.axis] = bit * lanes.stride;
      if (placeOf(step).half == placeOf({0, 0}).half)
        continue;
      auto threads = llvm::map_to_vector(layout.getThreads(), [&](Digit digit) {
        return digit.movesAlong(lanes.axis) && digit.stride == lanes.stride
                   ? Digit{digit.extent, digit.axis, 1}
                   : tile::same(digit.extent);
      });
      Val own =
          k.iota(tile::makeLayout(k.getContext(), {}, threads), lanes.axis) /
          k.index(bit);
      return (own + placeOf({0, 0}).half) % k.index(2) * 4;
    }
  }
  return {};
}

static StringRef nameOf(const QuantizedWeights &weights) {
  switch (weights.encoding) {
  case Kind::Unsigned:
    return weights.bits == 4 ? "uint4" : "uint8";
  case Kind::Signed:
    return weights.bits == 4 ? "int4" : "int8";
  case Kind::E2M1:
    return "e2m1";
  case Kind::E4M3:
    return "e4m3";
  case Kind::E5M2:
    return "e5m2";
  case Kind::Table:
    return "table";
  }
  llvm_unreachable("the switch has every encoding");
}

Val WeightReader::read(Val offset, int64_t from, Val firstOwn, int64_t col,
                       tile::LayoutAttr layout) const {
  Point shape = wordType.getShape();
  shape[wordType.getAxis()] *= weights.wordBytes();
  auto byteType =
      tile::SharedType::get(k.getContext(), shape[kRows], shape[kCols],
                            k.getI8Type(), wordType.getAxis(), kVectorBytes);
  Point corner = placeOf({from, col}).byte;
  constexpr int64_t kCellCols = 8;
  Val firstCol =
      firstOwn / k.index(kCellCols) * placeOf({0, kCellCols}).byte[kCols] +
      corner[kCols];
  Val bytes = k.read(k.shared(byteType, offset), k.index(corner[kRows]),
                     firstCol, byteLayout(layout));

  Val shift = shiftOf(layout);
  auto type = RankedTensorType::get(layout.getShape(), half, layout);
  tile::Distribution held(bytes.value.getType()), wanted(type);
  auto places = llvm::map_to_vector(wanted.registers(), [&](Point weight) {
    Place place = placeOf(weight);
    return static_cast<int32_t>(2 * held.find(place.byte).value() +
                                (shift ? 0 : place.half));
  });
  auto entriesOf = [&](std::optional<size_t> number) {
    return number ? tables.read(*number, layout, col, from, kDepth) : Val();
  };
  Val zero = entriesOf(zeros);
  if (weights.zero.tensor && !zeros) {
    APInt number =
        cast<IntegerAttr>(uniformValueOf(weights.zero.tensor)).getValue();
    zero = k.broadcast(k.constant(k.getFloatAttr(
                           half, number.roundToDouble(weights.hasSignedZeros))),
                       layout, {1, 1});
  }
  return k.wrap(tile::DequantizeOp::create(
      k, type, bytes.value, shift.value, zero.value, entriesOf(scales).value,
      table.value, nameOf(weights), places));
}
