#include "../PassDetail.h"
#include "FusionGroups.h"
#include "Steps.h"

#include "raddle/Analysis/ExprBuilder.h"
#include "raddle/Analysis/IndexMaps.h"
#include "raddle/Dialect/Raddle/IR/GraphTypes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace raddle;

static bool makesTensor(Operation *op) {
  return llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
}

static LogicalResult checkOp(Operation *op) {
  bool isScalarMath = isa_and_present<arith::ArithDialect, math::MathDialect>(
                          op->getDialect()) &&
                      op->getNumResults() == 1 && !makesTensor(op);
  if (!isScalarMath && !isSizeArithmetic(op) && !familyOfRoot(op) &&
      !mapsElements(op) &&
      !isa<ScatterOp, IotaOp, AssumeOp, arith::ConstantOp, tensor::SplatOp,
           tensor::DimOp>(op))
    return op->emitOpError() << "cannot be compiled into a kernel";
  for (Type type : op->getResultTypes())
    if (isa<ShapedType>(type) && !isGraphTensor(type) && !isInnerDouble(type))
      return op->emitOpError()
             << "gives " << type << ", but kernels take ranked "
             << "tensors of f64, f32, f16, bf16, f8E4M3FN, f8E5M2, "
                "i1, i8, i16, i32 or i64";
  return success();
}

LogicalResult raddle::checkGraphSignature(FunctionOpInterface function) {
  LogicalResult verdict = success();
  for (auto [kind, types] : {std::pair("argument", function.getArgumentTypes()),
                             std::pair("result", function.getResultTypes())}) {
    for (auto [number, type] : llvm::enumerate(types))
      if (!isGraphTensor(type))
        verdict =
            function.emitOpError()
            << kind << " " << number << " is " << type
            << ", but must be a ranked tensor of f32, f16, bf16, f8E4M3FN, "
               "f8E5M2, i1, i8, i16, i32 or i64";
    // Several results tend to have the same error.
    if (failed(verdict))
      break;
  }
  return verdict;
}

static LogicalResult checkSupported(FunctionOpInterface function) {
  if (failed(checkGraphSignature(function)))
    return failure();
  // What fills another dialect's destination is not the op to blame.
  for (bool blamesFillers : {false, true})
    for (Operation &op : function.front().without_terminator())
      if (isa<tensor::EmptyOp, linalg::FillOp>(op) == blamesFillers &&
          failed(checkOp(&op)))
        return failure();
  return success();
}

/// Writes each `tensor.dim` of a computed tensor in terms of the arguments'
/// sizes, so that it does not keep the tensor in memory.
static LogicalResult resolveDims(FunctionOpInterface function) {
  Block &body = function.front();
  SizeAnalysis sizes(function);
  // A size that nothing explains gets its symbol only when it is asked for.
  auto dims = llvm::to_vector(body.getOps<tensor::DimOp>());
  for (tensor::DimOp dim : dims)
    sizes.valueOf(dim.getResult());
  if (sizes.context().overflowed())
    return function.emitOpError() << "has sizes that do not fit in 64 bits, or "
                                     "whose formulas are too long";
  for (const Atom *symbol : sizes.symbols())
    if (Value origin = sizes.originOf(*symbol).value; origin.getDefiningOp())
      return origin.getDefiningOp()->emitOpError()
             << "gives a size that is not known before the call; sizes come "
                "from constants, tensor.dim of a constant dimension that "
                "exists, +, -, *, division, min and max";
  auto b = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &body);
  ExprBuilder exprs(b, [&](const Atom &symbol) -> Value {
    auto [tensor, dim, isStride] = sizes.originOf(symbol);
    return tensor::DimOp::create(b, tensor, dim);
  });
  for (tensor::DimOp dim : dims)
    if (dim.getSource().getDefiningOp())
      dim.replaceAllUsesWith(exprs.build(sizes.valueOf(dim.getResult())));
  return success();
}

void raddle::eraseDeadOps(FunctionOpInterface function) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
}

