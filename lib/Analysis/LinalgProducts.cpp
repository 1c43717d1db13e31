#include "raddle/Analysis/LinalgProducts.h"

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace raddle;

using linalg::LinalgOp;
using llvm::SmallBitVector;

BodyDependence::BodyDependence(LinalgOp op)
    : none{SmallBitVector(op.getNumLoops()),
           SmallBitVector(op->getNumOperands())},
      inputs(op.getNumDpsInputs()) {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    Sources &own = sources[op.getMatchingBlockArgument(operand)] = none;
    own.operands.set(operand->getOperandNumber());
    AffineMap map = op.getMatchingIndexingMap(operand);
    for (unsigned loop : llvm::seq(op.getNumLoops()))
      own.loops[loop] = map.isFunctionOfDim(loop);
  }
  for (Operation &step : *op.getBlock()) {
    Sources all = none;
    step.walk([&](Operation *inner) {
      if (auto index = dyn_cast<linalg::IndexOp>(inner);
          index && index->getParentOp() == op)
        all.loops.set(index.getDim());
      for (Value operand : inner->getOperands()) {
        all.loops |= loopsOf(operand);
        all.operands |= operandsOf(operand);
      }
    });
    for (Value result : step.getResults())
      sources[result] = all;
  }
}

SmallBitVector BodyDependence::loopsOf(Value scalar) const {
  return sources.lookup_or(scalar, none).loops;
}

SmallBitVector BodyDependence::operandsOf(Value scalar) const {
  return sources.lookup_or(scalar, none).operands;
}

bool BodyDependence::isTerm(Value scalar) const {
  return operandsOf(scalar).find_last() < static_cast<int>(inputs);
}

SmallBitVector raddle::keptLoopsOf(LinalgOp op, OpOperand &init) {
  SmallBitVector kept(op.getNumLoops());
  for (AffineExpr index : op.getMatchingIndexingMap(&init).getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(index))
      kept.set(loop.getPosition());
  return kept;
}

namespace {

class SumMatcher {
public:
  SumMatcher(LinalgOp op, const BodyDependence &dependence, OpOperand &init)
      : op(op), dependence(dependence), kept(keptLoopsOf(op, init)) {}

  /// Follows the sum from `next` back to `accumulator`.
  SmallVector<SumTerm> match(Value next, Value accumulator) {
    while (next != accumulator) {
      Operation *step = stepOf(next);
      if (!isa_and_present<arith::AddFOp, arith::AddIOp, arith::SubFOp,
                           arith::SubIOp, math::FmaOp>(step))
        return {};
      SmallVector<Value, 2> others(step->getOperands());
      bool subtracts = isa<arith::SubFOp, arith::SubIOp>(step);
      bool comesLast = isa<math::FmaOp>(step) ||
                       (!subtracts && dependence.isTerm(others.front()));
      next = comesLast ? others.back() : others.front();
      others.erase(comesLast ? others.end() - 1 : others.begin());
      if (!llvm::all_of(others, [&](Value x) { return dependence.isTerm(x); }))
        return {};
      if (step->hasAttr(RaddleDialect::kFlopsAttr))
        terms.push_back({.factors = others, .isNegated = subtracts});
      else
        addTerms(others, subtracts);
    }
    return terms;
  }

  /// Whether each factor lacks a loop of the result, and so is read again.
  bool reusesBoth(Value a, Value b) const {
    return lacked(a).any() && lacked(b).any();
  }

private:
  Operation *stepOf(Value value) const {
    return value.getParentBlock()->getParentOp() == op ? value.getDefiningOp()
                                                       : nullptr;
  }
  SmallBitVector lacked(Value factor) const {
    return kept & ~dependence.loopsOf(factor);
  }
  bool isSummed(Value factor) const {
    return dependence.loopsOf(factor).test(kept);
  }

