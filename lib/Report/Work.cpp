#include "Work.h"

#include "raddle/Analysis/IndexMaps.h"
#include "raddle/Artifact/Error.h"
#include "raddle/Dialect/Tile/TileOps.h"
#include "raddle/Kernels/Registry.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::report;

/// Tensor cores move a fixed number of bytes.
static double tensorPeak(const Peaks &peaks, int64_t elementBytes) {
  return peaks.tensorFlops * 2 / double(elementBytes);
}

std::vector<Roof> report::roofsOf(const Chip &chip) {
  const Peaks &peaks = peaksOf(chip);
  std::vector<Roof> roofs = {{"f32", peaks.fmaFlops},
                             {"tf32", tensorPeak(peaks, 4)},
                             {"f16", tensorPeak(peaks, 2)}};
  if (chip.hasFp8)
    roofs.push_back({"fp8", tensorPeak(peaks, 1)});
  return roofs;
}

static int64_t widthOf(Value tensor) {
  return tile::bytesOf(tensorType(tensor).getElementType());
}

WorkCounter::WorkCounter(func::FuncOp function, ArrayRef<Argument> arguments,
                         const Chip &chip)
    : sizes(function), arguments(arguments), peaks(peaksOf(chip)) {}

int64_t WorkCounter::evaluate(Expr expr) {
  ExprContext &context = sizes.context();
  Expr value = expr.substitute([&](const Atom &symbol) -> Expr {
    auto [origin, dim, isStride] = sizes.originOf(symbol);
    auto argument = dyn_cast<BlockArgument>(origin);
    if (!argument)
      return {};
    ArrayRef<int64_t> shape = arguments[argument.getArgNumber()].shape;
    if (!isStride)
      return context.constant(shape[dim]);
    // The stride of a dense tensor, as the plan sees it.
    int64_t stride = shape[dim] > 1;
    for (int64_t size : shape.drop_front(dim + 1))
      stride = context.multiply(stride, size);
    return context.constant(stride);
  });
  std::optional<int64_t> number = value.asConstant();
  if (!number)
    throw Error(expr.str(), " does not follow from the arguments' sizes");
  if (context.overflowed())
    throw Error("at these sizes a figure of the report does not fit 64 bits");
  return *number;
}

int64_t WorkCounter::elementsOf(Value tensor) {
  return evaluate(sizes.elementsOf(tensor));
}

void WorkCounter::addBytes(int64_t &sum, Value tensor, int64_t elements) {
  sum = evaluate(sizes.context().constant(elements) * widthOf(tensor) + sum);
}

void WorkCounter::add(Work &sum, const Work &more) {
  ExprContext &context = sizes.context();
  // `Work::bytes` must fit as well.
  evaluate(context.constant(sum.bytes()) + more.bytes());
  for (auto count : {&Work::flops, &Work::maskedFlops, &Work::bytesRead,
                     &Work::bytesWritten})
    sum.*count = evaluate(context.constant(sum.*count) + more.*count);
  sum.computeSeconds += more.computeSeconds;
  sum.memorySeconds += more.memorySeconds;
}

/// How many elements of `operand` it takes to compute `ofResult` of the result.
int64_t WorkCounter::demand(OpOperand &operand, int64_t ofResult) {
  Operation *op = operand.getOwner();
  if (auto scatter = dyn_cast<ScatterOp>(op);
      scatter && &operand == &scatter.getDestMutable())
    return scatter.getAccumulate() || scatter.getMaximum()
               ? std::min(ofResult, elementsOf(scatter.getUpdates()))
               : 0;
  if (auto addmm = dyn_cast<AddmmBsrOp>(op);
      addmm && &operand == &addmm.getInputMutable() && addmm.getBeta().isZero())
    return 0;
  if (isa<tensor::DimOp>(op))
    return 0;
  // A row reads the matrix of only one group.
  if (auto product = dyn_cast<GroupedMmOp>(op);
      product && &operand == &product.getRhsMutable()) {
    Exprs rhs = sizes.sizesOf(product.getRhs());
    return evaluate(min(rhs[0], sizes.sizeOf(product, 0)) * rhs[1] * rhs[2]);
  }
  int64_t all = elementsOf(operand.get());
  return mapsElements(op) ? std::min(all, ofResult) : all;
}

/// The sum of `clamp(first + i, 0, limit)` over `0 <= i < count`.
static Expr sumOfRamp(Expr first, Expr count, Expr limit) {
  ExprContext &context = first.context();
  // The sum over all positions up to `last`.
  auto upTo = [&](Expr last) {
    last = max(last, context.constant(0));
    Expr rising = min(last, limit);
    return floorDiv(rising * (rising + 1), context.constant(2)) +
           (last - rising) * limit;
  };
  return upTo(first + count - 1) - upTo(first - 1);
}

