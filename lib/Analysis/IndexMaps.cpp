#include "raddle/Analysis/IndexMaps.h"

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <set>

using namespace mlir;
using namespace raddle;

Expr raddle::linearize(ExprContext &context, ArrayRef<Expr> index,
                       ArrayRef<Expr> sizes) {
  Expr position = context.constant(0);
  for (auto [coordinate, size] : llvm::zip_equal(index, sizes))
    position = position * size + coordinate;
  return position;
}

Exprs raddle::delinearize(Expr position, ArrayRef<Expr> sizes) {
  Exprs index(sizes.size(), position.context().constant(0));
  const auto *outermost =
      llvm::find_if(sizes, [](Expr size) { return size != 1; });
  for (const auto *size = sizes.end(); size-- > outermost;) {
    index[size - sizes.begin()] =
        size == outermost ? position : mod(position, *size);
    position = floorDiv(position, *size);
  }
  return index;
}

bool raddle::isView(Operation *op) {
  return isa_and_present<ReshapeOp, TransposeOp, BroadcastOp, SliceOp,
                         tensor::CastOp>(op);
}

Value raddle::stripViews(Value tensor) {
  while (isView(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

Exprs raddle::broadcastIndex(Value tensor, ArrayRef<Expr> index) {
  ArrayRef<int64_t> shape = tensorType(tensor).getShape();
  Exprs result(index.take_back(shape.size()));
  for (auto [coordinate, size] : llvm::zip_equal(result, shape))
    if (size == 1)
      coordinate = coordinate.context().constant(0);
  return result;
}

static Exprs reshapeIndex(SizeAnalysis &sizes, Value from, Value to,
                          ArrayRef<Expr> index) {
  return delinearize(linearize(sizes.context(), index, sizes.sizesOf(from)),
                     sizes.sizesOf(to));
}

Exprs raddle::operandIndex(SizeAnalysis &sizes, Operation *op, Value operand,
                           ArrayRef<Expr> index) {
  if (isa<ReshapeOp>(op))
    return reshapeIndex(sizes, op->getResult(0), operand, index);
  if (isa<BroadcastOp, AdditiveMaskOp>(op))
    return broadcastIndex(operand, index);
  Exprs result(index);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    for (auto [coordinate, dim] : llvm::zip(index, transpose.getPermutation()))
      result[dim] = coordinate;
  if (auto slice = dyn_cast<SliceOp>(op))
    for (auto [dim, offset] : llvm::enumerate(slice.getMixedOffsets()))
      result[dim] = index[dim] * slice.getStep(static_cast<int64_t>(dim)) +
                    sizes.valueOf(offset);
  return result;
}

std::optional<Exprs> raddle::resultIndex(SizeAnalysis &sizes, Operation *view,
                                         ArrayRef<Expr> index) {
  if (auto transpose = dyn_cast<TransposeOp>(view))
    return Exprs(applyPermutation(index, transpose.getPermutation()));
  if (isa<tensor::CastOp>(view))
    return Exprs(index);
  Value input = view->getOperand(0);
  Value result = view->getResult(0);
  if (isa<ReshapeOp>(view) ||
      (isa<BroadcastOp>(view) &&
       sizes.elementsOf(input) == sizes.elementsOf(result)))
    return reshapeIndex(sizes, input, result, index);
  return std::nullopt;
}

ElementKey raddle::keyOf(Value tensor, ArrayRef<Expr> index) {
  return {tensor.getAsOpaquePointer(),
          llvm::map_to_vector(index, [](Expr e) { return e.id(); })};
}

SmallVector<Access> raddle::findLoads(SizeAnalysis &sizes, Operation *kernel,
                                      Value tensor, ArrayRef<Expr> index) {
  SmallVector<Access> loads;
  std::set<ElementKey> seen;
  SmallVector<std::pair<Value, Exprs>> pending = {{tensor, Exprs(index)}};
  while (!pending.empty()) {
    auto [value, at] = pending.pop_back_val();
    if (!seen.insert(keyOf(value, at)).second)
      continue;
    Operation *op = value.getDefiningOp();
    if (!op || op->getParentOp() != kernel)
      loads.push_back(
          {value, linearize(sizes.context(), at, sizes.sizesOf(value))});
    else if (isView(op) || isPointwise(op) || isa<PadOp, AdditiveMaskOp>(op))
      for (Value operand : llvm::reverse(op->getOperands()))
        if (isa<RankedTensorType>(operand.getType()))
          pending.emplace_back(operand, operandIndex(sizes, op, operand, at));
  }
  return loads;
}
