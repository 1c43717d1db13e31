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
  bool fits = common && common.getElement().isFloat() &&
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
