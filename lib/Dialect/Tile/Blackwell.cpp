// Verifiers of the ops in Blackwell.td.

#include "raddle/Dialect/Tile/Layouts.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

using LayoutOfShape = LayoutAttr (*)(MLIRContext *, Point, int64_t);

/// Whether `type` is a whole tile in that layout, with `multiple` columns.
static bool fillsLanes(RankedTensorType type, LayoutOfShape layoutFor,
                       int64_t multiple) {
  LayoutAttr layout = layoutOf(type);
  Point shape = layout.getShape();
  int64_t axis = layout.getThreads().back().axis;
  return type.getShape() == ArrayRef(shape) && shape[axis] == kLanes &&
         type.getElementType().isIntOrFloat() &&
         shape[1 - axis] * type.getElementTypeBitWidth() % (32 * multiple) ==
             0 &&
         layout == layoutFor(type.getContext(), shape, axis);
}

/// Integers stand for pairs of e2m1, which need their scales.
static bool suitsScales(Type element, std::optional<uint64_t> count) {
  return !count       ? element.isFloat()
         : count == 1 ? element.isFloat(8)
                      : element.isInteger(8);
}

LogicalResult ScaledMmaOp::verify() {
  Type lhs = getLhs().getType().getElementType();
  Type rhs = getRhs().getType().getElementType();
  Point shape = layoutOf(getType()).getShape();
  if (!canMultiply(lhs, rhs) || !suitsScales(lhs, getCount()) ||
      getFirst() % getCount() != 0 || getFirst() > 3 ||
      shape[kRows] % kWgmmaRows != 0 || shape[kCols] % kMmaGranule[kCols] != 0)
    return emitOpError() << "cannot multiply " << lhs << " by " << rhs
                         << " with these scales into " << getType();
  MmaLayouts layouts = mmaLayouts(lhs, shape, {kWarpgroup, 1});
  auto [ofRows, ofCols] = scaleLayouts(getContext(), shape);
  Builder b(getContext());
  for (auto [operand, layout, element] :
       llvm::zip_equal(getOperands(),
                       std::array{layouts.lhs, layouts.rhs, layouts.accumulator,
                                  ofRows, ofCols},
                       std::array<Type, 5>{lhs, rhs, b.getF32Type(),
                                           b.getI32Type(), b.getI32Type()}))
    if (Type type = RankedTensorType::get(layout.getShape(), element, layout);
        operand.getType() != type)
      return emitOpError() << "needs " << type << ", but has "
                           << operand.getType();
  return success();
}

LogicalResult TmemLoadOp::verify() {
  if (!getType().getElementType().isF32() ||
      !fillsLanes(getType(), laneLayout, 1))
    return emitOpError() << "cannot load " << getType();
  return success();
}

LogicalResult TmemStoreOp::verify() {
  RankedTensorType type = getValue().getType();
  if (bytesOf(type.getElementType()) > 4 ||
      !(fillsLanes(type, laneLayout, 1) ||
        (type.getElementType().isFloat(16) &&
         fillsLanes(type, laneFragmentLayout, 4))))
    return emitOpError() << "cannot store " << type;
  return success();
}

int64_t TmemMmaOp::getWidth() {
  return cast<SharedType>(getCommon().getType()).getShape()[1 - getAxis()] *
         (getPair() ? 2 : 1);
}

int64_t TmemMmaOp::getDepthBytes() {
  auto common = cast<SharedType>(getCommon().getType());
  return common.getShape()[getAxis()] * bytesOf(common.getElement());
}

LogicalResult TmemMmaOp::verify() {
  int64_t axis = getAxisAttr().getInt();
  auto common = dyn_cast<SharedType>(getCommon().getType());
  if (getScales().size() != (getCount() ? 2 : 0))
    return emitOpError() << "needs two scales and their count, or neither";
  bool fits = common && suitsScales(common.getElement(), getCount()) &&
              suitsTensorCore(common, axis) && getWidth() % 16 == 0 &&
              getWidth() <= kWgmmaMostCols;
  if (auto own = dyn_cast<SharedType>(getOwn().getType()); own && fits) {
    Point shape = common.getShape();
    shape[1 - axis] = std::exchange(shape[axis], kLanes);
    fits = own.getShape() == shape && suitsTensorCore(own, 1 - axis) &&
           canMultiply(own.getElement(), common.getElement());
  }
  if (!fits)
    return emitOpError() << "cannot multiply " << getLhs().getType() << " by "
                         << getRhs().getType();
  return success();
}
