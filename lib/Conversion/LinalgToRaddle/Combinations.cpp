// Reductions by one associative op. Those that `raddle.reduce` lacks are mapped
// onto those that it has.

#include "Pointwise.h"
#include "Structured.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::from_linalg;

//===----------------------------------------------------------------------===//
// Scans
//===----------------------------------------------------------------------===//

/// A window as long as a row, over the row padded with the identity at one end,
/// holds all elements up to its place, or all from there on.
static std::optional<Lifted> buildScan(Lifter &lifter, const Output &output,
                                       ReduceKind kind, Value term,
                                       Type element) {
  ImplicitLocOpBuilder &b = lifter.b;
  auto argument = dyn_cast<BlockArgument>(term);
  if (!argument || argument.getOwner() != output.op.getBlock() ||
      output.reduced.size() != 1 || element.isF64() || element.isInteger(1))
    return std::nullopt;
  OpOperand *operand = output.op.getMatchingOpOperand(argument);
  auto pad = operand->get().getDefiningOp<PadOp>();
  if (!pad || isFp8(term.getType()) ||
      pad.getFill() != identityOf(kind, term.getType()))
    return std::nullopt;

  SmallVector<int64_t> lengths = output.op.getStaticLoopRanges();
  int64_t tap = output.reduced.front();
  SmallVector<Index> indices =
      lifter.indicesAt(output.op.getMatchingIndexingMap(operand));
  int64_t along = kNoLoop;
  bool isReversed = false;
  for (auto [dim, index, size] :
       llvm::enumerate(indices, pad.getInput().getType().getShape())) {
    auto *affine = std::get_if<Affine>(&index);
    if (!affine || !isZeroInteger(affine->start))
      return std::nullopt;
    int64_t before = pad.getStart(dim);
    if (affine->steps[tap] == 0 && before == 0 &&
        size == pad.getType().getDimSize(dim))
      continue;
    if (std::exchange(affine->steps[tap], 0) != 1 ||
        affine->loops().size() != 1 || along != kNoLoop)
      return std::nullopt;
    along = affine->loops().front();
    isReversed = before == 0;
    if (affine->steps[along] != 1 || size < 1 || lengths[along] != size ||
        lengths[tap] < size || (!isReversed && before != lengths[tap] - 1))
      return std::nullopt;
  }
  if (along == kNoLoop)
    return std::nullopt;

  Lifted row = lifter.read(pad.getInput(), indices);
  auto turn = [&](const Lifted &value) {
    auto places = llvm::map_to_vector(value.loops, [&](int64_t loop) {
      Index place = loop == kNoLoop ? lifter.indexOf(b.getIndexAttr(0))
                                    : lifter.counterOf(loop);
      return loop != along
                 ? place
                 : lifter.compute<SubIOp>(
                       lifter.indexOf(b.getIndexAttr(lengths[along] - 1)),
                       place);
    });
    return isReversed ? lifter.read(value.tensor, places) : value;
  };
  row = turn(row);
  if (element.isFloat())
    row.tensor = buildFloatCast(b, row.tensor, element);
  return turn(lifter.scan(kind, row, along));
}

Lifted from_linalg::buildReduction(Lifter &lifter, const Output &output,
                                   ReduceKind kind, Value term, Type element) {
  if (std::optional<Lifted> scan =
          buildScan(lifter, output, kind, term, element))
    return *scan;
  Lifted terms = lifter.lift(term);
  if (isFp8(term.getType()))
    terms.tensor = buildFloatCast(lifter.b, terms.tensor, element);
  Lifted total = lifter.reduce(kind, terms, output.reduced, element);
  copyHints(output.op, total.tensor.getDefiningOp());
  return total;
}

//===----------------------------------------------------------------------===//
// Combiners
//===----------------------------------------------------------------------===//

