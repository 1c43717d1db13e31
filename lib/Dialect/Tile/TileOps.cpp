#include "raddle/Dialect/Tile/Layouts.h"
#include "raddle/Target/Chip.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

#define GET_OP_CLASSES
#include "raddle/Dialect/Tile/TileOps.cpp.inc"

static Point shapeOf(Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  return {type.getDimSize(kRows), type.getDimSize(kCols)};
}

Type raddle::tile::withElement(Type type, Type element) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? tile.clone(element) : element;
}

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

LogicalResult IotaOp::verify() {
  if (!getType().getElementType().isIndex())
    return emitOpError() << "must give indices, but gives " << getType();
  if (getRunAttr() && getRunAttr().getInt() >
                          layoutOf(getType()).getRun(getAxisAttr().getInt()))
    return emitOpError() << "has no runs of " << getRun() << " in "
                         << getType();
  return success();
}

static LogicalResult verifyHeld(Operation *op, Point offset) {
  Type from = op->getOperand(0).getType();
  Type to = op->getResult(0).getType();
  if (!Distribution(from).locate(Distribution(to), offset))
    return op->emitOpError()
           << "would move data between threads, from " << from << " to " << to;
  return success();
}

LogicalResult BroadcastOp::verify() { return verifyHeld(*this, {0, 0}); }

LogicalResult RelabelOp::verify() {
  if (Distribution(getInput().getType()).registers().size() !=
      Distribution(getType()).registers().size())
    return emitOpError() << "must keep the number of registers";
  return success();
}

LogicalResult DequantizeOp::verify() {
  StringRef encoding = getEncoding();
  bool isInteger =
      llvm::is_contained({"uint4", "int4", "uint8", "int8"}, encoding);
  if ((!isInteger &&
       !llvm::is_contained({"e2m1", "e4m3", "e5m2", "table"}, encoding)) ||
      (encoding == "table") != (getTable() != nullptr) ||
      (getZeros() && !isInteger))
    return emitOpError() << "cannot have the encoding " << getEncodingAttr()
                         << " with these operands";
  auto countOf = [](Value tile) {
    return std::ssize(Distribution(tile.getType()).registers());
  };
  if (!getBytes().getType().getElementType().isInteger(8) ||
      !getType().getElementType().isFloat(16) ||
      std::ssize(getPlaces()) != countOf(getResult()) ||
      getPlaces().size() % 2 != 0 ||
      llvm::any_of(getPlaces(), [&](int32_t place) {
        return place < 0 || place >= 2 * countOf(getBytes());
      }))
    return emitOpError() << "needs a place among its bytes for each of an even "
                            "number of 16-bit floats";
  Distribution weights(getType());
  for (Value rows : {getZeros(), getScales()}) {
    if (!rows)
      continue;
    Distribution own(rows.getType());
    int64_t run = shapeOf(getResult())[kRows] / shapeOf(rows)[kRows];
    if (run == 0 || !getElementTypeOrSelf(rows).isFloat() ||
        !llvm::all_of(weights.registers(), [&](Point point) {
          return own.find({point[kRows] / run, point[kCols]}).has_value();
        }))
      return emitOpError() << "cannot take its zeros or scales from "
                           << rows.getType();
  }
  return success();
}

LogicalResult ScalarOp::verify() {
  if (shapeOf(getInput()) != Point{1, 1} || isTile(getType()))
    return emitOpError() << "needs a tile of one element and gives a scalar";
  return success();
}

LogicalResult SliceOp::verify() {
  return verifyHeld(*this, {getRowAttr().getInt(), getColAttr().getInt()});
}

/// Checks the operands against `layoutsFor` the warps that the accumulator has.
static LogicalResult
verifyProduct(Operation *op, Point granule,
              function_ref<MmaLayouts(Point, Point)> layoutsFor) {
  Value accumulator = op->getOperand(2);
  Point shape = shapeOf(accumulator);
  Point warps = {1, 1};
  for (const Digit &digit : layoutOf(accumulator.getType()).getThreads())
    if (digit.stride == granule[digit.axis])
      warps[digit.axis] = digit.extent;
  if (getElementTypeOrSelf(accumulator) !=
          sumTypeOf(getElementTypeOrSelf(op->getOperand(0))) ||
      shape[kRows] % (granule[kRows] * warps[kRows]) != 0 ||
      shape[kCols] % (granule[kCols] * warps[kCols]) != 0)
    return op->emitOpError()
           << "cannot accumulate in " << accumulator.getType();
  auto [lhs, rhs, sum] = layoutsFor(shape, warps);
  for (auto [operand, layout] :
       llvm::zip(op->getOperands(), std::array{lhs, rhs, sum}))
    if (layoutOf(operand.getType()) != layout ||
        shapeOf(operand) != layout.getShape())
      return op->emitOpError() << "needs a whole tile in " << layout
                               << ", but has " << operand.getType();
  return success();
}

