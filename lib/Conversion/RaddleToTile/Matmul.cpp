// Dense products: `matmul`, `bmm` and `fp8_rowwise_mm`, alone or as two
// siblings that share their left operand.

#include "Product.h"
#include "Schedules.h"

using namespace mlir;
using namespace raddle;

static Val applyScales(Frame &frame, Operation *root, Val sums) {
  auto product = dyn_cast<Fp8RowwiseMmOp>(root);
  if (!product)
    return sums;
  ArrayRef<Expr> index = frame.k.problem.space->find(product)->index;
  sums = sums * frame.evaluate(product.getLhsScale(), index.drop_back());
  sums = sums * frame.evaluate(product.getRhsScale(), index.back());
  if (!product.getBias())
    return sums;
  return sums + frame.k.convert(frame.evaluate(product.getBias(), index.back()),
                                sums.element());
}

static void emitMatmul(KernelBuilder &k) {
  ArrayRef<int64_t> tile = k.schedule.getTile();
  ArrayRef<int64_t> warps = k.schedule.getWarps();
  Multiplier multiplier = Multiplier::of(k.problem, {warps[0], warps[1]});
  Operands operands(k.problem);
  TileOrigin origin = assignTiles(k, {tile[0], tile[1]});

  Steps steps = {k.size(ceilDiv(operands.depth.extent, tile[2]))};
  steps.locate = [&](Val step, Val) {
    StepSource source = {step < steps.count};
    return std::pair(source, step * tile[2]);
  };
  Vals sums = multiplyTiles(k, multiplier, operands, origin, steps);
  emitEpilogue(k, multiplier, origin, sums, applyScales);
}

const FamilySchedule raddle::kMatmul = {chooseProductSchedule,
                                        checkProductSchedule, emitMatmul};
