#include "Operands.h"

#include "raddle/Analysis/Indexing.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

StreamedOperands raddle::operandsOf(Problem &problem) {
  StreamedOperands operands =
      cast<KernelRootOpInterface>(problem.root())
          .describeOperands(problem.sizes, *problem.space);
  // Sibling GEMMs differ only in their right operand.
  for (Operation *sibling : problem.space->roots().drop_front()) {
    if (isa<SdpaOp>(sibling))
      continue;
    operands.all.push_back(operands.all.back());
    operands.all.back().tensor = factorsOf(sibling).back();
  }
  return operands;
}

Transfer::Transfer(Problem &problem, const StreamedOperand &operand)
    : axis(operand.axisOfK) {
  SmallVector<Access> loads =
      problem.largest(problem.loadsOf(operand.tensor, operand.index));
  if (loads.empty())
    return;
  std::optional<Copy> copy =
      findCopy(problem.sizes, problem.op, operand.tensor, operand.index);
  Access main = copy ? copy->access : loads.front();
  if (!walksMemory(main.offset, operand.along(axis).variable) &&
      walksMemory(main.offset, operand.along(1 - axis).variable))
    axis = 1 - axis;
  const Dimension &along = operand.along(axis);
  if (copy && problem.sizes.elementsOf(main.tensor) != 0) {
    width = problem.widthOf(main, along.variable, kVectorBytes,
                            Problem::Assume::AlignmentAndSizes, along.extent);
    auto isRagged = [&](const Bound &bound) {
      return !problem.runsOf(along.variable, width)
                  .isUniform(bound.index, bound.limit);
    };
    while (width > 1 && llvm::any_of(copy->bounds, isRagged))
      width /= 2;
    isAsync = width * elementBytes(operand.tensor) >= 4;
  }
  if (!isAsync)
    width = problem.runFor(loads, along.variable);
}

/// The indices that the address of `copy` takes from memory.
static Exprs lookupsOf(Problem &problem, const Copy &copy) {
  Exprs lookups;
  for (const auto &[gather, entry] : copy.gathers)
    for (Expr place : Indexing::of(gather)->locate(problem.sizes, entry))
      if (place.asAtom() && place.asAtom()->kind == Atom::Kind::Lookup)
        lookups.push_back(place);
  return lookups;
}

/// The copy of `operand`, if it looks up whole rows along `axis`.
static std::optional<Copy>
findRowLookups(Problem &problem, const StreamedOperand &operand, int64_t axis) {
  std::optional<Copy> copy =
      findCopy(problem.sizes, problem.op, operand.tensor, operand.index);
  if (!copy || copy->gathers.empty() ||
      llvm::any_of(lookupsOf(problem, *copy), [&](Expr lookup) {
        return lookup.dependsOn(operand.along(axis).variable);
      }))
    return std::nullopt;
  return copy;
}

bool raddle::isGathered(Problem &problem, const StreamedOperand &operand) {
  return findRowLookups(problem, operand, operand.axisOfK) &&
         isCopiedInVectors(problem, operand);
}

bool raddle::isCopiedInVectors(Problem &problem,
                               const StreamedOperand &operand) {
  Transfer transfer(problem, operand);
  return transfer.isAsync && transfer.axis == operand.axisOfK &&
         transfer.width * elementBytes(operand.tensor) == kVectorBytes;
}

/// How many neighbouring rows have the same indices, as those of a page do.
int64_t OperandLoader::findSharedRun(int64_t rowsOfThread) const {
  Expr variable = operand.along(1 - transfer.axis).variable;
  int64_t run =
      k.problem.startsAnywhere(variable) ? 1 : rowsOfThread & -rowsOfThread;
  auto differs = [&](Expr lookup) {
    return !k.problem.runsOf(variable, run).isConstant(lookup);
  };
  while (run > 1 && llvm::any_of(lookupsOf(k.problem, *gathered), differs))
    run /= 2;
  return run;
}

