// The dialect, its layout attribute and its shared type.

#include "raddle/Dialect/Tile/Layouts.h"
#include "raddle/Target/Chip.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace raddle::tile;

#include "raddle/Dialect/Tile/TileDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "raddle/Dialect/Tile/TileAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "raddle/Dialect/Tile/TileTypes.cpp.inc"

namespace {

struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const final {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::FinalAlias;
  }
};

} // namespace

void TileDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "raddle/Dialect/Tile/TileOps.cpp.inc"
      >();
  addAttributes<LayoutAttr>();
  addTypes<SharedType, TensorMapType>();
  addInterfaces<LayoutAliases>();
}

int64_t raddle::tile::bytesOf(Type element) {
  return element.isIndex() ? 8 : (element.getIntOrFloatBitWidth() + 7) / 8;
}

bool raddle::tile::isTile(Type type) {
  LayoutAttr layout = layoutOf(type);
  return layout && getElementTypeOrSelf(type).isIntOrIndexOrFloat() &&
         llvm::equal(cast<RankedTensorType>(type).getShape(), layout.getShape(),
                     [](int64_t size, int64_t whole) {
                       return size == 1 || size == whole;
                     });
}

//===----------------------------------------------------------------------===//
// LayoutAttr
//===----------------------------------------------------------------------===//

static ParseResult parseDigits(AsmParser &parser, StringRef name,
                               SmallVectorImpl<Digit> &digits) {
  auto parseDigit = [&]() -> ParseResult {
    Digit &digit = digits.emplace_back();
    bool moves = parser.parseOptionalKeyword("same").failed();
    if (moves && parser.parseOptionalKeyword("rows")) {
      digit.axis = kCols;
      if (parser.parseKeyword("cols", ", 'rows' or 'same'"))
        return failure();
    }
    return failure(
        parser.parseLParen() || parser.parseInteger(digit.extent) ||
        (moves && (parser.parseComma() || parser.parseInteger(digit.stride))) ||
        parser.parseRParen());
  };
  return failure(
      parser.parseKeyword(name) || parser.parseEqual() ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseDigit));
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<Digit> registers;
  SmallVector<Digit> threads;
  if (parser.parseLess() || parseDigits(parser, "registers", registers) ||
      parser.parseComma() || parseDigits(parser, "threads", threads) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<LayoutAttr>(loc, parser.getContext(),
                                       ArrayRef(registers), ArrayRef(threads));
}

void LayoutAttr::print(AsmPrinter &printer) const {
  auto printDigit = [&](const Digit &digit) {
    if (digit.stride == 0)
      printer << "same(" << digit.extent << ")";
    else
      printer << (digit.axis == kRows ? "rows(" : "cols(") << digit.extent
              << ", " << digit.stride << ")";
  };
  printer << "<registers = [";
  llvm::interleaveComma(getRegisters(), printer, printDigit);
  printer << "], threads = [";
  llvm::interleaveComma(getThreads(), printer, printDigit);
  printer << "]>";
}

/// How many numbers `digits` tell apart; 0 for a bad extent or past `limit`.
static int64_t countOf(ArrayRef<Digit> digits, int64_t limit) {
  int64_t count = 1;
  for (const Digit &digit : digits) {
    if (digit.extent < 2 || digit.extent > limit / count)
      return 0;
    count *= digit.extent;
  }
  return count;
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<Digit> registers,
                                 ArrayRef<Digit> threads) {
  constexpr int64_t kLimit = 1024;
  int64_t threadCount = countOf(threads, kLimit);
  if (threadCount < kWarpSize || !llvm::isPowerOf2_64(threadCount))
    return emitError() << "thread digits must have extents from 2 that make "
                          "up a power of two from 32 to 1024";
  if (countOf(registers, kLimit) == 0 ||
      llvm::any_of(registers, [](Digit digit) { return digit.stride == 0; }))
    return emitError() << "register digits must have extents from 2 that make "
                          "up at most 1024, and hold no copies";
  SmallVector<Digit> digits(registers);
  llvm::append_range(digits, threads);
  llvm::sort(digits, [](Digit a, Digit b) { return a.stride < b.stride; });
  Point covered = {1, 1};
  for (const Digit &digit : digits) {
    if (digit.stride == 0)
      continue;
    if (digit.stride != covered[digit.axis])
      return emitError() << "digits must cover an axis exactly once, but one "
                         << "has stride " << digit.stride << " where "
                         << covered[digit.axis] << " is due";
    covered[digit.axis] *= digit.extent;
  }
  return success();
}

Point LayoutAttr::getShape() const {
  Point shape = {1, 1};
  for (Digit digit : llvm::concat<const Digit>(getRegisters(), getThreads()))
    if (digit.stride != 0)
      shape[digit.axis] *= digit.extent;
  return shape;
}

int64_t LayoutAttr::getRun(int64_t axis) const {
  for (const Digit &digit : getRegisters())
    if (digit.axis == axis && digit.stride == 1)
      return digit.extent & -digit.extent;
  return 1;
}

//===----------------------------------------------------------------------===//
// SharedType
//===----------------------------------------------------------------------===//

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t rows, int64_t cols, Type element,
                                 int64_t axis, int64_t chunk) {
  if (rows < 1 || cols < 1 || !element.isIntOrFloat())
    return emitError() << "a shared tile needs positive sizes and numbers";
  if ((axis != kRows && axis != kCols) || (chunk != 16 && chunk != 32))
    return emitError()
           << "axis must be 0 or 1 and chunk 16 or 32, but they are " << axis
           << " and " << chunk;
  return success();
}

int64_t SharedType::getBytes() const {
  return getRows() * getCols() * bytesOf(getElement());
}

int64_t SharedType::getPanelBytes() const {
  return std::gcd(getShape()[getAxis()] * bytesOf(getElement()), 128);
}
