#include "SoftmaxMatch.h"

#include "SimplifySdpa.h"

using namespace mlir;
using namespace raddle;

bool raddle::castsWithin(Operation *op, Type type) {
  auto isEither = [&](Value x) {
    return getElementTypeOrSelf(x) == type || getElementTypeOrSelf(x).isF32();
  };
  return isa_and_present<arith::ExtFOp, arith::TruncFOp>(op) &&
         isEither(op->getOperand(0)) && isEither(op->getResult(0));
}

SoftmaxMatch::SoftmaxMatch(GraphEditor &editor, Value weights, int64_t dim)
    : editor(editor), sizes(editor.sizes), keys(sizes.sizeOf(weights, dim)),
      inner(sizes.context().product(
          ArrayRef<Expr>(sizes.sizesOf(weights)).drop_front(dim + 1))),
      rounded(getElementTypeOrSelf(weights)) {}

bool SoftmaxMatch::runsAlong(Value tensor, int64_t dim) {
  Exprs shape = sizes.sizesOf(tensor);
  return shape[dim] == keys &&
         sizes.context().product(ArrayRef(shape).drop_front(dim + 1)) == inner;
}

bool SoftmaxMatch::keepsRows(Operation *op) {
  auto hasRows = [&](Value tensor) {
    return llvm::any_of(llvm::seq(tensorType(tensor).getRank()),
                        [&](int64_t dim) { return runsAlong(tensor, dim); });
  };
  return editor.keepsOrder(op) && hasRows(op->getOperand(0)) &&
         hasRows(op->getResult(0));
}

