// Dense GEMMs: `matmul`, `bmm` and `fp8_rowwise_mm`, alone or as two siblings
// that share their left operand.

#include "Gemm.h"

using namespace mlir;
using namespace raddle;

static Val applyScales(ElementwiseEmitter &emitter, Operation *root,
                       Val accumulators) {
  auto product = dyn_cast<Fp8RowwiseMmOp>(root);
  if (!product)
    return accumulators;
  ArrayRef<Expr> index = emitter.k.problem.space->find(product)->index;
  if (!BlockScales::of(root)) {
    accumulators = accumulators *
                   emitter.evaluate(product.getLhsScale(), index.drop_back());
    accumulators =
        accumulators * emitter.evaluate(product.getRhsScale(), index.back());
  }
  if (!product.getBias())
    return accumulators;
  return accumulators +
         emitter.k.convert(emitter.evaluate(product.getBias(), index.back()),
                           accumulators.element());
}

static Steps stepsAlongK(KernelBuilder &k, const StreamedOperands &operands,
                         const CrossBlockSplit &split) {
  int64_t tileK = k.schedule.getTile()[2];
  Val reach = k.size(ceilDiv(operands.dimK.extent, tileK) + split.parts - 1);
  Steps steps = {(reach - split.part) / split.count};
  steps.locate = [count = steps.count, &split, tileK](Val step, Val) {
    StepSource source = {step < count};
    return std::pair(source, (step * split.count + split.part) * tileK);
  };
  return steps;
}

const GemmKind raddle::kDense = {stepsAlongK, applyScales,
                                 /*isSparse=*/false};
