#include "IndexMask.h"

#include "MultistageTiles.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

using Element = IndexMask::Element;
using Extremes = IndexMask::Extremes;

//===----------------------------------------------------------------------===//
// Interval arithmetic
//===----------------------------------------------------------------------===//

static bool isFlag(Val x) { return x.element().isInteger(1); }

static Val lower(Val a, Val b) { return isFlag(a) ? a & b : min(a, b); }
static Val higher(Val a, Val b) { return isFlag(a) ? a | b : max(a, b); }

static Extremes complement(Extremes x) {
  return {negate(x.most), negate(x.least)};
}

/// Returns `x` where `valid` holds, and otherwise the full range of its type.
static Extremes orAnything(Val valid, Extremes x) {
  unsigned bits = x.least.element().getIntOrFloatBitWidth();
  return {valid.b->select(valid, x.least, x.least.like(llvm::minIntN(bits))),
          valid.b->select(valid, x.most, x.most.like(llvm::maxIntN(bits)))};
}

/// Bounds a sum or difference of `operand`. Integers wrap, so `ends` hold only
/// if the range neither covers the whole type nor crosses the type's limits.
static Extremes wrapping(Extremes operand, Extremes ends) {
  Val isShort = ends.least.b->compare(
      CmpIPredicate::ule, operand.most - operand.least, ends.most - ends.least);
  return orAnything(isShort & (ends.least <= ends.most), ends);
}

static Extremes product(Extremes a, Extremes b) {
  unsigned bits = a.least.element().getIntOrFloatBitWidth();
  Val isNatural = a.least.like(0) <= min(a.least, b.least);
  Val isSmall = max(a.most, b.most) <= a.most.like(llvm::maxIntN(bits / 2));
  Val least = a.least * b.least;
  return orAnything(isNatural & isSmall, {least, a.most * b.most});
}

/// Wherever these bounds are known, all divisions agree except the one that
/// rounds up.
static Extremes quotient(Extremes a, Extremes b) {
  Val one = b.least.like(1);
  Val isNatural = a.least.like(0) <= a.least;
  Val isDivisor = one <= b.least;
  return orAnything(isNatural & isDivisor,
                    {a.least / max(b.most, one), a.most / max(b.least, one)});
}

static Extremes magnitude(Extremes x) {
  Val zero = x.least.like(0);
  Val nearest = max(max(x.least, zero - x.most), zero);
  // Negating the smallest integer overflows.
  Val hasOpposite = x.least + -1 < x.least;
  return orAnything(hasOpposite, {nearest, max(x.most, zero - x.least)});
}

/// Moves the order of unsigned numbers onto the signed ones.
static Extremes asUnsigned(Extremes x) {
  Val top =
      x.least.like(llvm::minIntN(x.least.element().getIntOrFloatBitWidth()));
  return wrapping(x, {x.least + top, x.most + top});
}

static Extremes comparison(CmpIPredicate predicate, Extremes a, Extremes b) {
  using enum CmpIPredicate;
  if (llvm::is_contained({ult, ule, ugt, uge}, predicate)) {
    a = asUnsigned(a);
    b = asUnsigned(b);
  }
  auto below = [](Extremes x, Extremes y) -> Extremes {
    return {x.most < y.least, x.least < y.most};
  };
  if (predicate == eq || predicate == ne) {
    Extremes less = below(a, b);
    Extremes more = below(b, a);
    Extremes differs = {less.least | more.least, less.most | more.most};
    return predicate == ne ? differs : complement(differs);
  }
  Extremes strict = llvm::is_contained({slt, ult, sge, uge}, predicate)
                        ? below(a, b)
                        : below(b, a);
  return llvm::is_contained({slt, ult, sgt, ugt}, predicate)
             ? strict
             : complement(strict);
}

static Extremes choice(Extremes condition, Extremes yes, Extremes no) {
  TileBuilder &b = *yes.least.b;
  auto pick = [&](Val first, Val second, Val either) {
    return b.select(condition.least, first,
                    b.select(condition.most, either, second));
  };
  return {pick(yes.least, no.least, lower(yes.least, no.least)),
          pick(yes.most, no.most, higher(yes.most, no.most))};
}

/// Whether `applyToExtremes` has a rule for `op`.
static bool hasRule(Operation *op) {
  auto takes = [&](auto... bits) {
    Type element = getElementTypeOrSelf(op->getOperands().back());
    return (element.isInteger(bits) || ...) &&
           llvm::all_of(op->getOperandTypes(), llvm::IsaPred<TensorType>);
  };
  if (isa<AndIOp, OrIOp, XOrIOp>(op))
    return takes(1);
  if (isa<SelectOp>(op))
    return takes(1, 32, 64);
  return isa<CmpIOp, AddIOp, SubIOp, MulIOp, DivSIOp, DivUIOp, FloorDivSIOp,
             MinSIOp, MaxSIOp, ExtSIOp, math::AbsIOp>(op) &&
         takes(32, 64);
}

