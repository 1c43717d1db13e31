#include "OpClocks.h"

#include "raddle/Dialect/Tile/Layouts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::report;
using namespace raddle::tile;

/// An SM issues one instruction for each of this many warps in a clock.
static constexpr double kSchedulers = 4;

static RankedTensorType typeOf(Value tile) {
  return cast<RankedTensorType>(tile.getType());
}

/// How many registers of `value` all warps hold together; 0 for a scalar, whose
/// arithmetic ptxas may hoist or merge.
static double registersOf(Value value) {
  if (!isTile(value.getType()))
    return 0;
  Distribution distribution(value.getType());
  double threads = 1;
  for (const Digit &digit : distribution.threads())
    threads *= digit.extent;
  return distribution.registers().size() * threads / kWarpSize;
}

static double bytesOfTile(Value tile) {
  return typeOf(tile).getNumElements() * bytesOf(typeOf(tile).getElementType());
}

/// The instructions for one register of an elementwise op. Index arithmetic,
/// masks, signs and moves often cost none.
static double instructionsOf(Operation *op) {
  using namespace arith;
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (isa<TruncFOp>(op) ||
      (element.isFloat(16) && isa<AddFOp, SubFOp, MulFOp>(op)))
    return 0.5;
  if (isa<DivFOp, ReciprocalOp>(op) ||
      (isa<math::MathDialect>(op->getDialect()) &&
       !isa<math::FmaOp, math::AbsFOp>(op)))
    return 2;
  return element.isFloat() && !isa<NegFOp, math::AbsFOp, BitcastOp>(op) &&
         !op->getOperand(0).getDefiningOp<BroadcastOp>();
}

Clocks report::clocksOf(Operation *op, const Chip &chip) {
  double tensor = 0, sharedBytes = 0, instructions = 0;
  auto multiply = [&](int64_t depthBytes, int64_t halfFlopsPerClock) {
    tensor = 1.0 * typeOf(op->getResult(0)).getNumElements() * depthBytes /
             halfFlopsPerClock;
  };
  TypeSwitch<Operation *>(op)
      .Case([&](WgmmaOp wgmma) {
        int64_t axis = wgmma.getWarpAxis();
        auto common = cast<SharedType>(wgmma.getOperand(1 - axis).getType());
        int64_t depthBytes =
            common.getShape()[axis] * bytesOf(common.getElement());
        multiply(depthBytes, chip.asyncFlopsPerClock);
        // Every 64 rows read the whole other operand.
        ArrayRef<int64_t> shape = wgmma.getType().getShape();
        int64_t rows = shape[wgmma.getWarpAxis()];
        sharedBytes = 1.0 * rows / kWgmmaRows * shape[1 - wgmma.getWarpAxis()] *
                      depthBytes;
        if (isa<SharedType>(wgmma.getOperand(axis).getType()))
          sharedBytes += rows * depthBytes;
      })
      .Case([&](TmemMmaOp mma) {
        double depthBytes = mma.getDepthBytes();
        tensor = kLanes * mma.getWidth() * depthBytes / chip.asyncFlopsPerClock;
        for (Type type : {mma.getLhs().getType(), mma.getRhs().getType()})
          if (auto shared = dyn_cast<SharedType>(type))
            sharedBytes += shared.getBytes();
      })
      .Case([&](TmemCopyOp) { sharedBytes = 4 * kLanes; })
      .Case<MmaOp, ScaledMmaOp>([&](auto mma) {
        RankedTensorType lhs = mma.getLhs().getType();
        multiply(lhs.getDimSize(kCols) * bytesOf(lhs.getElementType()),
                 chip.tensorFlopsPerClock);
        instructions = registersOf(mma) / 4;
      })
      .Case([&](FmaOp fma) {
        instructions =
            registersOf(fma) * fma.getLhs().getType().getDimSize(kCols);
      })
      .Case([&](DequantizeOp weights) {
        // A pair takes at least a mask and a subtraction, or a conversion.
        instructions = registersOf(weights) / 2 * (weights.getScales() ? 2 : 1);
      })
      .Case([&](ReadOp read) { sharedBytes = bytesOfTile(read); })
      .Case([&](WriteOp write) { sharedBytes = bytesOfTile(write.getValue()); })
      .Case<LoadOp, StoreOp, FetchAddOp, CopyAsyncOp>([&](auto access) {
        instructions = registersOf(access.getOffsets()) / access.getWidth();
      })
      .Case<ReduceOp, ScanOp>([&](auto) {
        for (Value input : op->getOperands())
          instructions += registersOf(input);
      })
      .Default([&](auto) {
        if ((op->hasTrait<OpTrait::Elementwise>() &&
             op->getNumOperands() > 0) ||
            isa<ReciprocalOp>(op))
          instructions = registersOf(op->getResult(0)) * instructionsOf(op);
      });
  return {tensor, sharedBytes / kSharedBytesPerClock,
          instructions / kSchedulers};
}
