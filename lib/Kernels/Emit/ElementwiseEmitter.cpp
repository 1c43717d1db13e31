#include "ElementwiseEmitter.h"
#include "Idioms.h"

#include "raddle/Analysis/Indexing.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace raddle;

ElementwiseEmitter::ElementwiseEmitter(KernelBuilder &k,
                                       tile::LayoutAttr layout, Span rows,
                                       Span cols, Problem::Assume assume)
    : k(k), layout(layout), spans{rows, cols}, assume(assume) {}

//===----------------------------------------------------------------------===//
// Indices
//===----------------------------------------------------------------------===//

Val ElementwiseEmitter::emitAtom(const Atom &atom) {
  if (atom.isSymbol()) {
    for (int64_t axis : {kRows, kCols})
      if (spans[axis].dimension.variable == atom.self)
        return spans[axis].start + k.iota(layout, axis);
    return k.lookup(atom.self);
  }
  Val lhs = emit(atom.lhs);
  return atom.kind == Atom::Kind::Div ? lhs / emit(atom.rhs)
                                      : lhs % emit(atom.rhs);
}

Val ElementwiseEmitter::emitTerm(const Term &term) {
  Term stride = {term.coefficient, {}};
  Val product;
  for (const Atom *atom : term.factors) {
    if (!atom->varies())
      stride.factors.push_back(atom);
    else
      product = product ? product * emit(atom->self) : emit(atom->self);
  }
  Expr factor = k.problem.exprs().sum(stride);
  if (!product)
    return k.size(factor);
  return factor == 1 ? product : product * k.size(factor);
}

/// Later variables belong to inner loops.
static unsigned lastVariable(const Term &term) {
  unsigned last = 0;
  for (const Atom *atom : term.factors) {
    if (atom->kind == Atom::Kind::Variable)
      last = std::max(last, atom->id);
    else if (atom->varies())
      for (const Term &inner : atom->lhs.terms())
        last = std::max(last, lastVariable(inner));
  }
  return last;
}

Val ElementwiseEmitter::emit(Expr expr) {
  if (!expr.varies())
    return k.size(expr);
  if (Val known = indices.lookup(expr.id()))
    return known;
  Val sum;
  if (const Atom *atom = expr.asAtom()) {
    sum = emitAtom(*atom);
  } else {
    // Adding the outer terms first lets their sum leave the inner loops.
    std::multimap<unsigned, const Term *> terms;
    for (const Term &term : expr.terms())
      terms.emplace(lastVariable(term), &term);
    for (const Term *term : llvm::make_second_range(terms))
      sum = sum ? sum + emitTerm(*term) : emitTerm(*term);
  }
  return indices[expr.id()] = sum;
}

//===----------------------------------------------------------------------===//
// Bounds and vectors
//===----------------------------------------------------------------------===//

static Span onePlace(KernelBuilder &k) {
  return {{"one", k.problem.exprs().constant(1)}, k.index(0), 1};
}

ElementwiseEmitter::ElementwiseEmitter(KernelBuilder &k,
                                       tile::LayoutAttr layout)
    : ElementwiseEmitter(k, layout, onePlace(k), onePlace(k)) {}

bool ElementwiseEmitter::needsBound(int64_t axis) const {
  const Span &span = spans[axis];
  return isGrouped(axis) || span.granule == 0 ||
         mod(span.dimension.extent, span.granule) != 0;
}

/// Emits `index` for a comparison with `limit`. If the comparison is uniform
/// over each run, a run's elements all get its first index and share one
/// predicate.
Val ElementwiseEmitter::emitCompared(Expr index, Expr limit) {
  for (int64_t axis : {kCols, kRows}) {
    Expr variable = spans[axis].dimension.variable;
    if (!layout || !index.dependsOn(variable) ||
        rebound.contains(variable.id()) || isGrouped(axis))
      continue;
    int64_t run = layout.getRun(axis);
    if (run == 1 || limit.varies() ||
        !k.problem.runsOf(variable, run).isUniform(index, limit))
      continue;
    ElementwiseEmitter firsts(k, layout, spans[kRows], spans[kCols]);
    for (unsigned id : rebound)
      firsts.indices[id] = indices.at(id);
    firsts.bind(variable, spans[axis].start + k.iota(layout, axis, run));
    return firsts.emit(index);
  }
  return emit(index);
}