Value SoftmaxMatch::skipWhile(Value value,
                              function_ref<bool(Operation *)> skips) {
  while (value && skips(value.getDefiningOp())) {
    matched.insert(value.getDefiningOp());
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

Value SoftmaxMatch::skipExact(Value rows) {
  return skipWhile(rows, [&](Operation *op) {
    return keepsRows(op) || isa_and_present<arith::ExtFOp>(op);
  });
}

/// The kernel rounds the weights as well.
Value SoftmaxMatch::skipRounding(Value rows) {
  return skipWhile(rows, [&](Operation *op) {
    return keepsRows(op) || castsWithin(op, rounded);
  });
}

Value SoftmaxMatch::skipReshapes(Value tensor) {
  return skipWhile(tensor,
                   [&](Operation *op) { return editor.keepsOrder(op); });
}

/// The tensor, with an element for each row, that `rows` repeats along them.
Value SoftmaxMatch::perRow(Value rows) {
  auto broadcast = take<BroadcastOp>(skipRounding(rows));
  if (!broadcast)
    return keys == 1 ? skipReshapes(skipRounding(rows)) : Value();
  Value input = broadcast.getInput();
  SmallVector<int64_t> shape(
      broadcast.getType().getRank() - tensorType(input).getRank(), 1);
  llvm::append_range(shape, tensorType(input).getShape());
  if (sizes.elementsOf(input) * keys != sizes.elementsOf(broadcast) ||
      llvm::none_of(llvm::seq(std::ssize(shape)), [&](int64_t dim) {
        return shape[dim] == 1 && runsAlong(broadcast, dim);
      }))
    return {};
  return skipWhile(input, [&](Operation *op) {
    return editor.keepsOrder(op) || castsWithin(op, rounded);
  });
}

/// The rows that `value` reduces with `kind`.
Value SoftmaxMatch::reduced(Value value, ReduceKind kind) {
  auto reduce = take<ReduceOp>(skipReshapes(value));
  return reduce && reduce.getKind() == kind && reduce.getDims().size() == 1 &&
                 runsAlong(reduce.getInput(), reduce.getDims().front())
             ? reduce.getInput()
             : Value();
}

/// A NaN makes its whole row NaN, even if the maximum skips it.
Value SoftmaxMatch::skipNanFilter(Value rows) {
  auto choice = rows ? rows.getDefiningOp<arith::SelectOp>() : nullptr;
  auto test =
      choice ? choice.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  if (!test || test.getPredicate() != arith::CmpFPredicate::ORD ||
      llvm::count(test.getOperands(), choice.getTrueValue()) != 2 ||
      uniformFloatOf(choice.getFalseValue()) != kHiddenScore)
    return rows;
  matched.insert_range(ArrayRef<Operation *>{choice, test});
  return choice.getTrueValue();
}

/// Steps over a maximum with a constant, and gives that.
std::optional<double> SoftmaxMatch::takeFloor(Value &value, bool skipsNan) {
  Operation *maximum = take<arith::MaximumFOp>(value);
  if (!maximum && skipsNan)
    maximum = take<arith::MaxNumFOp>(value);
  for (unsigned side : llvm::seq(maximum ? 2U : 0U))
    if (auto floor = uniformFloatOf(maximum->getOperand(1 - side))) {
      value = skipReshapes(maximum->getOperand(side));
      return floor;
    }
  return std::nullopt;
}

static double lowestOf(Value tensor) {
  return APFloat::getLargest(
             cast<FloatType>(getElementTypeOrSelf(tensor)).getFloatSemantics(),
             /*Negative=*/true)
      .convertToDouble();
}

/// Matches `e / sum(e)` for `e = exp(x - max(x))`, and gives x.
Value SoftmaxMatch::matchExpandedSoftmax(Value weights) {
  Operation *op = weights.getDefiningOp();
  if (!isa_and_present<arith::DivFOp, arith::MulFOp>(op))
    return {};
  matched.insert(op);
  Value total = perRow(op->getOperand(1));
  if (isa<arith::MulFOp>(op)) {
    auto inverse = take<arith::DivFOp>(total);
    if (!inverse || uniformFloatOf(inverse.getLhs()) != 1)
      return {};
    total = skipReshapes(inverse.getRhs());
  }
  std::optional<double> leastTotal = takeFloor(total, /*skipsNan=*/false);
  Value summed = reduced(total, ReduceKind::Sum);
  auto exp = take<math::ExpOp>(skipRounding(op->getOperand(0)));
  if (!summed || !exp || getElementTypeOrSelf(exp).isF64() ||
      skipRounding(summed) != exp)
    return {};
  auto shifted = take<arith::SubFOp>(skipExact(exp.getOperand()));
  Value top = shifted ? perRow(shifted.getRhs()) : Value();
  double leastTop = takeFloor(top, /*skipsNan=*/true).value_or(kHiddenScore);
  Value compared = skipNanFilter(reduced(top, ReduceKind::Max));
  // Only a row of -inf has a total below 1.
  if (!compared || skipExact(compared) != skipExact(shifted.getLhs()) ||
      !(leastTop <= lowestOf(skipExact(compared))) ||
      !(leastTotal.value_or(0) <= 1))
    return {};
  zeroesMaskedRows = leastTop != kHiddenScore && leastTotal > 0;
  return skipExact(compared);
}

/// Whether `flags` hold in the rows of `input` that are all -inf.
bool SoftmaxMatch::findsMaskedRows(Value flags, Value input) {
  auto skipNegations = [&](Value &flag) {
    bool isNegated = false;
    for (; flag && negatedFlagOf(flag); isNegated = !isNegated) {
      matched.insert(flag.getDefiningOp());
      flag = skipReshapes(negatedFlagOf(flag));
    }
    return isNegated;
  };
  Value row = perRow(flags);
  bool findsOthers = skipNegations(row);
  Value each = reduced(row, findsOthers ? ReduceKind::Any : ReduceKind::All);
  bool isNegated = skipNegations(each);
  auto compare = take<arith::CmpFOp>(each);
  return compare && uniformFloatOf(compare.getRhs()) == kHiddenScore &&
         compare.getPredicate() == (isNegated == findsOthers
                                        ? arith::CmpFPredicate::OEQ
                                        : arith::CmpFPredicate::UNE) &&
         skipExact(compare.getLhs()) == input;
}

/// Whether `choice` replaces the weights that are NaN, which is how PyTorch
/// writes its rule for masked rows into ONNX.
bool SoftmaxMatch::findsNans(arith::SelectOp choice) {
  auto test = take<arith::CmpFOp>(choice.getCondition());
  return mayZeroNanRows && test &&
         llvm::is_contained(
             {arith::CmpFPredicate::UNE, arith::CmpFPredicate::UNO},
             test.getPredicate()) &&
         llvm::count(test.getOperands(), choice.getFalseValue()) == 2;
}

Value SoftmaxMatch::matchWeights(Value weights) {
  weights = skipRounding(weights);
  if (auto choice = take<arith::SelectOp>(weights)) {
    Value input = uniformFloatOf(choice.getTrueValue()) == 0
                      ? matchWeights(choice.getFalseValue())
                      : Value();
    zeroesMaskedRows = true;
    if (!input || findsMaskedRows(choice.getCondition(), input))
      return input;
    zeroesNanRows = findsNans(choice);
    return zeroesNanRows ? input : Value();
  }
  auto softmax = take<SoftmaxOp>(weights);
  if (!softmax)
    return matchExpandedSoftmax(weights);
  zeroesMaskedRows = softmax.getZeroMaskedRows();
  return runsAlong(softmax, softmax.getDimAttr().getInt())
             ? skipExact(softmax.getInput())
             : Value();
}

Value SoftmaxMatch::matchWeightsWithSink(Value weights) {
  auto slice = take<SliceOp>(skipRounding(weights));
  if (!slice || !slice.getOffsets().empty() || slice.getType().getRank() == 0)
    return {};
  int64_t last = slice.getType().getRank() - 1;
  Exprs shape = sizes.sizesOf(slice);
  shape.back() = keys + 1;
  if (!runsAlong(slice, last) || slice.getStep(last) != 1 ||
      slice.getStaticOffsets().back() != 0 ||
      sizes.sizesOf(slice.getInput()) != shape ||
      llvm::any_of(llvm::seq(last),
                   [&](int64_t dim) { return slice.getStep(dim) != 1; }))
    return {};
  SoftmaxMatch longer(editor, slice.getInput(), last);
  longer.rounded = rounded;
  Value input = longer.matchWeights(slice.getInput());
  // Models subtract the maximum, which changes no weight.
  if (auto shifted = longer.take<arith::SubFOp>(longer.skipRounding(input))) {
    input = longer.skipExact(shifted.getLhs());
    Value compared =
        longer.reduced(longer.perRow(shifted.getRhs()), ReduceKind::Max);
    if (longer.skipExact(compared) != input)
      return {};
  }
  auto both = longer.take<ConcatOp>(input);
  if (!both || longer.zeroesMaskedRows || both.getInputs().size() != 2 ||
      sizes.sizesOf(both) != shape || both.getDimAttr().getInt() != last ||
      sizes.sizeOf(both.getInputs()[1], last) != 1)
    return {};
  matched.insert_range(longer.matched);
  sink = both.getInputs()[1];
  zeroesMaskedRows = true;
  return skipExact(both.getInputs()[0]);
}

/// Whether `shift` is the maximum of each row of `input`, but for a guard
/// against infinities.
bool SoftmaxMatch::takeShift(Value shift, Value input) {
  Operation *op = skipReshapes(shift).getDefiningOp();
  if (isa_and_present<ReduceOp>(op))
    return skipExact(reduced(shift, ReduceKind::Max)) == input;
  auto choice = dyn_cast_if_present<arith::SelectOp>(op);
  auto test = choice ? take<arith::CmpFOp>(choice.getCondition()) : nullptr;
  if (!test || test.getPredicate() != arith::CmpFPredicate::OEQ ||
      !std::isinf(uniformFloatOf(test.getRhs()).value_or(0)) ||
      uniformFloatOf(choice.getTrueValue()) != 0)
    return false;
  matched.insert(choice);
  auto magnitude = take<math::AbsFOp>(test.getLhs());
  Value top = choice.getFalseValue();
  return skipReshapes(magnitude ? magnitude.getOperand() : test.getLhs()) ==
             skipReshapes(top) &&
         takeShift(top, input);
}

/// Matches `log(sum(exp(input - shift))) + shift`.
bool SoftmaxMatch::isLogSumExp(arith::AddFOp sum, Value input) {
  matched.insert(sum);
  auto log = take<math::LogOp>(skipReshapes(sum.getLhs()));
  auto exp = take<math::ExpOp>(
      log ? skipExact(reduced(log.getOperand(), ReduceKind::Sum)) : Value());
  auto shifted =
      exp ? take<arith::SubFOp>(skipExact(exp.getOperand())) : nullptr;
  if (!shifted || skipExact(shifted.getLhs()) != input)
    return false;
  Value shift = perRow(shifted.getRhs());
  return shift == skipReshapes(sum.getRhs()) && takeShift(shift, input);
}

Value SoftmaxMatch::findLogSumExp(Value input) {
  constexpr size_t kMostSearched = 64;
  llvm::SetVector<Operation *> users(input.user_begin(), input.user_end());
  for (size_t next = 0; next < std::min(users.size(), kMostSearched); ++next) {
    Operation *op = users[next];
    SoftmaxMatch trial = *this;
    if (auto sum = dyn_cast<arith::AddFOp>(op);
        sum && trial.isLogSumExp(sum, input)) {
      matched = trial.matched;
      return sum;
    }
    if (isPointwise(op) || isView(op) || isa<ReduceOp>(op))
      users.insert_range(op->getUsers());
  }
  return {};
}
