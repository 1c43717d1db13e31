#include "Problem.h"

#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Dialect/Tile/TileOps.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace raddle;

int64_t raddle::elementBytes(Value tensor) {
  return tile::bytesOf(tensorType(tensor).getElementType());
}

Problem::Problem(KernelOp op, SizeAnalysis &sizes, const Chip &chip,
                 Variant variant)
    : op(op), sizes(sizes), chip(chip), variant(variant) {
  for (Value result : op.getBody()->back().getOperands()) {
    auto scatter = result.getDefiningOp<ScatterOp>();
    written.push_back(scatter ? scatter.getUpdates() : result);
  }
  for (Operation &member : op.getBody()->without_terminator()) {
    if (!space) {
      if (familyOfRoot(&member))
        space.emplace(sizes, &member);
      continue;
    }
    // A scatter's updates are stored wherever they lie.
    bool isNeeded =
        familyOfRoot(&member) ||
        llvm::any_of(member.getOperands().drop_front(isa<ScatterOp>(member)),
                     [&](Value v) { return space->find(v); });
    if (isNeeded && !space->place(&member) && !misfit)
      misfit = &member;
  }
  if (misfit)
    return;
  for (Operation &member : llvm::reverse(op.getBody()->without_terminator())) {
    if (auto reduce = dyn_cast<ReduceOp>(member))
      prologue[reduce.getInput()] = {space->inputIndex(reduce)};
    else if (isPointwise(&member) && prologue.contains(member.getResult(0)))
      for (Value operand : member.getOperands())
        prologue[operand] = TensorPlacement(prologue.at(member.getResult(0)));
  }
  if (space && isTuned() &&
      (space->family == Family::Matmul || space->family == Family::Grouped))
    findQuantizedWeights();
}

void Problem::findQuantizedWeights() {
  llvm::SaveAndRestore unchanged(guard);
  for (Operation *root : space->roots()) {
    std::optional<QuantizedWeights> weights =
        QuantizedWeights::of(sizes,
                             cast<KernelRootOpInterface>(root)
                                 .describeOperands(sizes, *space)
                                 .all[1],
                             [&](Value tensor) { return !computes(tensor); });
    if (!weights || sizes.elementsOf(weights->words.tensor) == 0 ||
        !alignsWords(*weights))
      return quantized.clear();
    quantized.push_back(*weights);
  }
}

bool Problem::alignsWords(const QuantizedWeights &weights) {
  auto [variable, extent] = weights.wordDims[weights.contiguousAxis];
  int64_t width = kVectorBytes / weights.wordBytes();
  return widthOf(weights.words, variable, width, Assume::AlignmentAndSizes,
                 extent) == width;
}

const TensorPlacement *Problem::placementOf(Value value) const {
  if (const TensorPlacement *placement = space->find(value))
    return placement;
  auto found = prologue.find(value);
  return found == prologue.end() ? nullptr : &found->second;
}

bool Problem::fixesOrder() const {
  return space && isBatchInvariant(op) &&
         llvm::any_of(space->roots(), [](Operation *root) {
           auto reduce = dyn_cast<ReduceOp>(root);
           return tensorType(root->getResult(0)).getElementType().isFloat() &&
                  !(reduce && reduce.givesExtreme());
         });
}

LogicalResult Problem::verify() {
  Family family = space ? space->family : Family::Pointwise;
  if (family != op.getFamily())
    return op.emitOpError()
           << "holds the ops of a " << stringifyFamily(family) << " kernel";
  if (misfit)
    return misfit->emitOpError() << "cannot share a kernel with the '"
                                 << root()->getName() << "' before it";
  for (ScatterOp scatter : op.getBody()->getOps<ScatterOp>())
    if (computes(scatter.getDest()) ||
        (isAtomic(scatter) ? space.has_value()
                           : !scatter.getUnique() || scatter.getAccumulate()))
      return scatter.emitOpError()
             << "in a kernel needs its dest in memory, and must either be "
                "unique and not accumulate, or combine integers in a pointwise "
                "kernel";
  for (Value result : results())
    if (space && !placementOf(result))
      return op.emitOpError() << "yields " << result.getType()
                              << ", which its loops do not cover";
  return success();
}