OperandLoader::OperandLoader(KernelBuilder &k, StreamedOperand operand,
                             Point shape, Type element)
    : k(k), operand(std::move(operand)), transfer(k.problem, this->operand) {
  element = element ? element : this->operand.element();
  transfer.isAsync &= element == this->operand.element();
  // A transposed TF32 fragment reads 32 bytes from each of four contiguous
  // rows.
  int64_t chunk =
      element.isF32() && transfer.axis != this->operand.axisOfK ? 32 : 16;
  sharedType = tile::SharedType::get(k.getContext(), shape[kRows], shape[kCols],
                                     element, transfer.axis, chunk);
  layout = tile::blockedLayout(k.getContext(), shape, transfer.axis,
                               transfer.width, k.threads);
  if (transfer.isAsync)
    gathered = findRowLookups(k.problem, this->operand, transfer.axis);
  if (!gathered)
    return;
  // A thread takes rows that share their indices.
  int64_t axis = transfer.axis, other = 1 - axis;
  int64_t width = layout.getRun(axis);
  int64_t along = std::gcd(k.threads, shape[axis] / width);
  int64_t across = std::gcd(k.threads / along, shape[other]);
  int64_t run = findSharedRun(shape[other] / across);
  layout =
      tile::makeLayout(k.getContext(),
                       {{width, axis, 1},
                        {shape[axis] / (along * width), axis, along * width},
                        {run, other, 1},
                        {shape[other] / (across * run), other, across * run}},
                       {{along, axis, width},
                        {across, other, run},
                        tile::same(k.threads / (along * across))});
}

/// For the contiguous rows from `start` on. Each run of them reads its indices
/// once.
ElementwiseEmitter::Lookups
OperandLoader::lookUp(Val start, const StepSource &source) const {
  int64_t other = 1 - transfer.axis;
  const Dimension &lines = operand.along(other);
  int64_t run = findSharedRun(layout.getRun(other));
  Val first = start + k.iota(layout, other, run);
  ElementwiseEmitter emitter(k, layout);
  for (auto [variable, value] : source.variables)
    emitter.bind(variable, value);
  emitter.bind(lines.variable, first);
  Val end = source.end && source.endAxis == other ? source.end
            : other == kRows && k.problem.startsAnywhere(lines.variable)
                ? k.rowGroup.end
                : k.size(lines.extent);
  emitter.restrictTo(source.active & (first < end));
  ElementwiseEmitter::Lookups lookups = emitter.lookUp(*gathered);

  // Within a run, the rows' places in their page are constants apart.
  for (const Term &term : gathered->access.offset.terms()) {
    for (const Atom *atom : term.factors) {
      if (atom->kind != Atom::Kind::Mod || atom->lhs != lines.variable ||
          run == 1 || mod(atom->rhs, run) != 0)
        continue;
      Val ofRun = emitter.emit(atom->self) - k.iota(layout, other, run);
      lookups.emplace_back(atom->self, ofRun + k.iota(layout, other));
    }
  }
  return lookups;
}

void OperandLoader::settle(Val row) {
  if (gathered && transfer.axis == kCols &&
      k.problem.space->family != Family::BlockSparse)
    settled = lookUp(row, {});
}

void OperandLoader::fetch(Val shared, Val row, Val col,
                          const StepSource &source) const {
  Point shape = sharedType.getShape();
  ElementwiseEmitter emitter(k, layout, {operand.rows, row, shape[kRows]},
                             {operand.cols, col, shape[kCols]});
  emitter.restrictTo(source.active);
  for (auto [variable, value] : source.variables)
    emitter.bind(variable, value);
  int64_t width = std::min(transfer.width, layout.getRun(transfer.axis));
  bool isAsync = transfer.isAsync && width * elementBytes(operand.tensor) >= 4;
  if (gathered && isAsync)
    for (auto [lookup, value] :
         settled.empty() ? lookUp(transfer.axis == kRows ? col : row, source)
                         : settled)
      emitter.bind(lookup, value);
  if (int64_t axis = source.endAxis; source.end) {
    emitter.restrictTo(k.iota(layout, axis) <
                       source.end - (axis == kRows ? row : col));
    // An asynchronous copy cannot stop within its run.
    isAsync &= axis != transfer.axis || axis != operand.axisOfK;
  }
  emitter.fetch(operand.tensor, operand.index, shared, isAsync ? width : 0);
}