static Extremes applyToExtremes(Operation *op, ArrayRef<Extremes> x) {
  Extremes a = x.front();
  Extremes b = x.back();
  auto each = [&](Val (*apply)(Val, Val)) -> Extremes {
    return {apply(a.least, b.least), apply(a.most, b.most)};
  };
  return TypeSwitch<Operation *, Extremes>(op)
      .Case<AndIOp, MinSIOp>([&](auto) { return each(lower); })
      .Case<OrIOp, MaxSIOp>([&](auto) { return each(higher); })
      .Case([&](XOrIOp) { return choice(a, complement(b), b); })
      .Case([&](SelectOp) { return choice(a, x[1], b); })
      .Case([&](CmpIOp cmp) { return comparison(cmp.getPredicate(), a, b); })
      .Case([&](AddIOp) {
        return wrapping(a, {a.least + b.least, a.most + b.most});
      })
      .Case([&](SubIOp) {
        return wrapping(a, {a.least - b.most, a.most - b.least});
      })
      .Case([&](MulIOp) { return product(a, b); })
      .Case([&](math::AbsIOp) { return magnitude(a); })
      .Case([&](ExtSIOp extend) -> Extremes {
        Type wide = getElementTypeOrSelf(extend.getType());
        return {a.least.b->convert(a.least, wide),
                a.most.b->convert(a.most, wide)};
      })
      .Default([&](Operation *) { return quotient(a, b); });
}

//===----------------------------------------------------------------------===//
// The terms of a mask
//===----------------------------------------------------------------------===//

IndexMask::IndexMask(KernelBuilder &k, const Element &mask, Expr key, Val rows)
    : k(k), key(key) {
  if (mask.tensor)
    addTerms(mask);
  ElementwiseEmitter queries(k);
  queries.bind(k.problem.space->row.variable, rows);
  for (const Element &term : indexed)
    measureLeaves(term, queries);
}

/// Empty for a tensor in memory, and for an op that is no view and not
/// pointwise.
static SmallVector<Element> operandsOf(Problem &problem,
                                       const Element &element) {
  SmallVector<Element> operands;
  Operation *op = element.tensor.getDefiningOp();
  if (problem.computes(element.tensor) && (isView(op) || isPointwise(op)))
    for (Value operand : op->getOperands())
      if (isTensor(operand))
        operands.push_back(
            {operand, operandIndex(problem.sizes, op, operand, element.index)});
  return operands;
}

std::optional<Element> IndexMask::findLimit(Problem &problem,
                                            const Element &mask, Expr key) {
  using enum CmpIPredicate;
  SmallVector<Element> operands = operandsOf(problem, mask);
  Operation *op = mask.tensor.getDefiningOp();
  if (auto compare = dyn_cast_if_present<CmpIOp>(op);
      compare && !operands.empty()) {
    if (llvm::is_contained({eq, ne}, compare.getPredicate()))
      return std::nullopt;
    if (llvm::is_contained({sgt, sge, ugt, uge}, compare.getPredicate()))
      std::swap(operands[0], operands[1]);
    auto &[position, index] = operands[0];
    skipViews(problem.sizes, position, index);
    auto iota = position.getDefiningOp<IotaOp>();
    bool isLimit = iota && index[iota.getDim()] == key;
    return isLimit ? std::optional(operands[1]) : std::nullopt;
  }
  if (isView(op) || isa_and_present<AndIOp>(op))
    for (const Element &operand : operands)
      if (std::optional<Element> limit = findLimit(problem, operand, key))
        return limit;
  return std::nullopt;
}

void IndexMask::addTerms(const Element &mask) {
  Operation *op = mask.tensor.getDefiningOp();
  if (!k.problem.computes(mask.tensor) || !(isView(op) || isa<AndIOp>(op)))
    return (isIndexed(mask) ? indexed : opaque).push_back(mask);
  for (const Element &operand : operandsOf(k.problem, mask))
    addTerms(operand);
}