  /// A sum within a term is taken apart only if that shows a product.
  void addTerms(ArrayRef<Value> factors, bool isNegated) {
    Operation *step = factors.size() == 1 ? stepOf(factors[0]) : nullptr;
    size_t before = terms.size();
    if (isa_and_present<arith::AddFOp, arith::AddIOp, arith::SubFOp,
                        arith::SubIOp, math::FmaOp, arith::NegFOp>(step) &&
        --budget >= 0) {
      SmallVector<Value, 3> operands(step->getOperands());
      if (operands.size() > 1)
        addTerms(ArrayRef(operands).drop_back(), isNegated);
      addTerms(operands.back(),
               isNegated !=
                   isa<arith::SubFOp, arith::SubIOp, arith::NegFOp>(step));
      if (llvm::any_of(llvm::drop_begin(terms, before),
                       std::mem_fn(&SumTerm::isProduct)))
        return;
      terms.truncate(before);
    }
    SumTerm term = factors.size() == 1 ? matchProduct(factors[0])
                                       : matchFactors(factors[0], factors[1]);
    if (!term.isProduct())
      term.factors.assign(factors.begin(), factors.end());
    term.isNegated = isNegated;
    terms.push_back(term);
  }

  SumTerm matchFactors(Value a, Value b) const {
    bool isDot = kept.size() == 1 && a != b;
    if (reusesBoth(a, b) || (isSummed(a) && isSummed(b) &&
                             (lacked(a).any() || lacked(b).any() || isDot)))
      return {.lhs = {a}, .rhs = {b}};
    return {};
  }

  SumTerm matchProduct(Value value) {
    while (isa_and_present<arith::ExtFOp>(stepOf(value)))
      value = value.getDefiningOp()->getOperand(0);
    Operation *step = stepOf(value);
    if (!isa_and_present<arith::MulFOp, arith::MulIOp, arith::DivFOp>(step) ||
        --budget < 0)
      return {};
    bool divides = isa<arith::DivFOp>(step);
    for (unsigned side : llvm::seq(divides ? 1U : 2U)) {
      Value inner = step->getOperand(side);
      OpOperand &outer = step->getOpOperand(1 - side);
      SumTerm term = lacked(inner).none() ? matchProduct(inner) : SumTerm();
      if (term.isProduct() && !isSummed(outer.get())) {
        term.scales.push_back(&outer);
        return term;
      }
      // A third factor joins the side that it lets be read again.
      for (auto *factors : {&term.rhs, &term.lhs}) {
        SmallBitVector shared = lacked(outer.get());
        for (Value factor : *factors)
          shared &= lacked(factor);
        if (term.isProduct() && !divides && shared.any()) {
          factors->push_back(outer.get());
          return term;
        }
      }
    }
    return divides ? SumTerm()
                   : matchFactors(step->getOperand(0), step->getOperand(1));
  }

  Operation *op;
  const BodyDependence &dependence;
  SmallBitVector kept;
  SmallVector<SumTerm> terms;
  /// Bounds the work on a body whose terms share their parts.
  int64_t budget = 256;
};

} // namespace

/// Null if the body cannot read the output `init`.
static Value accumulatorOf(LinalgOp op, OpOperand &init) {
  return init.getOperandNumber() < op.getBlock()->getNumArguments()
             ? op.getMatchingBlockArgument(&init)
             : Value();
}

SmallVector<SumTerm> raddle::matchSum(LinalgOp op,
                                      const BodyDependence &dependence,
                                      OpOperand &init) {
  if (keptLoopsOf(op, init).all())
    return {};
  return SumMatcher(op, dependence, init)
      .match(op.getMatchingYieldValue(&init)->get(), accumulatorOf(op, init));
}

std::optional<int64_t> raddle::countProducts(LinalgOp op) {
  if (op.getNumReductionLoops() == 0)
    return 0;
  BodyDependence dependence(op);
  int64_t count = 0;
  for (OpOperand &init : op.getDpsInitsMutable()) {
    SmallVector<SumTerm> terms = matchSum(op, dependence, init);
    count += llvm::count_if(terms, std::mem_fn(&SumTerm::isProduct));
    // A product that is, say, clamped at each step.
    SumMatcher matcher(op, dependence, init);
    auto addsProduct = [&](Operation &step) {
      return isa<arith::AddFOp, arith::AddIOp>(step) &&
             !dependence.isTerm(step.getResult(0)) &&
             llvm::any_of(step.getOperands(), [&](Value term) {
               Operation *times = term.getDefiningOp();
               return isa_and_present<arith::MulFOp, arith::MulIOp>(times) &&
                      matcher.reusesBoth(times->getOperand(0),
                                         times->getOperand(1));
             });
    };
    if (terms.empty() && op.getNumDpsInits() == 1 &&
        llvm::any_of(*op.getBlock(), addsProduct))
      return std::nullopt;
  }
  return count;
}