namespace {

/// `next = combine(accumulator, term)`, in the steps where `mask` is `takesIf`.
struct Combination {
  Output output;
  Value next, term, mask;
  bool takesIf = true;

  Lifted build(Lifter &lifter) const;

private:
  Lifted reduce(Lifter &lifter, ReduceKind kind, Lifted terms) const;
  Lifted buildPlain(Lifter &lifter, ReduceKind kind) const;
  Lifted buildNumberExtreme(Lifter &lifter, ReduceKind kind) const;
  Lifted buildUnsignedExtreme(Lifter &lifter, ReduceKind kind) const;
  Lifted buildBitwise(Lifter &lifter, Operation *combiner) const;
  Lifted buildLogSumExp(Lifter &lifter) const;
  Lifted liftWide(Lifter &lifter) const;
};

} // namespace

std::optional<ReduceKind> from_linalg::plainKindOf(Operation *combiner) {
  using Kind = std::optional<ReduceKind>;
  if (combiner->getResult(0).getType().isInteger(1))
    return TypeSwitch<Operation *, Kind>(combiner)
        .Case<OrIOp, MaxUIOp, MinSIOp>([](auto) { return ReduceKind::Any; })
        .Case<AndIOp, MulIOp, MinUIOp, MaxSIOp>(
            [](auto) { return ReduceKind::All; })
        .Default(std::nullopt);
  return TypeSwitch<Operation *, Kind>(combiner)
      .Case<AddFOp, AddIOp>([](auto) { return ReduceKind::Sum; })
      .Case<MulFOp, MulIOp>([](auto) { return ReduceKind::Prod; })
      .Case<MaximumFOp, MaxSIOp>([](auto) { return ReduceKind::Max; })
      .Case<MinimumFOp, MinSIOp>([](auto) { return ReduceKind::Min; })
      .Default(std::nullopt);
}

Lifted Combination::reduce(Lifter &lifter, ReduceKind kind,
                           Lifted terms) const {
  ImplicitLocOpBuilder &b = lifter.b;
  if (mask) {
    Lifted nothing{buildSplat(
        b, identityOf(kind, getElementTypeOrSelf(terms.tensor)), {})};
    terms =
        lifter.map({terms, nothing, lifter.lift(mask)}, [&](ValueRange all) {
          return SelectOp::create(b, all[2], all[!takesIf], all[takesIf]);
        });
  }
  return lifter.reduce(kind, terms, output.reduced);
}

Lifted Combination::liftWide(Lifter &lifter) const {
  Lifted terms = lifter.lift(term);
  if (term.getType().isFloat() && !term.getType().isF64())
    terms.tensor =
        buildFloatCast(lifter.b, terms.tensor, lifter.b.getF32Type());
  return terms;
}

Lifted Combination::buildPlain(Lifter &lifter, ReduceKind kind) const {
  ImplicitLocOpBuilder &b = lifter.b;
  Type own = term.getType().isIndex() ? b.getI64Type() : term.getType();
  bool isAlone =
      !isFp8(own) && constantOf(output.init.get()) == identityOf(kind, own);
  bool rounds = kind == ReduceKind::Sum || kind == ReduceKind::Prod;
  Type wide = isFp8(own) || (own.isFloat(16) && rounds && !isAlone)
                  ? b.getF32Type()
                  : own;
  Lifted total =
      mask ? reduce(lifter, kind,
                    wide == own ? lifter.lift(term) : liftWide(lifter))
           : buildReduction(lifter, output, kind, term, wide);
  if (isAlone)
    return total;
  return lifter.map(
      {total, lifter.lift(output.accumulator)}, [&](ValueRange both) {
        if (wide == own)
          return buildPointwise(b, cast<OpResult>(next), both);
        return buildRounded(
            b,
            buildCombined(b, kind, both[0], buildFloatCast(b, both[1], wide)),
            own);
      });
}

