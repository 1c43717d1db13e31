// Verifiers of the ops in Hopper.td.

#include "raddle/Dialect/Tile/Layouts.h"
#include "raddle/Target/Chip.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

LogicalResult SpecializeOp::verify() {
  auto takesNumber = [](Region &role) {
    return role.getNumArguments() == 1 &&
           role.getArgument(0).getType().isIndex();
  };
  if (getProducer().getNumArguments() != 0 || !takesNumber(getConsumer()) ||
      getRegisters() % 8 != 0)
    return emitOpError() << "needs a producer without arguments, a consumer "
                            "with one index, and registers in multiples of 8";
  if (!getHelper().empty() && !takesNumber(getHelper()))
    return emitOpError() << "needs a helper with one index";
  for (Operation *op = *this; !op->hasTrait<OpTrait::IsIsolatedFromAbove>();
       op = op->getParentOp())
    if (Operation *next = op->getNextNode();
        !next || !next->hasTrait<OpTrait::IsTerminator>() ||
        (op != *this && op->getName().getStringRef() != "scf.if"))
      return emitOpError() << "must end its kernel";
  return success();
}

static LogicalResult verifyBox(Operation *op, SharedType shared, size_t rank,
                               int64_t blocks) {
  constexpr int64_t kMostRows = 256;
  int64_t lines = shared.getShape()[1 - shared.getAxis()];
  if (rank < 2 || rank > 5)
    return op->emitOpError() << "needs 2 to 5 coordinates";
  if (shared.getChunk() != kVectorBytes ||
      shared.getPanelBytes() < kVectorBytes || lines % (8 * blocks) != 0 ||
      lines > kMostRows * blocks)
    return op->emitOpError() << "cannot move " << shared;
  return success();
}

LogicalResult TmaLoadOp::verify() {
  return verifyBox(*this, getShared().getType(), getCoordinates().size(),
                   static_cast<int64_t>(getBlocks()));
}

LogicalResult TmaPrefetchOp::verify() {
  return verifyBox(*this, getShared().getType(), getCoordinates().size(), 1);
}

LogicalResult TmaStoreOp::verify() {
  return verifyBox(*this, getShared().getType(), getCoordinates().size(), 1);
}

int64_t WgmmaOp::getWarpAxis() {
  return layoutOf(getType()).getThreads().back().axis;
}

static bool suitsWgmma(SharedType type, int64_t axisOfK) {
  return type.getPanelBytes() >= 32 && type.getChunk() == kVectorBytes &&
         (type.getAxis() == axisOfK || type.getElement().isFloat(16));
}

LogicalResult WgmmaOp::verify() {
  LayoutAttr layout = layoutOf(getType());
  int64_t axis = getWarpAxis();
  int64_t warps = layout.getThreads().back().extent;
  Point shape = layout.getShape();
  if (warps % kWarpgroup != 0 || shape[1 - axis] > kWgmmaMostCols ||
      shape[axis] % (kMmaGranule[kRows] * warps) != 0 ||
      shape[1 - axis] % kMmaGranule[kCols] != 0 ||
      layout != wgmmaLayout(getContext(), shape, axis, warps) ||
      getType() != RankedTensorType::get(shape, Float32Type::get(getContext()),
                                         layout) ||
      (getAccumulator() && getAccumulator().getType() != getType()))
    return emitOpError() << "cannot accumulate in " << getType();

  SharedType rhs = getRhs().getType();
  Type element = rhs.getElement();
  Point lhsShape = {shape[kRows], rhs.getRows()};
  auto isFp8 = llvm::IsaPred<Float8E4M3FNType, Float8E5M2Type>;
  bool fits = (isFp8(element) || element.isFloat(16) || element.isF32()) &&
              rhs.getRows() % mmaK(element) == 0 &&
              rhs.getCols() == shape[kCols] && suitsWgmma(rhs, kRows);
  if (auto lhs = dyn_cast<SharedType>(getLhs().getType()))
    fits = fits && lhs.getShape() == lhsShape && suitsWgmma(lhs, kCols) &&
           (lhs.getElement() == element ||
            (isFp8(lhs.getElement()) && isFp8(element)));
  else
    fits = fits && element.isFloat(16) && axis == kRows &&
           getLhs().getType() ==
               RankedTensorType::get(
                   lhsShape, element,
                   wgmmaLayout(getContext(), lhsShape, kRows, warps));
  if (!fits)
    return emitOpError() << "cannot multiply " << getLhs().getType() << " by "
                         << rhs;
  return success();
}

LogicalResult WgmmaWaitOp::verify() {
  if (getAccumulators().getTypes() != getResultTypes() ||
      !llvm::all_of(getAccumulators(), [](Value tiles) {
        return getElementTypeOrSelf(tiles).isF32();
      }))
    return emitOpError() << "must give back its f32 tiles";
  return success();
}
