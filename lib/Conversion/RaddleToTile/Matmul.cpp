// Dense products: `matmul`, `bmm` and `fp8_rowwise_mm`, alone or as two
// siblings that share their left operand.

#include "Epilogue.h"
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
  Point shape = {tile[0], tile[1]};
  Split split(k, countTiles(*k.problem.space, shape),
              countDepthParts(k.problem, tile, operands.depth.extent));
  TileOrigin origin = locateTile(k, shape, split.tile);

  Val reach = k.size(ceilDiv(operands.depth.extent, tile[2]) + split.parts - 1);
  Steps steps = {(reach - split.part) / split.count};
  steps.locate = [&](Val step, Val) {
    StepSource source = {step < steps.count};
    return std::pair(source, (step * split.count + split.part) * tile[2]);
  };
  Vals sums = multiplyTiles(k, multiplier, operands, origin, steps);
  if (split.parts == 1)
    return emitEpilogue(k, multiplier, origin, sums, applyScales);
  emitSplitEpilogue(k, split, origin, sums,
                    {Vals(sums.size(), k.f32(0)), addEach}, applyScales);
}

const FamilySchedule raddle::kMatmul = {chooseProductSchedule,
                                        checkProductSchedule, emitMatmul};