/// NaN only if there is no number.
Lifted Combination::buildNumberExtreme(Lifter &lifter, ReduceKind kind) const {
  ImplicitLocOpBuilder &b = lifter.b;
  auto [terms, loops] =
      isFp8(term.getType()) ? liftWide(lifter) : lifter.lift(term);
  Value isNumber = CmpFOp::create(b, CmpFPredicate::ORD, terms, terms);
  Value worst =
      buildLike(b, terms, kind == ReduceKind::Max ? -INFINITY : INFINITY);
  Lifted total = reduce(lifter, kind,
                        {SelectOp::create(b, isNumber, terms, worst), loops});
  auto start = dyn_cast_if_present<FloatAttr>(constantOf(output.init.get()));
  if (start && !start.getValue().isNaN() && !isFp8(term.getType()))
    return total;
  return lifter.map({total, reduce(lifter, ReduceKind::Any, {isNumber, loops})},
                    [&](ValueRange both) {
                      return SelectOp::create(b, both[1], both[0],
                                              buildLike(b, both[0], NAN));
                    });
}

Lifted Combination::buildUnsignedExtreme(Lifter &lifter,
                                         ReduceKind kind) const {
  Lifted terms = lifter.lift(term);
  terms.tensor = buildSignFlipped(lifter.b, terms.tensor);
  Lifted total = reduce(lifter, kind, terms);
  return {buildSignFlipped(lifter.b, total.tensor), total.loops};
}

/// Reduces each bit on its own, along one more loop.
Lifted Combination::buildBitwise(Lifter &lifter, Operation *combiner) const {
  ImplicitLocOpBuilder &b = lifter.b;
  Lifted terms = lifter.lift(term);
  Type own = getElementTypeOrSelf(terms.tensor);
  Type word = own.isInteger(1) ? b.getI8Type() : own;
  terms.tensor = buildCast(b, terms.tensor, word);
  Lifter wider = lifter;
  int64_t bit = wider.addLoop(b.getIndexAttr(own.getIntOrFloatBitWidth()));
  Lifted places{buildCast(b, buildIota(b, 0, wider.sizes[bit]), word), {bit}};
  auto lowest = [&](Value words) {
    return AndIOp::create(b, words, buildLike(b, words, 1));
  };
  Lifted bits = wider.map({terms, places}, [&](ValueRange both) {
    return lowest(ShRUIOp::create(b, both[0], both[1]));
  });
  ReduceKind kind = isa<OrIOp>(combiner)    ? ReduceKind::Max
                    : isa<AndIOp>(combiner) ? ReduceKind::Min
                                            : ReduceKind::Sum;
  bits = wider.map({reduce(wider, kind, bits), places}, [&](ValueRange both) {
    return ShLIOp::create(b, lowest(both[0]), both[1]);
  });
  Lifted total = wider.reduce(ReduceKind::Sum, bits, bit);
  return {buildCast(b, total.tensor, own), total.loops};
}

Lifted Combination::buildLogSumExp(Lifter &lifter) const {
  ImplicitLocOpBuilder &b = lifter.b;
  Lifted terms = liftWide(lifter);
  auto [top, loops] = reduce(lifter, ReduceKind::Max, terms);
  Value isFinite = math::IsFiniteOp::create(b, top);
  Lifted shift{SelectOp::create(b, isFinite, top, buildLike(b, top, 0)), loops};
  Lifted sum = reduce(
      lifter, ReduceKind::Sum, lifter.map({terms, shift}, [&](ValueRange both) {
        return math::ExpOp::create(b, SubFOp::create(b, both[0], both[1]));
      }));
  return lifter.map({sum, shift}, [&](ValueRange both) {
    return AddFOp::create(b, math::LogOp::create(b, both[0]), both[1]);
  });
}