Val NarrowSource::widen(KernelBuilder &k, const StreamedOperand &operand,
                        Val numbers, Val row, Val col, Type element) const {
  if (isCast)
    return k.convert(numbers, element);
  Point shape = numbers.shape();
  ElementwiseEmitter emitter(k, numbers.layout(),
                             {operand.rows, row, shape[kRows]},
                             {operand.cols, col, shape[kCols]});
  emitter.define(source.tensor, source.index, numbers);
  return k.convert(emitter.evaluate(operand.tensor, operand.index), element);
}

/// Whether `tensor` is a cast or a view of memory or of one number, so that its
/// loads show all that it depends on.
static bool isSplatOrLoaded(Problem &problem, Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (!problem.computes(tensor) || isa<arith::ConstantOp, tensor::SplatOp>(op))
    return true;
  return (isView(op) || isa<arith::ExtFOp, arith::TruncFOp>(op)) &&
         isSplatOrLoaded(problem, op->getOperand(0));
}

std::optional<NarrowSource>
raddle::findNarrowSource(Problem &problem, const StreamedOperand &operand,
                         int64_t keyAxis) {
  // Keys take steps of 32 bytes, and those in fp8 have an MMA of their own.
  bool suits = keyAxis == kCols ? operand.element().isFloat(16) &&
                                      mod(operand.rows.extent, 32) == 0 &&
                                      operand.rows.extent.asConstant()
                                : elementBytes(operand.tensor) <= 2;
  if (!suits || problem.fixesOrder())
    return std::nullopt;
  NarrowSource narrow = {operand, true};
  Value &tensor = narrow.source.tensor;
  Exprs &index = narrow.source.index;
  auto followsKey = [&](Value input) {
    return isTensor(input) &&
           llvm::any_of(problem.loadsOf(input, index), [&](const Access &load) {
             return load.offset.dependsOn(operand.along(keyAxis).variable);
           });
  };
  while (elementBytes(tensor) > 1) {
    Operation *op = tensor.getDefiningOp();
    if (!problem.computes(tensor))
      return std::nullopt;
    if (isView(op)) {
      tensor = op->getOperand(0);
      index = operandIndex(problem.sizes, op, tensor, index);
      continue;
    }
    bool isCast = isa<arith::ExtFOp, arith::TruncFOp>(op);
    if (!isCast && !isa<arith::SIToFPOp, arith::UIToFPOp, arith::MulFOp>(op))
      return std::nullopt;
    Value first = op->getOperand(0), last = op->getOperands().back();
    Value factor = followsKey(first) ? last : first;
    if (isa<arith::MulFOp>(op) &&
        (followsKey(factor) || !isSplatOrLoaded(problem, factor)))
      return std::nullopt;
    tensor = factor == first ? last : first;
    narrow.isCast &= isCast;
  }
  Transfer transfer(problem, narrow.source);
  if (narrow.source.element().isInteger(1) || !transfer.isAsync ||
      transfer.width < kVectorBytes || transfer.axis == keyAxis)
    return std::nullopt;
  return narrow;
}

std::pair<Value, StringRef> raddle::findSlowOperand(Problem &problem) {
  StreamedOperands operands = operandsOf(problem);
  bool isAttention = problem.space->family == Family::Attention;
  // Attention loads its queries only once.
  for (const StreamedOperand &operand :
       ArrayRef(operands.all)
           .drop_front(isAttention)
           .drop_back(problem.quantized.size())) {
    if (isAttention &&
        findNarrowSource(problem, operand,
                         &operand == &operands.all[1] ? kCols : kRows))
      continue;
    Transfer transfer(problem, operand);
    int64_t bytes = elementBytes(operand.tensor);
    if (!transfer.isAsync && problem.computes(stripViews(operand.tensor)))
      return {operand.tensor, "it is computed in the kernel"};
    if (!transfer.isAsync || transfer.width * bytes < kVectorBytes)
      return {operand.tensor,
              "its rows are not made of aligned 16-byte pieces"};
    if (bytes == 1 && transfer.axis != operand.axisOfK)
      return {operand.tensor, "ldmatrix cannot transpose 8-bit numbers"};
  }
  return {};
}