bool IndexMask::uses(const Element &element, Expr variable) {
  std::pair question(element.id(), variable.id());
  if (auto known = users.find(question); known != users.end())
    return known->second;
  Operation *op = k.problem.computes(element.tensor)
                      ? element.tensor.getDefiningOp()
                      : nullptr;
  SmallVector<Element> operands = operandsOf(k.problem, element);
  ArrayRef<Expr> coordinates = element.index;
  if (auto iota = dyn_cast_if_present<IotaOp>(op))
    coordinates = coordinates.slice(iota.getDim(), 1);
  else if (!operands.empty() ||
           isa_and_present<tensor::SplatOp, ConstantOp>(op))
    coordinates = {};
  return users[question] =
             llvm::any_of(coordinates,
                          [&](Expr e) { return e.dependsOn(variable); }) ||
             llvm::any_of(operands,
                          [&](const Element &e) { return uses(e, variable); });
}

/// Whether the bounds of `element` follow from those of its operands.
bool IndexMask::follows(const Element &element) {
  if (!k.problem.computes(element.tensor))
    return false;
  if (auto known = followed.find(element.id()); known != followed.end())
    return known->second;
  Operation *op = element.tensor.getDefiningOp();
  if (auto iota = dyn_cast<IotaOp>(op))
    return !(element.index[iota.getDim()] - key).varies();
  return followed[element.id()] =
             (isView(op) || hasRule(op)) &&
             llvm::all_of(operandsOf(k.problem, element),
                          [&](const Element &e) { return isIndexed(e); });
}

bool IndexMask::isIndexed(const Element &element) {
  // With split-KV, every block would read all labels.
  return !uses(element, key) || follows(element) ||
         (!isDecoding(k.problem) &&
          getElementTypeOrSelf(element.tensor).isInteger() &&
          !uses(element, k.problem.space->row.variable));
}

void IndexMask::measureLeaves(const Element &element,
                              ElementwiseEmitter &queries) {
  if (!measured.insert(element.id()).second)
    return;
  if (uses(element, key)) {
    if (!follows(element))
      return labels.push_back(element);
    hasGaps |= isa<OrIOp, XOrIOp, SelectOp>(element.tensor.getDefiningOp());
    for (const Element &operand : operandsOf(k.problem, element))
      measureLeaves(operand, queries);
    return;
  }
  Val value = queries.evaluate(element.tensor, element.index);
  Vals ends = {value, value};
  if (value.shape()[kCols] > 1)
    ends = k.reduceRows(ends, [](const Vals &a, const Vals &b) -> Vals {
      return {lower(a[0], b[0]), higher(a[1], b[1])};
    });
  leaves[element.id()] = {k.scalar(ends[0]), k.scalar(ends[1])};
}

Extremes IndexMask::extremesOf(const Element &element, Extremes keys,
                               std::map<ElementKey, Extremes> &known) const {
  if (auto found = known.find(element.id()); found != known.end())
    return found->second;
  Operation *op = element.tensor.getDefiningOp();
  if (auto iota = dyn_cast<IotaOp>(op)) {
    Type type = iota.getType().getElementType();
    Val start = k.size(element.index[iota.getDim()] - key);
    Extremes ends = {k.convert(start + keys.least, type),
                     k.convert(start + keys.most, type)};
    return known[element.id()] = orAnything(ends.least <= ends.most, ends);
  }
  SmallVector<Extremes> operands;
  for (const Element &operand : operandsOf(k.problem, element))
    operands.push_back(extremesOf(operand, keys, known));
  return known[element.id()] =
             isView(op) ? operands.front() : applyToExtremes(op, operands);
}

Extremes IndexMask::measureLabel(const Element &label, Val first,
                                 Val last) const {
  Extremes all;
  for (int64_t next : llvm::seq(kLabelsAtOnce)) {
    ElementwiseEmitter keys(k);
    keys.bind(key, min(first + next, last));
    Val value = keys.evaluate(label.tensor, label.index);
    all = {next ? lower(all.least, value) : value,
           next ? higher(all.most, value) : value};
  }
  return all;
}

static Extremes anything(TileBuilder &b, Type type) {
  unsigned bits = type.getIntOrFloatBitWidth();
  auto number = [&](int64_t value) {
    return b.constant(b.getIntegerAttr(type, value));
  };
  return {number(bits == 1 ? 0 : llvm::minIntN(bits)),
          number(bits == 1 ? 1 : llvm::maxIntN(bits))};
}

Extremes IndexMask::judge(Val first, Val last, bool readsLabels) const {
  std::map<ElementKey, Extremes> known = leaves;
  for (const Element &label : labels)
    known[label.id()] = readsLabels
                            ? measureLabel(label, first, last)
                            : anything(k, getElementTypeOrSelf(label.tensor));
  Extremes all;
  for (const Element &term : indexed) {
    Extremes own = extremesOf(term, {first, last}, known);
    all = {all.least & own.least, all.most & own.most};
  }
  return all;
}