Val ElementwiseEmitter::inBounds(int64_t axis) {
  const Span &span = spans[axis];
  if (!needsBound(axis))
    return {};
  if (isGrouped(axis))
    return span.start + k.iota(layout, axis) < k.rowGroup.end;
  // The variable of an extent of 1 is a constant, whatever the tile covers.
  Expr variable = span.dimension.variable;
  Val coordinate = variable.varies()
                       ? emitCompared(variable, span.dimension.extent)
                       : span.start + k.iota(layout, axis);
  return coordinate < k.size(span.dimension.extent);
}

Val ElementwiseEmitter::holds(ArrayRef<Bound> bounds) {
  Val all;
  // Unsigned, a negative index is above every limit.
  for (const Bound &bound : bounds) {
    Val index = emitCompared(bound.index, bound.limit);
    all = all & k.compare(arith::CmpIPredicate::ult, index, emit(bound.limit));
  }
  return all;
}

SmallVector<Bound> ElementwiseEmitter::bindLookups(Operation *op,
                                                   ArrayRef<Expr> entry) {
  SizeAnalysis &sizes = k.problem.sizes;
  auto read = [&](Value tensor) {
    return evaluate(tensor, broadcastIndex(tensor, entry));
  };
  SmallVector<Bound> bounds;
  if (auto scatter = dyn_cast<ScatterOp>(op); scatter && scatter.getMask()) {
    Expr one = sizes.context().constant(1);
    Expr isSkipped =
        raddle::lookUp(sizes, op->getOpOperands().back(), entry, one);
    Val isWanted = read(scatter.getMask());
    Val zero = k.index(0);
    bind(isSkipped, k.select(isWanted, zero, k.index(1)));
    bounds.push_back({isSkipped, one});
  }
  Val isWanted = holds(bounds);

  Indexing indexing = Indexing::of(op).value();
  Exprs place = indexing.locate(sizes, entry);
  for (auto [dim, operand] : llvm::zip_equal(indexing.dims, indexing.indices)) {
    const Atom *lookup = place[dim].asAtom();
    if (!lookup || lookup->table != &operand)
      continue;
    bounds.push_back({lookup->self, lookup->rhs});
    if (rebound.contains(lookup->self.id()) && isa<GatherOp>(op) &&
        padding.empty())
      continue;
    // The kernel's own indices may have only 32 bits.
    Val index = k.convert(read(operand.get()), k.getI64Type());
    Val limit = k.convert(emit(lookup->rhs), k.getI64Type());
    if (indexing.wraps) {
      Val isNegative = index < index.like(0);
      index = k.select(isNegative, index + limit, index);
    }
    Val isBad = k.compare(arith::CmpIPredicate::uge, index, limit);
    bind(lookup->self,
         k.convert(k.select(isBad, limit, index), k.getIndexType()));

    isBad = isBad & isWanted & active;
    isBad = isBad & holds(padding);
    for (int64_t axis : {kRows, kCols})
      if (layout &&
          (isWanted || lookup->lhs.dependsOn(spans[axis].dimension.variable)))
        isBad = isBad & inBounds(axis);
    k.report(isBad, op,
             "has an index out of range for dimension " + std::to_string(dim));
  }
  return bounds;
}

SmallVector<Bound>
ElementwiseEmitter::boundsAlong(ArrayRef<int64_t> axes) const {
  SmallVector<Bound> bounds;
  for (int64_t axis : axes)
    if (needsBound(axis))
      bounds.push_back(
          {spans[axis].dimension.variable, spans[axis].dimension.extent});
  return bounds;
}