/// The FLOPs for pairs of a query and a key that causality rules out.
int64_t WorkCounter::countMasked(SdpaOp sdpa) {
  if (!sdpa.getCausal() || sdpa.getEnds())
    return 0;
  ExprContext &context = sizes.context();
  auto fixed = [&](Expr size) { return context.constant(evaluate(size)); };
  Exprs query = sizes.sizesOf(sdpa.getQuery());
  Expr queries = fixed(query.end()[-2]);
  Expr keys = fixed(sizes.sizesOf(sdpa.getKey()).end()[-2]);
  // The first query sees the keys below this.
  Expr end = context.constant(sdpa.getOffsetValue() + 1);
  if (sdpa.getFromEnd())
    end = end + keys - queries;
  Expr seen = sumOfRamp(end, queries, keys);
  if (IntegerAttr window = sdpa.getWindowAttr())
    seen = seen - sumOfRamp(end - window.getInt(), queries, keys);
  return evaluate(
      (queries * keys - seen) * context.product(ArrayRef(query).drop_back(2)) *
      (query.back() + sizes.sizesOf(sdpa).back() * !sdpa.getLogSumExp()) * 2);
}

double WorkCounter::peakFor(Operation *product) {
  if (!whyNoTensorCores(product, sizes).empty())
    return peaks.fmaFlops;
  auto scaled = dyn_cast<MxMmOp>(product);
  return tensorPeak(peaks, widthOf(factorsOf(product).front())) *
         (scaled ? double(scaled.codesPerByte()) : 1);
}

Work WorkCounter::countOp(Operation *op) {
  Value result = op->getResult(0);
  auto inMemory = [&](Value tensor, int64_t elements) {
    return std::min(elements, behind.lookup_or(tensor, elements));
  };
  if (isView(op)) {
    int64_t elements =
        inMemory(op->getOperand(0), elementsOf(op->getOperand(0)));
    behind[result] = std::min(elements, elementsOf(result));
    return {};
  }
  if (llvm::none_of(op->getOperands(), isTensor)) {
    if (ElementsAttr weight; !matchPattern(result, m_Constant(&weight)) ||
                             isa<SplatElementsAttr>(weight))
      behind[result] = 0;
    return {};
  }

  Work work;
  llvm::SmallMapVector<Value, int64_t, 4> read;
  for (OpOperand &operand : op->getOpOperands())
    if (Value tensor = operand.get(); isTensor(tensor))
      read[tensor] = std::max(
          read[tensor], inMemory(tensor, demand(operand, elementsOf(result))));
  for (auto [tensor, elements] : read)
    addBytes(work.bytesRead, tensor, elements);
  auto scatter = dyn_cast<ScatterOp>(op);
  for (Value each : op->getResults())
    addBytes(work.bytesWritten, each,
             elementsOf(scatter ? scatter.getUpdates() : each));
  evaluate(sizes.context().constant(work.bytesRead) + work.bytesWritten);
  work.memorySeconds = double(work.bytes()) / peaks.memoryBytes;

  if (auto product = dyn_cast<ProductOpInterface>(op)) {
    work.flops = evaluate(product.countMultiplyAdds(sizes) * 2);
    if (auto sdpa = dyn_cast<SdpaOp>(op))
      work.maskedFlops = countMasked(sdpa);
    work.computeSeconds = double(work.neededFlops()) / peakFor(op);
  }
  return work;
}

Work WorkCounter::countTraffic(KernelOp kernel) {
  Work work;
  llvm::MapVector<Value, int64_t> needed;
  // Two readers are taken to want different elements, as far as there are any.
  auto need = [&](Value tensor, int64_t elements) {
    int64_t &known = needed[tensor];
    known += std::min(elements, elementsOf(tensor) - known);
  };
  for (Value result : kernel.getBody()->back().getOperands()) {
    auto scatter = result.getDefiningOp<ScatterOp>();
    addBytes(work.bytesWritten, result,
             elementsOf(scatter && kernel->isAncestor(scatter)
                            ? scatter.getUpdates()
                            : result));
    need(result, elementsOf(result));
  }
  for (Operation &op : llvm::reverse(kernel.getBody()->without_terminator()))
    for (OpOperand &operand : op.getOpOperands())
      if (isTensor(operand.get()))
        need(operand.get(), demand(operand, needed.lookup(op.getResult(0))));
  for (auto [tensor, elements] : needed)
    if (tensor.getParentBlock() != kernel.getBody())
      addBytes(work.bytesRead, tensor, elements);
  evaluate(sizes.context().constant(work.bytesRead) + work.bytesWritten);
  work.memorySeconds = double(work.bytes()) / peaks.memoryBytes;
  return work;
}