bool Problem::computes(Value value) const {
  return value.getDefiningOp() && value.getDefiningOp()->getParentOp() == op;
}

bool Problem::overwrites(Value storage) {
  return llvm::any_of(op.getResults(), [&](Value result) {
    return storageOf(sizes, result) == storage;
  });
}

Access Problem::storeOf(size_t number, ArrayRef<Expr> index) {
  ScatterOp scatter = scatterInto(op.getResult(number));
  return accessOf(sizes, op.getResult(number),
                  scatter ? operandIndex(sizes, scatter.getDestMutable(), index)
                          : Exprs(index));
}

Expr Problem::spanOf(Value tensor) {
  if (sizes.stridesOf(tensor).empty())
    return sizes.elementsOf(tensor);
  Exprs last(llvm::map_range(sizes.sizesOf(tensor),
                             [](Expr size) { return size - 1; }));
  return accessOf(sizes, tensor, last).offset + 1;
}

SmallVector<Access> Problem::largest(ArrayRef<Access> accesses) {
  auto sizeOf = [&](const Access &access) {
    return estimate(sizes.elementsOf(access.tensor));
  };
  int64_t most = 0;
  for (const Access &access : accesses)
    most = std::max(most, sizeOf(access));
  return llvm::filter_to_vector(
      accesses, [&](const Access &access) { return sizeOf(access) == most; });
}

/// Only the caller's buffers can be less aligned than the plan's own.
static int64_t alignmentOf(SizeAnalysis &sizes, Value tensor) {
  auto function =
      dyn_cast<FunctionOpInterface>(tensor.getParentBlock()->getParentOp());
  auto promised = [](IntegerAttr bytes) { return bytes ? bytes.getInt() : 1; };
  if (!function || !function.getFunctionBody().hasOneBlock())
    return 1;
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return promised(function.getArgAttrOfType<IntegerAttr>(
        argument.getArgNumber(), RaddleDialect::kAlignAttr));
  if (OpOperand *result = returnOf(sizes, tensor))
    return promised(function.getResultAttrOfType<IntegerAttr>(
        result->getOperandNumber(), RaddleDialect::kAlignAttr));
  return plan::PlanDialect::kBufferAlignment;
}

int64_t Problem::widthOf(const Access &access, Expr variable, int64_t most,
                         Assume assume, ArrayRef<Expr> uniform) {
  if (startsAnywhere(variable))
    return 1;
  int64_t bytes = elementBytes(access.tensor);
  int64_t alignment = alignmentOf(sizes, access.tensor);
  most = std::min(
      most,
      (isTuned() ? kVectorBytes : std::min(kVectorBytes, alignment)) / bytes);
  for (int64_t width = most; width > 1; width /= 2) {
    RunAnalysis runs(variable, width, guard.divisible,
                     isTuned() && assume == Assume::AlignmentAndSizes);
    if (!runs.isContiguous(access.offset) ||
        !llvm::all_of(
            uniform, [&](Expr size) { return runs.isUniform(variable, size); }))
      continue;
    llvm::append_range(guard.divisible, runs.assumed());
    if (width * bytes > alignment) {
      int64_t &needed = guard.aligned[access.tensor];
      needed = std::max(needed, width * bytes);
    }
    return width;
  }
  return 1;
}

int64_t Problem::runFor(ArrayRef<Access> accesses, Expr variable,
                        Assume assume) {
  int64_t most = kVectorBytes;
  for (const Access &access : accesses)
    if (walksMemory(access.offset, variable))
      most = std::min(most, kVectorBytes / elementBytes(access.tensor));
  int64_t run = 1;
  for (const Access &access : accesses)
    run = std::max(run, widthOf(access, variable, most, assume));
  return run;
}