static bool areHalfOrFp8(Type lhs, Type rhs) {
  auto isFp8 = llvm::IsaPred<Float8E4M3FNType, Float8E5M2Type>;
  return (isFp8(lhs) && isFp8(rhs)) || (lhs == rhs && lhs.isFloat(16));
}

LogicalResult MmaOp::verify() {
  Type lhs = getElementTypeOrSelf(getLhs());
  Type rhs = getElementTypeOrSelf(getRhs());
  if (!areHalfOrFp8(lhs, rhs) &&
      !(lhs == rhs && (lhs.isF32() || lhs.isInteger(8))))
    return emitOpError() << "cannot multiply " << lhs << " by " << rhs;
  return verifyProduct(*this, kMmaGranule, [&](Point shape, Point warps) {
    return mmaLayouts(lhs, shape, warps);
  });
}

LogicalResult FmaOp::verify() {
  if (!getElementTypeOrSelf(getLhs()).isF32() ||
      !getElementTypeOrSelf(getRhs()).isF32())
    return emitOpError() << "needs f32 operands";
  return verifyProduct(*this, kFmaGranule, [&](Point shape, Point warps) {
    return fmaLayouts(getContext(), shape, warps);
  });
}

int64_t ReduceOp::scratchBytes(RankedTensorType input) {
  Distribution distribution(input);
  int64_t warpsPerRow = 1;
  for (int64_t thread = kWarpSize; thread < 1024; thread *= 2)
    if (distribution.originOf(thread)[kCols] != 0)
      warpsPerRow *= 2;
  constexpr int64_t kWidestElement = 8;
  return warpsPerRow == 1
             ? 0
             : warpsPerRow * input.getDimSize(kRows) * kWidestElement;
}

LogicalResult ReduceOp::verify() {
  if (getInputs().empty() || getInputs().size() != getNumResults())
    return emitOpError() << "needs inputs, and a result for each";
  auto first = cast<RankedTensorType>(getInputs().front().getType());
  SmallVector<Type> state;
  for (auto [input, result] : llvm::zip(getInputs(), getResults())) {
    Type element = state.emplace_back(getElementTypeOrSelf(input));
    if (input.getType() != first.clone(element) ||
        result.getType() != first.clone({first.getDimSize(kRows), 1}, element))
      return emitOpError() << "cannot reduce " << input.getType() << " to "
                           << result.getType() << " beside " << first;
  }
  Block &body = *getBody();
  if (!llvm::equal(body.getArgumentTypes(), llvm::concat<Type>(state, state)) ||
      body.empty() || !isa<YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(), state))
    return emitOpError() << "must combine two states of " << state;
  if (!getScratch() && scratchBytes(first) != 0)
    return emitOpError() << "needs scratch, because its rows span warps";
  return success();
}

int64_t SortOp::scratchBytes(RankedTensorType input, int64_t threads) {
  if (ReduceOp::scratchBytes(input) == 0)
    return 0;
  return std::ssize(Distribution(input).registers()) * threads *
         bytesOf(input.getElementType());
}

LogicalResult SortOp::verify() {
  if (!llvm::isPowerOf2_64(getType().getDimSize(kCols)))
    return emitOpError() << "needs a width that is a power of two, but has "
                         << getType();
  if (!getScratch() && ReduceOp::scratchBytes(getType()) != 0)
    return emitOpError() << "needs scratch, because its rows span warps";
  return success();
}