Lifted Combination::build(Lifter &lifter) const {
  Operation *combiner = next.getDefiningOp();
  bool isDirect =
      llvm::is_contained(combiner->getOperands(), output.accumulator);
  if (std::optional<ReduceKind> kind = plainKindOf(combiner); kind && isDirect)
    return buildPlain(lifter, *kind);
  ReduceKind kind =
      isa<MaxNumFOp, MaxUIOp>(combiner) ? ReduceKind::Max : ReduceKind::Min;
  Lifted total =
      !isDirect                             ? buildLogSumExp(lifter)
      : isa<MaxNumFOp, MinNumFOp>(combiner) ? buildNumberExtreme(lifter, kind)
      : isa<MaxUIOp, MinUIOp>(combiner)     ? buildUnsignedExtreme(lifter, kind)
                                            : buildBitwise(lifter, combiner);
  if (term.getType().isFloat())
    total.tensor = buildRounded(lifter.b, total.tensor, term.getType());
  Lifter last = lifter.fresh();
  last.bind(term, total);
  return last.lift(next);
}

/// The operand of the binary `op` that is not `known`; null if neither is.
static Value otherOperand(Operation *op, Value known) {
  if (!op || op->getNumOperands() != 2 ||
      !llvm::is_contained(op->getOperands(), known))
    return {};
  return op->getOperand(op->getOperand(0) == known);
}

template <typename Op>
static Value operandOf(Value value) {
  auto op = value ? value.getDefiningOp<Op>() : nullptr;
  return op ? op.getOperand() : Value();
}

/// The b of `max(a, b) + log1p(exp(-|a - b|))`, which may give `a + b` where
/// the difference is NaN.
static Value matchLogAddExp(Value value, Value a) {
  auto choice = value.getDefiningOp<SelectOp>();
  auto sum = (choice ? choice.getFalseValue() : value).getDefiningOp<AddFOp>();
  for (unsigned side : llvm::seq(sum ? 2U : 0U)) {
    Value b =
        otherOperand(sum->getOperand(side).getDefiningOp<MaximumFOp>(), a);
    Value gap =
        operandOf<math::AbsFOp>(operandOf<NegFOp>(operandOf<math::ExpOp>(
            operandOf<math::Log1pOp>(sum->getOperand(1 - side)))));
    if (!b || !gap || otherOperand(gap.getDefiningOp<SubFOp>(), a) != b ||
        b.getType().isF64())
      continue;
    auto test =
        choice ? choice.getCondition().getDefiningOp<CmpFOp>() : nullptr;
    if (!choice ||
        (test && otherOperand(test, gap) == gap &&
         llvm::is_contained({CmpFPredicate::UNE, CmpFPredicate::UNO},
                            test.getPredicate()) &&
         otherOperand(choice.getTrueValue().getDefiningOp<AddFOp>(), a) == b))
      return b;
  }
  return {};
}

Recipe from_linalg::findCombination(const Output &output) {
  Combination found{output, output.next};
  if (auto choice = output.next.getDefiningOp<SelectOp>();
      choice && output.dependence.isTerm(choice.getCondition()) &&
      llvm::is_contained(choice.getOperands(), output.accumulator)) {
    found.mask = choice.getCondition();
    found.takesIf = choice.getFalseValue() == output.accumulator;
    found.next = found.takesIf ? choice.getTrueValue() : choice.getFalseValue();
  }
  Operation *combiner = found.next.getDefiningOp();
  if (isa_and_present<AddFOp, AddIOp, MulFOp, MulIOp, MaximumFOp, MinimumFOp,
                      MaxNumFOp, MinNumFOp, MaxSIOp, MinSIOp, MaxUIOp, MinUIOp,
                      AndIOp, OrIOp, XOrIOp>(combiner))
    found.term = otherOperand(combiner, output.accumulator);
  if (!found.term)
    found.term = matchLogAddExp(found.next, output.accumulator);
  if (!found.term || !output.dependence.isTerm(found.term))
    return nullptr;
  return [=](Lifter &lifter) { return found.build(lifter); };
}