ElementwiseEmitter::Vector
ElementwiseEmitter::chooseVector(const Access &access, ArrayRef<Bound> bounds,
                                 bool mayRepeat) {
  Vector repeated;
  for (int64_t axis : {kCols, kRows}) {
    Expr variable = spans[axis].dimension.variable;
    if (!layout || !access.offset.dependsOn(variable) || isGrouped(axis))
      continue;
    int64_t run = std::min(layout.getRun(axis),
                           kVectorBytes / elementBytes(access.tensor));
    int64_t width = k.problem.widthOf(access, variable, run, assume);
    RunAnalysis runs = k.problem.runsOf(variable, width > 1 ? width : run);
    bool ragged = !llvm::all_of(bounds, [&](const Bound &bound) {
      return runs.isUniform(bound.index, bound.limit);
    });
    // A ragged run must be valid from its start up to some element.
    if (!llvm::all_of(bounds, [&](const Bound &bound) {
          if (bound.index.range().lower >= 0)
            return runs.stepOf(bound.index).has_value();
          return runs.isConstant(bound.index) || runs.isContiguous(bound.index);
        }))
      continue;
    if (width > 1)
      return {axis, width, ragged};
    if (mayRepeat && run > 1 && runs.isConstant(access.offset))
      repeated = {axis, run, /*ragged=*/false, /*repeat=*/true};
  }
  return repeated;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Val ElementwiseEmitter::load(const Access &access) {
  if (Val known = supplied.lookup({access.tensor, access.offset.id()}))
    return known;
  Type element = tensorType(access.tensor).getElementType();
  if (k.problem.sizes.elementsOf(access.tensor) == 0)
    return k.constant(k.getZeroAttr(element));
  SmallVector<int64_t> axes;
  Val mask = active & holds(padding);
  // Only the thread that overwrites an element may read it.
  bool isOverwritten = k.problem.overwrites(access.tensor);
  for (int64_t axis : {kRows, kCols}) {
    if (layout && (isOverwritten ||
                   access.offset.dependsOn(spans[axis].dimension.variable))) {
      axes.push_back(axis);
      mask = mask & inBounds(axis);
    }
  }
  SmallVector<Bound> bounds = boundsAlong(axes);
  bounds.append(padding);
  Vector vector = chooseVector(access, bounds, /*mayRepeat=*/true);

  Vals operands = {emit(access.offset)};
  if (mask)
    operands.push_back(mask);
  k.unify(operands);
  return k.wrap(
      tile::LoadOp::create(k, withElement(operands[0].value.getType(), element),
                           k.buffer(access.tensor), operands[0].value,
                           mask ? operands[1].value : Value(), vector.axis,
                           vector.width, vector.ragged, vector.repeat,
                           /*coherent=*/isOverwritten));
}

void ElementwiseEmitter::storeResult(size_t number, ArrayRef<Expr> index,
                                     bool perRow) {
  Access access = k.problem.storeOf(number, index);
  Val value = evaluate(k.problem.results()[number], index);
  Point shape = layout.getShape();
  SmallVector<int64_t> axes = {kRows, kCols};
  // A row's result may have come through memory, as a copy in every column.
  Val isFirst;
  if (perRow && value.shape()[kCols] > 1)
    isFirst = equal(spans[kCols].start + k.iota(layout, axes.pop_back_val()),
                    k.index(0));
  else if (perRow)
    shape[axes.pop_back_val()] = 1;
  auto whole = [&](Val val) {
    return val ? k.broadcast(val, layout, shape).value : Value();
  };
  SmallVector<Bound> bounds;
  ScatterOp scatter = scatterInto(k.problem.op.getResult(number));
  if (scatter)
    bounds = bindLookups(scatter, index);
  Val mask = active & holds(bounds) & isFirst;
  for (int64_t axis : axes)
    mask = mask & inBounds(axis);
  bounds.append(boundsAlong(axes));
  bool combines = scatter && isAtomic(scatter);
  Vector vector =
      combines ? Vector() : chooseVector(access, bounds, /*mayRepeat=*/false);
  std::array operands = {whole(value), whole(emit(access.offset)), whole(mask)};
  tile::StoreOp::create(k, operands[0], k.buffer(access.tensor), operands[1],
                        operands[2], vector.axis, vector.width, vector.ragged,
                        combines && scatter.getAccumulate(),
                        combines && scatter.getMaximum());
}

void ElementwiseEmitter::storeResult(size_t number) {
  const TensorPlacement *placement =
      k.problem.placementOf(k.problem.results()[number]);
  storeResult(number, placement->index, placement->perRow);
}

void ElementwiseEmitter::fetch(Value tensor, ArrayRef<Expr> index, Val shared,
                               int64_t asyncWidth) {
  if (asyncWidth != 0)
    return copy(findCopy(k.problem.sizes, k.problem.op, tensor, index).value(),
                shared, asyncWidth);
  Val mask = active & inBounds(kRows);
  mask = mask & inBounds(kCols);
  Val value =
      k.convert(evaluate(tensor, index),
                cast<tile::SharedType>(shared.value.getType()).getElement());
  k.write(k.broadcast(k.select(mask, value, value.like(0)), layout), shared);
}

ElementwiseEmitter::Lookups ElementwiseEmitter::lookUp(const Copy &source) {
  Lookups lookups;
  for (const auto &[gather, entry] : source.gathers)
    for (const Bound &bound : bindLookups(gather, entry))
      lookups.emplace_back(bound.index, emit(bound.index));
  return lookups;
}

void ElementwiseEmitter::copy(const Copy &source, Val shared, int64_t width) {
  const Access &access = source.access;
  SmallVector<Bound> bounds = source.bounds;
  for (const auto &[gather, entry] : source.gathers)
    bounds.append(bindLookups(gather, entry));
  Val mask = active & inBounds(kRows);
  mask = mask & inBounds(kCols);
  mask = mask & holds(bounds);
  Val offsets = k.broadcast(emit(access.offset), layout);
  if (mask)
    mask = k.broadcast(mask, layout);
  tile::CopyAsyncOp::create(
      k, shared.value, k.buffer(access.tensor), offsets.value, mask.value,
      cast<tile::SharedType>(shared.value.getType()).getAxis(), width);
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Val raddle::additive(Val mask) {
  TileBuilder &b = *mask.b;
  if (mask.element().isFloat())
    return b.convert(mask, b.getF32Type());
  Val zero = b.f32(0);
  return b.select(mask, zero, b.f32(-kInfinity));
}

void ElementwiseEmitter::define(Value root, Val value) {
  define(root, k.problem.space->find(root)->index, value);
}

Val ElementwiseEmitter::evaluate(Value tensor, ArrayRef<Expr> index) {
  ElementKey key = keyOf(tensor, index);
  for (const Bound &bound : padding)
    key.second.append({bound.index.id(), bound.limit.id()});
  if (auto known = values.find(key); known != values.end())
    return known->second;
  if (!k.problem.computes(tensor))
    return values[key] = load(k.problem.loadsOf(tensor, index).front());
  Location outer = k.getLoc();
  k.setLoc(tensor.getLoc());
  Val value = compute(tensor.getDefiningOp(), index);
  k.setLoc(outer);
  return values[key] = value;
}

Val ElementwiseEmitter::compute(Operation *op, ArrayRef<Expr> index) {
  SizeAnalysis &sizes = k.problem.sizes;
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (isView(op)) {
    Value input = op->getOperand(0);
    const auto *placed =
        k.problem.space ? k.problem.space->find(input) : nullptr;
    return evaluate(input, placed ? placed->index
                                  : operandIndex(sizes, op, input, index));
  }
  if (auto check = dyn_cast<CheckOp>(op))
    return computeCheck(check, index);
  if (isPointwise(op)) {
    Val whole =
        emitIdiom(op, [&](Value input) { return evaluate(input, index); });
    return whole ? whole : computePointwise(op, index);
  }
  if (auto pad = dyn_cast<PadOp>(op))
    return computePiece(pad.getInputMutable(), index,
                        k.constant(pad.getFill()));
  if (isa<ConcatOp>(op)) {
    Val value;
    for (OpOperand &input : op->getOpOperands())
      value = computePiece(input, index, value);
    return value ? value : k.constant(k.getZeroAttr(element));
  }
  if (auto gather = dyn_cast<GatherOp>(op))
    return computeGather(gather, index);
  if (auto splat = dyn_cast<tensor::SplatOp>(op))
    return computeScalar(splat.getInput());
  if (auto iota = dyn_cast<IotaOp>(op))
    return k.convert(emit(index[iota.getDim()]), element);
  if (auto additiveMask = dyn_cast<AdditiveMaskOp>(op)) {
    Value mask = additiveMask.getMask();
    Val bias =
        mask ? additive(evaluate(mask, broadcastIndex(mask, index))) : k.f32(0);
    if (!additiveMask.getCausal())
      return bias;
    Val query = emit(index.end()[-2]);
    Val visible = emit(index.back()) <= query;
    return k.select(visible, bias, k.f32(-kInfinity));
  }
  if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)))
    return k.constant(splat.getSplatValue<TypedAttr>());
  k.refuse(op) << "cannot be computed inside this kernel";
  return k.constant(k.getZeroAttr(element));
}

