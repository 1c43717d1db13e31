#include "Tiny.h"

using namespace mlir;
using namespace tiny;

using raddle::Expr;
using raddle::FlopOptions;
using raddle::SizeAnalysis;

#include "TinyDialect.cpp.inc"

#define GET_OP_CLASSES
#include "TinyOps.cpp.inc"

void TinyDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "TinyOps.cpp.inc"
      >();
}

LogicalResult LinearOp::verify() {
  int64_t features = getType().getDimSize(2);
  if (getWeight().getType().getShape() != ArrayRef{features, features})
    return emitOpError() << "needs a weight of " << features << " x "
                         << features;
  return success();
}

LogicalResult MixOp::verify() {
  int64_t tokens = getType().getDimSize(0) * getType().getDimSize(1);
  ArrayRef<int64_t> blocks = getBlocks().getType().getShape();
  if (blocks[1] != blocks[2] || blocks[0] * blocks[1] != tokens)
    return emitOpError() << "needs square blocks that cover " << tokens
                         << " tokens";
  return success();
}

// Raddle counts 2 FLOPs for each multiply-add of a product, and nothing else.

Expr LinearOp::countFlops(SizeAnalysis &sizes, const FlopOptions &) {
  return sizes.elementsOf(getInput()) * sizes.sizeOf(getWeight(), 0) * 2;
}

Expr AttendOp::countFlops(SizeAnalysis &sizes, const FlopOptions &options) {
  int64_t products = options.backward ? 7 : 2;
  return sizes.elementsOf(getInput()) * sizes.sizeOf(getInput(), 1) *
         (2 * products);
}

Expr MixOp::countFlops(SizeAnalysis &sizes, const FlopOptions &) {
  return sizes.elementsOf(getBlocks()) * sizes.sizeOf(getInput(), 2) * 2;
}

Expr EnergyOp::countFlops(SizeAnalysis &sizes, const FlopOptions &) {
  return sizes.context().constant(0);
}