void raddle::splitWideConcats(FunctionOpInterface function) {
  for (ConcatOp concat : function.front().getOps<ConcatOp>()) {
    ImplicitLocOpBuilder b(concat.getLoc(), concat);
    while (concat.getNumOperands() > kMaxConcatInputs) {
      SmallVector<Value> parts;
      for (ValueRange rest = concat.getInputs(); !rest.empty();) {
        ValueRange inputs = rest.take_front(kMaxConcatInputs);
        rest = rest.drop_front(inputs.size());
        SmallVector<int64_t> shape(concat.getType().getShape());
        SaturatedInteger length = SaturatedInteger::wrap(0);
        for (Value input : inputs)
          length = length + SaturatedInteger::wrap(
                                tensorType(input).getDimSize(concat.getDim()));
        shape[concat.getDim()] = length.asInteger();
        parts.push_back(ConcatOp::create(b, concat.getType().clone(shape),
                                         inputs, concat.getDim()));
        handOnAttributes(concat, parts.back().getDefiningOp());
      }
      concat->setOperands(parts);
    }
  }
}

/// Gives each result an op of its own, since each has a buffer of its own.
static void separateResults(FunctionOpInterface function) {
  Operation *terminator = function.front().getTerminator();
  ImplicitLocOpBuilder b(terminator->getLoc(), terminator);
  DenseSet<Value> seen;
  for (OpOperand &result : terminator->getOpOperands()) {
    Value value = result.get();
    if (!isTensor(value) ||
        value == inPlaceArgument(function, result.getOperandNumber()))
      continue;
    if (!seen.insert(value).second || !value.getDefiningOp() ||
        isWeight(value.getDefiningOp()))
      result.set(tensor::CastOp::create(b, value.getType(), value));
  }
}

/// Builds one kernel. `stored` maps values to the kernel results that hold
/// them.
static void buildKernel(OpBuilder &b, const FusionGroups::Group &group,
                        ArrayRef<Operation *> ops,
                        DenseMap<Value, Value> &stored) {
  ArrayRef<Value> results = group.stored.getArrayRef();
  ArrayRef<Operation *> deciding = group.space ? group.space->roots() : ops;
  ScheduleAttr schedule;
  for (Operation *op : deciding)
    if (auto pin =
            op->getAttrOfType<ScheduleAttr>(RaddleDialect::kScheduleAttr))
      schedule = pin;
  for (Operation *op : ops)
    if (Attribute pin = op->getAttr(RaddleDialect::kScheduleAttr);
        pin && pin != schedule)
      emitWarning(op->getLoc())
          << "the schedule is ignored, because another op decides this "
             "op's kernel";
  Location loc = (group.space ? deciding.front() : ops.back())->getLoc();
  auto kernel = KernelOp::create(
      b, loc, ValueRange(results).getTypes(),
      group.space ? group.space->family : Family::Pointwise, schedule);

  OpBuilder inside = OpBuilder::atBlockEnd(&kernel.getRegion().emplaceBlock());
  IRMapping mapping;
  for (Operation *op : ops) {
    for (Value operand : op->getOperands())
      if (!mapping.contains(operand) && stored.contains(operand))
        mapping.map(operand, stored.at(operand));
    inside.clone(*op, mapping)->removeAttr(RaddleDialect::kScheduleAttr);
  }
  YieldOp::create(inside, loc, llvm::map_to_vector(results, [&](Value value) {
                    return mapping.lookup(value);
                  }));
  for (auto [value, result] : llvm::zip_equal(results, kernel.getResults()))
    stored[value] = result;
}

LogicalResult raddle::formKernels(FunctionOpInterface function,
                                  const Chip &chip) {
  Block &body = function.front();
  separateResults(function);
  if (failed(checkSupported(function)) || failed(resolveDims(function)))
    return failure();
  eraseDeadOps(function);
  Operation *terminator = body.getTerminator();

  DenseSet<Value> contiguous;
  for (Operation &op : body)
    if (op.removeDiscardableAttr(RaddleDialect::kContiguousAttr))
      contiguous.insert_range(op.getResults());
  SizeAnalysis sizes(function);
  FusionGroups fusion(sizes, chip, body, contiguous);
  // Inserting a kernel would renumber the block for each `opsOf`.
  auto ops =
      llvm::map_to_vector(llvm::seq(static_cast<int>(fusion.groups().size())),
                          [&](int number) { return fusion.opsOf(number); });
  OpBuilder b(terminator);
  DenseMap<Value, Value> stored;
  for (auto [group, members] : llvm::zip_equal(fusion.groups(), ops))
    if (!members.empty())
      buildKernel(b, group, members, stored);
  for (OpOperand &result : terminator->getOpOperands())
    result.set(stored.lookup_or(result.get(), result.get()));
  eraseDeadOps(function);
  return success();
}
