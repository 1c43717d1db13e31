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
  auto afterFree = [](Operation *op) {
    return isa_and_present<TmemFreeOp>(op) ? op->getNextNode() : op;
  };
  for (Operation *op = *this; !op->hasTrait<OpTrait::IsIsolatedFromAbove>();
       op = op->getParentOp())
    if (Operation *next = afterFree(op->getNextNode());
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

bool tile::suitsTensorCore(SharedType type, int64_t axisOfK) {
  Type element = type.getElement();
  return (bytesOf(element) == 1 || element.isFloat(16) || element.isF32()) &&
         !element.isInteger(1) && type.getPanelBytes() >= 32 &&
         type.getChunk() == kVectorBytes &&
         type.getShape()[axisOfK] % mmaK(element) == 0 &&
         (type.getAxis() == axisOfK || element.isFloat(16));
}

bool tile::canMultiply(Type lhs, Type rhs) {
  auto isFp8 = llvm::IsaPred<Float8E4M3FNType, Float8E5M2Type>;
  return lhs == rhs || (isFp8(lhs) && isFp8(rhs));
}

LogicalResult WgmmaOp::verify() {
  LayoutAttr layout = layoutOf(getType());
  int64_t axis = getWarpAxis();
  int64_t warps = layout.getThreads().back().extent;
  Point shape = layout.getShape();
  // The warps divide one operand, and all read the other.
  auto common = dyn_cast<SharedType>(getOperand(1 - axis).getType());
  if (!common)
    return emitOpError() << "cannot multiply " << getLhs().getType() << " by "
                         << getRhs().getType();
  Type element = common.getElement();
  if (warps % kWarpgroup != 0 || shape[1 - axis] > kWgmmaMostCols ||
      shape[axis] % (kMmaGranule[kRows] * warps) != 0 ||
      shape[1 - axis] % (element.isInteger() && shape[1 - axis] > 32
                             ? 16
                             : kMmaGranule[kCols]) !=
          0 ||
      layout != wgmmaLayout(getContext(), shape, axis, warps) ||
      getType() != RankedTensorType::get(shape, sumTypeOf(element), layout) ||
      (getAccumulator() && getAccumulator().getType() != getType()))
    return emitOpError() << "cannot accumulate in " << getType();

  Point ownShape = shape;
  ownShape[1 - axis] = common.getShape()[axis];
  bool fits = common.getShape()[1 - axis] == shape[1 - axis] &&
              suitsTensorCore(common, axis);
  Type own = getOperand(axis).getType();
  if (auto shared = dyn_cast<SharedType>(own))
    fits = fits && shared.getShape() == ownShape &&
           suitsTensorCore(shared, 1 - axis) &&
           canMultiply(shared.getElement(), element);
  else
    fits = fits && element.isFloat(16) &&
           own == RankedTensorType::get(
                      ownShape, element,
                      wgmmaLayout(getContext(), ownShape, axis, warps));
  if (!fits)
    return emitOpError() << "cannot multiply " << getLhs().getType() << " by "
                         << getRhs().getType();
  return success();
}

LogicalResult WgmmaWaitOp::verify() {
  if (getAccumulators().getTypes() != getResultTypes() ||
      !llvm::all_of(getAccumulators(), [](Value tiles) {
        Type element = getElementTypeOrSelf(tiles);
        return element.isF32() || element.isInteger(32);
      }))
    return emitOpError() << "must give back its f32 tiles";
  return success();
}