LogicalResult ScanOp::verify() {
  RankedTensorType type = getInput().getType();
  Type element = type.getElementType();
  if (getTotals().getType() != type.clone({type.getDimSize(kRows), 1}) ||
      ReduceOp::scratchBytes(type) != 0)
    return emitOpError()
           << "needs rows within a warp and a total for each, but has " << type
           << " and " << getTotals().getType();
  Block &body = *getBody();
  if (!llvm::equal(body.getArgumentTypes(), std::array{element, element}) ||
      body.empty() || !isa<YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(), std::array{element}))
    return emitOpError() << "must combine two " << element;
  return success();
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// `data` is the type of what `op` moves.
template <typename AccessOp>
static LogicalResult verifyAccess(AccessOp op, Type data) {
  Builder b(op.getContext());
  Type element = op.getBuffer().getType().getElementType();
  Type offsets = op.getOffsets().getType();
  if (offsets != withElement(offsets, b.getIndexType()) ||
      data != withElement(offsets, element) ||
      (op.getMask() &&
       op.getMask().getType() != withElement(offsets, b.getI1Type())))
    return op.emitOpError() << "needs index offsets, an i1 mask and " << element
                            << " data, all of one shape and layout";
  auto width = static_cast<int64_t>(op.getWidth());
  auto axis = static_cast<int64_t>(op.getAxis());
  if (width == 1)
    return success();
  if (!isTile(offsets) || shapeOf(op.getOffsets())[axis] == 1 ||
      width > layoutOf(offsets).getRun(axis) ||
      width * bytesOf(element) > kVectorBytes)
    return op.emitOpError()
           << "cannot access runs of " << width << " in " << data;
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccess(*this, getType()); }

LogicalResult StoreOp::verify() {
  return verifyAccess(*this, getValue().getType());
}

LogicalResult FetchAddOp::verify() {
  if (failed(verifyAccess(*this, getValue().getType())) ||
      failed(verifyAccess(*this, getType())))
    return failure();
  if (getWidth() != 1 || !getType().getElementType().isInteger(64) ||
      llvm::any_of(Distribution(getType()).threads(),
                   [](Digit digit) { return digit.stride == 0; }))
    return emitOpError() << "adds only single elements of i64, of which no "
                            "thread holds a copy";
  return success();
}

static LogicalResult verifyFits(Operation *op, Type tile, SharedType shared,
                                bool whole) {
  auto type = dyn_cast<RankedTensorType>(tile);
  auto fits = [&](int64_t size, int64_t room) {
    return whole ? size == room : room % size == 0;
  };
  if (!type || type.getElementType() != shared.getElement() ||
      !llvm::equal(type.getShape(), shared.getShape(), fits))
    return op->emitOpError() << tile << " does not fit " << shared;
  return success();
}

LogicalResult CopyAsyncOp::verify() {
  SharedType shared = getDestination().getType();
  Type data = withElement(getOffsets().getType(), shared.getElement());
  if (failed(verifyAccess(*this, data)))
    return failure();
  if (getWidth() * bytesOf(shared.getElement()) < 4 ||
      static_cast<int64_t>(getAxis()) != shared.getAxis())
    return emitOpError() << "needs runs of 4 bytes or more along axis "
                         << shared.getAxis();
  return verifyFits(*this, data, shared, /*whole=*/true);
}

LogicalResult ReadOp::verify() {
  return verifyFits(*this, getType(), getShared().getType(), /*whole=*/false);
}

LogicalResult WriteOp::verify() {
  return verifyFits(*this, getValue().getType(), getShared().getType(),
                    /*whole=*/false);
}

//===----------------------------------------------------------------------===//
// Clusters and other launches
//===----------------------------------------------------------------------===//

bool raddle::tile::awaitsLaunches(Operation *kernel) {
  return kernel->walk([](AwaitLaunchesOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

int64_t ClusterGatherOp::getBlocks() { return shapeOf(getResult(0))[kCols]; }

LogicalResult ClusterGatherOp::verify() {
  if (getInputs().empty() || getInputs().size() != getNumResults())
    return emitOpError() << "needs inputs, and a result for each";
  for (auto [input, result] : llvm::zip(getInputs(), getResults())) {
    Type element = getElementTypeOrSelf(input);
    if (shapeOf(input) != Point{1, 1} || bytesOf(element) < 4 ||
        shapeOf(result) != Point{1, getBlocks()} || getBlocks() > kWarpSize ||
        getElementTypeOrSelf(result) != element)
      return emitOpError() << "cannot gather " << input.getType() << " into "
                           << result.getType();
  }
  return success();
}

unsigned raddle::tile::indexBitsOf(Operation *kernel) {
  auto bits = kernel->getAttrOfType<IntegerAttr>(TileDialect::kIndexBitsAttr);
  return bits && bits.getValue() == 32 ? 32 : 64;
}
