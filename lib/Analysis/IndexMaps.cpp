#include "raddle/Analysis/IndexMaps.h"

#include "raddle/Analysis/Indexing.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Builders.h"

#include <set>

using namespace mlir;
using namespace raddle;

bool raddle::isView(Operation *op) {
  return isa_and_present<ReshapeOp, TransposeOp, BroadcastOp, SliceOp, WindowOp,
                         tensor::CastOp>(op);
}

bool raddle::mapsElements(Operation *op) {
  return isView(op) || isPointwise(op) ||
         isa<PadOp, ConcatOp, GatherOp, AdditiveMaskOp>(op);
}

Value raddle::stripViews(Value tensor) {
  while (isView(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

Exprs raddle::anyIndexOf(SizeAnalysis &sizes, Value tensor) {
  return Exprs(llvm::map_range(sizes.sizesOf(tensor), [&](Expr size) {
    return sizes.context().variable("index", size);
  }));
}

void raddle::skipViews(SizeAnalysis &sizes, Value &tensor, Exprs &index) {
  while (isView(tensor.getDefiningOp())) {
    Operation *view = tensor.getDefiningOp();
    tensor = view->getOperand(0);
    index = operandIndex(sizes, view, tensor, index);
  }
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
  if (auto pad = dyn_cast<PadOp>(op))
    for (auto [dim, coordinate] : llvm::enumerate(result))
      coordinate = coordinate - pad.getStart(dim);
  if (auto window = dyn_cast<WindowOp>(op)) {
    size_t axes = window.getShape().size();
    result.pop_back_n(axes);
    for (auto [axis, start, tap] : llvm::enumerate(
             MutableArrayRef(result).take_back(axes), index.take_back(axes)))
      start = start * window.getStep(axis) + tap * window.getDilation(axis);
  }
  return result;
}

Exprs raddle::operandIndex(SizeAnalysis &sizes, OpOperand &operand,
                           ArrayRef<Expr> index) {
  Operation *op = operand.getOwner();
  if (std::optional<Indexing> indexing = Indexing::of(op))
    return &operand == indexing->table ? indexing->locate(sizes, index)
                                       : broadcastIndex(operand.get(), index);
  auto concat = dyn_cast<ConcatOp>(op);
  if (!concat)
    return operandIndex(sizes, op, operand.get(), index);
  Exprs result(index);
  int64_t dim = concat.getDimAttr().getInt();
  SmallVector<Term> start;
  for (Value earlier :
       concat.getInputs().take_front(operand.getOperandNumber()))
    llvm::append_range(start, sizes.sizeOf(earlier, dim).terms());
  result[dim] = result[dim] - sizes.context().sum(start);
  return result;
}

SmallVector<Bound> raddle::boundsWithin(SizeAnalysis &sizes, OpOperand &input,
                                        ArrayRef<Expr> at) {
  SmallVector<Bound> bounds;
  for (auto [coordinate, from, to] :
       llvm::zip_equal(at, sizes.sizesOf(input.get()),
                       sizes.sizesOf(input.getOwner()->getResult(0))))
    if (from != to && !isWithin(coordinate, from))
      bounds.push_back({coordinate, from});
  return bounds;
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

ScatterOp raddle::scatterInto(Value tensor) {
  auto kernel = tensor.getDefiningOp<KernelOp>();
  if (!kernel)
    return {};
  unsigned number = cast<OpResult>(tensor).getResultNumber();
  return kernel.getBody()->back().getOperand(number).getDefiningOp<ScatterOp>();
}

Value raddle::storageOf(Value tensor) {
  while (ScatterOp scatter = scatterInto(tensor))
    tensor = scatter.getDest();
  return tensor;
}

Value raddle::storageOf(SizeAnalysis &sizes, Value tensor) {
  SmallVector<Value> chain;
  while (ScatterOp scatter = scatterInto(tensor)) {
    chain.push_back(tensor);
    tensor = sizes.storages.lookup_or(tensor, scatter.getDest());
  }
  for (Value link : chain)
    sizes.storages[link] = tensor;
  return tensor;
}

OpOperand *raddle::returnOf(SizeAnalysis &sizes, Value storage) {
  Block &body = storage.getParentRegion()->front();
  if (sizes.returns.empty())
    for (OpOperand &result : body.getTerminator()->getOpOperands())
      sizes.returns.try_emplace(storageOf(sizes, result.get()), &result);
  return sizes.returns.lookup(storage);
}

Access raddle::accessOf(SizeAnalysis &sizes, Value tensor,
                        ArrayRef<Expr> index) {
  Value storage = storageOf(sizes, tensor);
  Exprs strides = sizes.stridesOf(storage);
  if (strides.empty())
    return {storage, linearize(sizes.context(), index, sizes.sizesOf(tensor))};
  Expr offset = sizes.context().constant(0);
  for (auto [coordinate, stride] : llvm::zip_equal(index, strides))
    offset = offset + coordinate * stride;
  return {storage, offset};
}

bool raddle::isZeroPad(Operation *op) {
  auto pad = dyn_cast_if_present<PadOp>(op);
  return pad &&
         pad.getFill() == Builder(op).getZeroAttr(pad.getFill().getType());
}

static bool computes(Operation *kernel, Value tensor) {
  return tensor.getDefiningOp() &&
         tensor.getDefiningOp()->getParentOp() == kernel;
}

std::optional<Copy> raddle::findCopy(SizeAnalysis &sizes, Operation *kernel,
                                     Value tensor, ArrayRef<Expr> index) {
  Exprs at(index);
  SmallVector<Bound> bounds;
  decltype(Copy::gathers) gathers;
  while (computes(kernel, tensor)) {
    Operation *op = tensor.getDefiningOp();
    // Under a pad or another gather, an index might not exist.
    auto gather = dyn_cast<GatherOp>(op);
    if (gather && bounds.empty() && gathers.empty())
      gathers.emplace_back(gather, at);
    else if (!isView(op) && !isZeroPad(op))
      return std::nullopt;
    tensor = op->getOperand(0);
    at = operandIndex(sizes, op->getOpOperand(0), at);
    if (isa<PadOp>(op))
      bounds.append(boundsWithin(sizes, op->getOpOperand(0), at));
  }
  return Copy{accessOf(sizes, tensor, at), bounds, gathers};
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
    if (!computes(kernel, value))
      loads.push_back(accessOf(sizes, value, at));
    else if (mapsElements(op))
      for (OpOperand &operand : llvm::reverse(op->getOpOperands()))
        if (isa<RankedTensorType>(operand.get().getType()))
          pending.emplace_back(operand.get(), operandIndex(sizes, operand, at));
  }
  return loads;
}