Val ElementwiseEmitter::computePointwise(Operation *op, ArrayRef<Expr> index) {
  Vals operands;
  for (Value operand : op->getOperands())
    operands.push_back(isTensor(operand) ? evaluate(operand, index)
                                         : computeScalar(operand));
  return k.apply(op, operands);
}

Val ElementwiseEmitter::computeCheck(CheckOp check, ArrayRef<Expr> index) {
  // The highest status code is reported, so a check overrides its input's
  // errors.
  Val value = evaluate(check.getInput(), index);
  Val isMet = evaluate(check.getCondition(), index);
  Val isBad = k.map<arith::XOrIOp>(isMet, isMet.like(1)) & active;
  isBad = isBad & holds(padding);
  for (int64_t axis : {kRows, kCols})
    if (layout)
      isBad = isBad & inBounds(axis);
  k.report(isBad, check, "failed: " + check.getMessage().str());
  return value;
}

Val ElementwiseEmitter::evaluateWithin(ArrayRef<Bound> bounds, Value tensor,
                                       ArrayRef<Expr> index) {
  llvm::append_range(padding, bounds);
  Val value = evaluate(tensor, index);
  padding.pop_back_n(bounds.size());
  return value;
}

Val ElementwiseEmitter::computePiece(OpOperand &input, ArrayRef<Expr> index,
                                     Val otherwise) {
  Exprs at = operandIndex(k.problem.sizes, input, index);
  SmallVector<Bound> bounds = boundsWithin(k.problem.sizes, input, at);
  if (llvm::any_of(bounds, [](const Bound &bound) {
        return bound.index.range().upper < 0 ||
               isAtMost(bound.limit, bound.index);
      }))
    return otherwise;
  Val inside = evaluateWithin(bounds, input.get(), at);
  return otherwise ? k.select(holds(bounds), inside, otherwise) : inside;
}

