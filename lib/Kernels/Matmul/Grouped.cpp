// Grouped GEMMs: the dense main loop, on the matrix of the tile's group.

#include "Gemm.h"

using namespace mlir;
using namespace raddle;

static Val applyScales(ElementwiseEmitter &emitter, Operation *root,
                       Val accumulators) {
  auto product = cast<GroupedMmOp>(root);
  if (!product.getLhsScale() || BlockScales::of(root))
    return accumulators;
  KernelBuilder &k = emitter.k;
  const KernelSpace &space = *k.problem.space;
  ElementwiseEmitter scales = emitter;
  scales.restrictTo(k.rowGroup.isReal);
  Val scaled =
      accumulators * scales.evaluate(product.getLhsScale(), space.row.variable);
  scaled =
      scaled * scales.evaluate(product.getRhsScale(),
                               {space.group->variable, space.col.variable});
  return k.select(k.rowGroup.isReal, scaled, accumulators);
}

static Steps stepsOfGroup(KernelBuilder &k, const StreamedOperands &operands,
                          const CrossBlockSplit &split) {
  Steps steps = kDense.stepsOf(k, operands, split);
  steps.count = k.select(k.rowGroup.isReal, steps.count, k.index(0));
  steps.locate = [count = steps.count, along = steps.locate](Val step, Val) {
    StepSource source = {step < count};
    return std::pair(source, along(step, step).second);
  };
  return steps;
}

const GemmKind raddle::kGrouped = {stepsOfGroup, applyScales,
                                   /*isSparse=*/false};
