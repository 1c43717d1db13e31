#include "../PassDetail.h"
#include "Steps.h"

using namespace mlir;
using namespace raddle;

bool raddle::isOuterProduct(Operation *op) {
  if (!isa<MatmulOp, BmmOp>(op) || isWideProduct(op) || isPinned(op) ||
      getElementTypeOrSelf(op->getResult(0)).isInteger())
    return false;
  ArrayRef<int64_t> lhs = tensorType(op->getOperand(0)).getShape();
  ArrayRef<int64_t> rhs = tensorType(op->getOperand(1)).getShape();
  // A batch of 1 beside a dynamic one must be checked, and not broadcast.
  return lhs.back() == 1 && rhs.end()[-2] == 1 &&
         (isa<MatmulOp>(op) || lhs.drop_back(2) == rhs.drop_back(2));
}

void raddle::expandOuterProducts(FunctionOpInterface function) {
  for (Operation &op : function.front()) {
    if (!isOuterProduct(&op) || op.use_empty())
      continue;
    Inheritance inheritance(&op);
    ImplicitLocOpBuilder b(op.getLoc(), &op);
    Value lhs = op.getOperand(0), rhs = op.getOperand(1);
    MixedSizes sizes = buildSizes(b, lhs);
    sizes.back() = buildSizes(b, rhs).back();
    if (sizes.size() == 1)
      rhs = buildReshape(b, rhs, sizes);
    lhs = buildBroadcast(b, buildFloatCast(b, lhs, b.getF32Type()), sizes);
    rhs = buildBroadcast(b, buildFloatCast(b, rhs, b.getF32Type()), sizes);
    Value result = op.getResult(0);
    result.replaceAllUsesWith(
        buildResultCast(b, arith::MulFOp::create(b, lhs, rhs), result));
  }
}