Val ElementwiseEmitter::computeGather(GatherOp gather, ArrayRef<Expr> index) {
  // Under other padding the same lookups have other values.
  llvm::SaveAndRestore outerIndices(indices);
  llvm::SaveAndRestore outerRebound(rebound);
  SmallVector<Bound> bounds = bindLookups(gather, index);
  Val found = evaluateWithin(
      bounds, gather.getSource(),
      operandIndex(k.problem.sizes, gather.getSourceMutable(), index));
  Val isFound = holds(bounds);
  return k.select(isFound, found, found.like(0));
}

Val ElementwiseEmitter::computeScalar(Value scalar) {
  if (scalar.getType().isIndex())
    return k.size(k.problem.sizes.valueOf(scalar));
  ElementKey key = keyOf(scalar, {});
  if (auto known = values.find(key); known != values.end())
    return known->second;
  Operation *op = scalar.getDefiningOp();
  if (op && op->hasTrait<OpTrait::ConstantLike>())
    return k.wrap(k.clone(*op)->getResult(0));
  if (op && op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1)
    return values[key] = computePointwise(op, {});
  k.refuse(k.problem.op) << "uses a " << scalar.getType()
                         << " that it cannot compute";
  return k.constant(k.getZeroAttr(scalar.getType()));
}
