#include "SimplifySdpa.h"

#include "raddle/Analysis/Indexing.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace raddle;

/// Masks are small expressions. This bounds the work on one that is not.
static constexpr int64_t kMostOps = 256;

//===----------------------------------------------------------------------===//
// Repeated heads
//===----------------------------------------------------------------------===//

/// `tensor` with one of each run of equal entries along `axis`; null unless a
/// broadcast makes such runs.
static Value withoutRepeats(GraphEditor &editor, Value tensor, int64_t axis) {
  Exprs shape = editor.sizes.sizesOf(tensor);
  Value source = editor.skipReshapes(tensor);
  auto transpose = source.getDefiningOp<TransposeOp>();
  if (transpose && editor.sizes.sizesOf(source) == shape) {
    ArrayRef<int64_t> order = transpose.getPermutation();
    Value input = withoutRepeats(editor, transpose.getInput(), order[axis]);
    return input ? TransposeOp::create(editor.b, input, order) : input;
  }
  auto broadcast = source.getDefiningOp<BroadcastOp>();
  if (!broadcast)
    return {};
  Exprs to = editor.sizes.sizesOf(source);
  Exprs from = editor.sizes.sizesOf(broadcast.getInput());
  ExprContext &context = editor.sizes.context();
  from.insert(from.begin(), to.size() - from.size(), context.constant(1));
  size_t dim = llvm::mismatch(from, to).first - from.begin();
  auto after = [](ArrayRef<Expr> all, size_t n) { return all.slice(n + 1); };
  if (after(from, dim) != after(to, dim) ||
      context.product(after(to, dim)) != context.product(after(shape, axis)) ||
      to[dim].asConstant() <= 0 || mod(shape[axis], to[dim]) != 0)
    return {};
  shape[axis] = floorDiv(shape[axis], to[dim]);
  return editor.canBuild(shape) ? editor.reshape(broadcast.getInput(), shape)
                                : Value();
}

void raddle::shareHeads(GraphEditor &editor, SdpaOp op) {
  for (OpOperand *cache : {&op.getKeyMutable(), &op.getValueMutable()}) {
    Value repeated = cache->get();
    if (Value shared = withoutRepeats(editor, repeated,
                                      tensorType(repeated).getRank() - 3)) {
      cache->set(shared);
      editor.discard(repeated);
    }
  }
}

void raddle::gatherBeforeWidening(SdpaOp op) {
  for (Value cache : {op.getKey(), op.getValue()}) {
    auto gather = stripViews(cache).getDefiningOp<GatherOp>();
    if (!gather || isInKernel(op))
      continue;
    SmallVector<Operation *> casts;
    Value pool = gather.getSource();
    for (; isa_and_present<arith::ExtFOp, arith::TruncFOp, arith::SIToFPOp>(
             pool.getDefiningOp());
         pool = casts.back()->getOperand(0))
      casts.push_back(pool.getDefiningOp());
    if (tensorType(pool).getElementTypeBitWidth() != 8 || casts.empty())
      continue;
    IRRewriter b(gather);
    auto redo = [&](Operation *old, Value input, Value typeOf) {
      Operation *made = b.clone(*old);
      made->setOperand(0, input);
      made->getResult(0).setType(
          gather.getType().clone(tensorType(typeOf).getElementType()));
      return made->getResult(0);
    };
    Value pages = redo(gather, pool, pool);
    for (Operation *cast : llvm::reverse(casts))
      pages = redo(cast, pages, cast->getResult(0));
    b.replaceOp(gather, pages);
    for (Operation *cast : casts)
      if (cast->use_empty())
        cast->erase();
  }
}

//===----------------------------------------------------------------------===//
// Conditions on indices
//===----------------------------------------------------------------------===//

static Exprs shapeOfScores(SizeAnalysis &sizes, SdpaOp op) {
  Exprs shape = sizes.sizesOf(op.getQuery());
  shape.back() = sizes.sizesOf(op.getKey()).end()[-2];
  return shape;
}

namespace {

/// The variables of one score of an op.
struct ScoreIndex {
  ScoreIndex(SizeAnalysis &sizes, SdpaOp op)
      : ScoreIndex(sizes, shapeOfScores(sizes, op)) {
    lengths = op.getLengths();
  }

  ScoreIndex(SizeAnalysis &sizes, const Exprs &shape)
      : sizes(sizes), queries(shape.end()[-2]), keys(shape.back()) {
    for (Expr size : shape)
      all.push_back(sizes.context().variable("score", size));
    query = all.end()[-2];
    key = all.back();
    length = sizes.context().size("length");
  }

  /// The lengths, if the element of `tensor` at `index` is this sequence's one
  /// after the check that the decomposition gives it.
  Value lengthsIn(Value tensor, Exprs index) const;
  /// The element of an i64 tensor as a formula, or null.
  Expr read(Value tensor, const Exprs &index) const {
    return formulaOf(sizes, tensor, index, /*takesNarrow=*/false,
                     [&](Value unknown, const Exprs &at) {
                       return lengths && lengthsIn(unknown, at) == lengths
                                  ? length
                                  : Expr();
                     });
  }

  SizeAnalysis &sizes;
  Value lengths;
  Exprs all;
  Expr query, key, queries, keys, length;
};

} // namespace

Value ScoreIndex::lengthsIn(Value tensor, Exprs index) const {
  skipViews(sizes, tensor, index);
  auto clamp = tensor.getDefiningOp<arith::MinSIOp>();
  if (!clamp || formulaOf(sizes, clamp.getRhs(), index) != keys)
    return {};
  skipViews(sizes, tensor = clamp.getLhs(), index);
  auto check = tensor.getDefiningOp<CheckOp>();
  auto fits =
      check ? check.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  Exprs sequence(llvm::drop_end(all, 3));
  if (!fits || fits.getPredicate() != arith::CmpIPredicate::ule ||
      fits.getLhs() != check.getInput() ||
      formulaOf(sizes, fits.getRhs(), index) != keys ||
      index.size() > sequence.size() ||
      index != broadcastIndex(tensor, sequence))
    return {};
  auto wider = check.getInput().getDefiningOp<arith::ExtSIOp>();
  return wider && getElementTypeOrSelf(wider.getIn()).isInteger(32)
             ? wider.getIn()
             : Value(check.getInput());
}

/// A formula that is at least 0 just where `flag` holds; null if there is none.
static Expr marginOf(const ScoreIndex &score, Value flag, const Exprs &index) {
  SizeAnalysis &sizes = score.sizes;
  Operation *op = flag.getDefiningOp();
  if (auto uniform = dyn_cast_if_present<BoolAttr>(uniformValueOf(flag)))
    return sizes.context().constant(uniform.getValue() ? 0 : -1);
  if (isView(op))
    return marginOf(score, op->getOperand(0),
                    operandIndex(sizes, op, op->getOperand(0), index));
  if (Value opposite = negatedFlagOf(flag)) {
    Expr margin = marginOf(score, opposite, index);
    return margin ? margin * -1 - 1 : margin;
  }
  auto compare = dyn_cast_if_present<arith::CmpIOp>(op);
  Expr lhs = compare ? score.read(compare.getLhs(), index) : Expr();
  Expr rhs = lhs ? score.read(compare.getRhs(), index) : Expr();
  if (!rhs)
    return {};
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = compare.getPredicate();
  if (predicate == eq || predicate == ne ||
      (llvm::is_contained({ult, ule, ugt, uge}, predicate) &&
       std::min(lhs.range().lower, rhs.range().lower) < 0))
    return {};
  bool isBelow = llvm::is_contained({slt, sle, ult, ule}, predicate);
  bool isStrict = llvm::is_contained({slt, sgt, ult, ugt}, predicate);
  return (isBelow ? rhs - lhs : lhs - rhs) - isStrict;
}

/// Likewise for all of several. Without a sign, one comparison has two sides.
static Exprs marginsOf(const ScoreIndex &score, Value flag,
                       const Exprs &index) {
  auto alone = [&] {
    Expr margin = marginOf(score, flag, index);
    return margin ? Exprs{margin} : Exprs();
  };
  auto compare = flag.getDefiningOp<arith::CmpIOp>();
  if (!compare || compare.getPredicate() != arith::CmpIPredicate::ult)
    return alone();
  auto bound =
      dyn_cast_if_present<IntegerAttr>(uniformValueOf(compare.getRhs()));
  Expr value = score.read(compare.getLhs(), index);
  if (value && bound && bound.getInt() == INT64_MAX)
    return {value};
  if (value && bound && llvm::isUInt<30>(bound.getInt()))
    return {value, value * -1 + (bound.getInt() - 1)};
  return alone();
}

static bool alwaysHolds(Expr margin) {
  return margin && isAtMost(margin.context().constant(0), margin);
}

/// Rebuilds the conjunction `mask` without the terms whose margins `absorb`
/// takes. Returns null if none is left.
static Value withoutTerms(GraphEditor &editor, const ScoreIndex &score,
                          Value mask, const Exprs &index,
                          function_ref<bool(Expr)> absorb, int64_t &budget) {
  Operation *op = mask.getDefiningOp();
  if (--budget < 0)
    return mask;
  if (!isView(op) && !isa_and_present<arith::AndIOp>(op)) {
    Exprs margins = marginsOf(score, mask, index);
    return !margins.empty() && llvm::all_of(margins, absorb) ? Value() : mask;
  }
  auto rest = [&](Value operand) {
    return withoutTerms(editor, score, operand,
                        operandIndex(editor.sizes, op, operand, index), absorb,
                        budget);
  };
  Value first = rest(op->getOperand(0));
  if (isView(op))
    return first ? editor.repeatView(op, first) : first;
  Value second = rest(op->getOperand(1));
  if (!first || !second)
    return first ? first : second;
  return llvm::equal(op->getOperands(), ValueRange{first, second})
             ? mask
             : arith::AndIOp::create(editor.b, first, second);
}

static Value withoutTerms(GraphEditor &editor, const ScoreIndex &score,
                          Value mask, const Exprs &index,
                          function_ref<bool(Expr)> absorb) {
  int64_t budget = kMostOps;
  Value rest = withoutTerms(editor, score, mask, index, absorb, budget);
  if (rest)
    editor.discard(rest);
  return rest;
}

static void setMask(GraphEditor &editor, SdpaOp op, Value mask) {
  editor.discard(op.getMask());
  if (mask)
    op.getMaskMutable().assign(mask);
  else
    op.getMaskMutable().clear();
}

/// Takes `lengths` from values that are zeroed past them, if the mask hides
/// those keys as well.
static void absorbLengths(GraphEditor &editor, SdpaOp op, ScoreIndex &score) {
  auto choice =
      editor.skipReshapes(op.getValue()).getDefiningOp<arith::SelectOp>();
  auto exists =
      choice ? choice.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  Exprs shape = editor.sizes.sizesOf(op.getValue());
  if (!exists || op.getLengths() || op.getFromEnd() ||
      uniformFloatOf(choice.getFalseValue()) != 0 || !editor.canBuild(shape))
    return;
  Exprs index = score.all;
  index.end()[-2] = score.key;
  for (size_t dim : {shape.size() - 3, shape.size() - 1})
    index[dim] = editor.sizes.context().variable("value", shape[dim]);
  Value value = op.getValue();
  skipViews(editor.sizes, value, index = broadcastIndex(value, index));
  score.lengths = score.lengthsIn(exists.getRhs(), index);
  Expr margin = score.length - score.key - 1;
  bool isHidden = false;
  withoutTerms(editor, score, op.getMask(),
               broadcastIndex(op.getMask(), score.all), [&](Expr term) {
                 isHidden |= term == margin;
                 return false;
               });
  if (!score.lengths || !isHidden || marginOf(score, exists, index) != margin) {
    score.lengths = nullptr;
    return;
  }
  editor.discard(op.getValue());
  op.getValueMutable().assign(editor.reshape(choice.getTrueValue(), shape));
  op.getLengthsMutable().assign(score.lengths);
}

void raddle::absorbBand(GraphEditor &editor, SdpaOp op) {
  Value mask = op.getMask();
  if (!mask || !tensorType(mask).getElementType().isInteger(1))
    return;
  ScoreIndex score(editor.sizes, op);
  absorbLengths(editor, op, score);
  Expr end = op.getLengths() ? score.length : score.keys;
  Expr extra = end - score.queries;
  Expr age = score.query - score.key;
  auto small = [](Expr distance) {
    std::optional<int64_t> number = distance.asConstant();
    return number && llvm::isInt<24>(*number) ? number : std::nullopt;
  };
  auto isGiven = [&](Expr margin) {
    return alwaysHolds(margin) || margin == end - score.key - 1;
  };
  // The diagonal comes first, and takes its term out only in the second pass.
  auto takeDiagonal = [&](Expr margin) {
    if (op.getCausal() || isGiven(margin))
      return false;
    std::optional<int64_t> offset = small(margin - age);
    if (!offset) {
      offset = small(margin - age - extra);
      op.setFromEnd(offset.has_value());
    }
    op.setCausal(offset.has_value());
    if (offset.value_or(0) != 0)
      op.setOffset(*offset);
    return false;
  };
  auto isImplied = [&](Expr margin) {
    if (isGiven(margin))
      return true;
    // A single query's diagonal is the end of its sequence, and so was given.
    if (!op.getCausal() && op.getLengths() && score.queries == 1 &&
        small(margin + age + extra + 1) > 0) {
      op.setCausal(true);
      op.setFromEnd(true);
    }
    if (!op.getCausal())
      return false;
    Expr diagonal = age + op.getOffsetValue() + extra * op.getFromEnd();
    std::optional<int64_t> window = small(margin + diagonal + 1);
    if (window <= 0)
      return alwaysHolds(margin - diagonal);
    op.setWindow(std::min<int64_t>(*window, op.getWindow().value_or(*window)));
    return true;
  };
  Exprs index = broadcastIndex(mask, score.all);
  withoutTerms(editor, score, mask, index, takeDiagonal);
  setMask(editor, op, withoutTerms(editor, score, mask, index, isImplied));
}

//===----------------------------------------------------------------------===//
// Float masks
//===----------------------------------------------------------------------===//

bool raddle::onlyHides(Value mask, double most) {
  Operation *op = stripViews(mask).getDefiningOp();
  if (isa_and_present<arith::ExtFOp>(op))
    return onlyHides(op->getOperand(0), most);
  if (auto additive = dyn_cast_if_present<AdditiveMaskOp>(op))
    return !additive.getMask() ||
           additive.getMask().getType().getElementType().isInteger(1);
  return isa_and_present<arith::SelectOp>(op) &&
         llvm::all_of(op->getOperands().drop_front(), [&](Value choice) {
           std::optional<double> number = uniformFloatOf(choice);
           return number && (*number == 0 || *number <= most);
         });
}

/// Whether each query is known to have a key for which `flags`, at `index`, is
/// `wanted`.
static bool isInEveryRow(GraphEditor &editor, const ScoreIndex &score,
                         Value flags, const Exprs &index, bool wanted) {
  // Try the first key, and those on the two diagonals.
  Exprs witnesses = {editor.sizes.context().constant(0)};
  if (isAtMost(score.queries, score.keys))
    witnesses.append({score.query, score.query + score.keys - score.queries});
  return llvm::any_of(witnesses, [&](Expr witness) {
    auto holds = [&](Expr margin) {
      return margin && alwaysHolds(margin.substitute([&](const Atom &symbol) {
               return symbol.self == score.key ? witness : Expr();
             }));
    };
    if (wanted)
      return !withoutTerms(editor, score, flags, index, holds);
    Expr margin = marginOf(score, flags, index);
    return margin && holds(margin * -1 - 1);
  });
}

bool raddle::isInEveryRow(GraphEditor &editor, Value flags, bool wanted) {
  if (tensorType(flags).getRank() < 2)
    return false;
  ScoreIndex score(editor.sizes, editor.sizes.sizesOf(flags));
  return ::isInEveryRow(editor, score, flags, score.all, wanted);
}

/// Whether `mask` chooses between 0 and a number so low that it acts as -inf in
/// a row that has a 0, and every row is known to have one.
static bool actsAsFlags(GraphEditor &editor, SdpaOp op) {
  Value mask = op.getMask();
  if (op.getCausal() || op.getLengths() || !op.getScoreInputs().empty() ||
      !onlyHides(mask, highestFill(tensorType(mask).getElementType())))
    return false;
  ScoreIndex score(editor.sizes, op);
  Exprs index = broadcastIndex(mask, score.all);
  Operation *source = mask.getDefiningOp();
  for (; !isa<arith::SelectOp, AdditiveMaskOp>(source);
       source = source->getOperand(0).getDefiningOp())
    index = operandIndex(editor.sizes, source, source->getOperand(0), index);
  auto choice = dyn_cast<arith::SelectOp>(source);
  if (!choice || !isTensor(choice.getCondition()))
    return false;
  bool showsIf = uniformFloatOf(choice.getTrueValue()) == 0;
  return (showsIf || uniformFloatOf(choice.getFalseValue()) == 0) &&
         ::isInEveryRow(editor, score, choice.getCondition(), index, showsIf);
}

namespace {

/// Takes a float mask apart. Numbers up to `most` hide their keys.
struct MaskSplitter {
  /// Where the mask hides nothing, and what it adds there. Both have its shape,
  /// and are null for everywhere and for nothing.
  struct Parts {
    Value keep, bias;
  };

  Parts split(Value mask) {
    if (uniformFloatOf(mask) == 0)
      return {};
    Operation *op = mask.getDefiningOp();
    Parts parts = op && --budget >= 0 ? splitOp(op) : Parts();
    return parts.keep ? parts : Parts{{}, mask};
  }

  Parts splitOp(Operation *op) {
    if (auto additive = dyn_cast<AdditiveMaskOp>(op))
      return splitAdditive(additive);
    if (auto choice = dyn_cast<arith::SelectOp>(op);
        choice && isTensor(choice.getCondition()))
      return splitChoice(choice);
    if (!isView(op) && !isa<arith::ExtFOp, arith::AddFOp>(op))
      return {};
    Parts parts = split(op->getOperand(0));
    if (isa<arith::AddFOp>(op))
      return sum(parts, split(op->getOperand(1)));
    if (parts.keep && parts.bias)
      parts.bias = isView(op)
                       ? editor.repeatView(op, parts.bias)
                       : buildFloatCast(b, parts.bias,
                                        getElementTypeOrSelf(op->getResult(0)));
    if (parts.keep && isView(op))
      parts.keep = editor.repeatView(op, parts.keep);
    return parts;
  }

  Parts splitChoice(arith::SelectOp choice) {
    auto hides = [&](Value x) { return uniformFloatOf(x).value_or(0) <= most; };
    Value flag = choice.getCondition();
    if (hides(choice.getFalseValue()))
      return sum({flag, {}}, split(choice.getTrueValue()));
    if (!hides(choice.getTrueValue()))
      return {};
    Value opposite = negatedFlagOf(flag);
    if (!opposite)
      opposite = arith::XOrIOp::create(
          b, flag, buildSplat(b, b.getBoolAttr(true), buildSizes(b, flag)));
    return sum({opposite, {}}, split(choice.getFalseValue()));
  }

  Parts splitAdditive(AdditiveMaskOp op) {
    Parts parts;
    Type flags = op.getType().clone(b.getI1Type());
    if (Value mask = op.getMask()) {
      bool isFlags = tensorType(mask).getElementType().isInteger(1);
      if (!isFlags && !op.getCausal())
        return {};
      if (!isFlags)
        mask = buildFloatCast(b, mask, b.getF32Type());
      (isFlags ? parts.keep : parts.bias) = BroadcastOp::create(
          b, isFlags ? flags : op.getType(), mask, op.getSizes());
    }
    if (!op.getCausal())
      return parts;
    auto iota = [&](int64_t fromLast) {
      return IotaOp::create(b, op.getType().clone(b.getI64Type()),
                            op.getSizes(), op.getType().getRank() - fromLast);
    };
    Value key = iota(1);
    return sum(
        {arith::CmpIOp::create(b, arith::CmpIPredicate::sle, key, iota(2)), {}},
        parts);
  }

  /// Builds nothing unless one of the two hides something.
  Parts sum(Parts x, Parts y) {
    if (!x.keep && !y.keep)
      return {};
    if (x.keep && y.keep)
      x.keep = arith::AndIOp::create(b, x.keep, y.keep);
    if (x.bias && y.bias)
      x.bias = arith::AddFOp::create(b, x.bias, y.bias);
    return {x.keep ? x.keep : y.keep, x.bias ? x.bias : y.bias};
  }

  GraphEditor &editor;
  double most;
  ImplicitLocOpBuilder &b = editor.b;
  int64_t budget = kMostOps;
};

} // namespace

static void addToScore(SdpaOp op, Value bias) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (op.getScore().empty()) {
    Block *body = b.createBlock(&op.getScore());
    YieldOp::create(b, body->addArgument(b.getF32Type(), b.getLoc()));
  }
  Block &body = op.getScore().front();
  Operation *yield = body.getTerminator();
  b.setInsertionPoint(yield);
  op.getScoreInputsMutable().append(bias);
  Value term = body.addArgument(getElementTypeOrSelf(bias), b.getLoc());
  if (!term.getType().isF32())
    term = arith::ExtFOp::create(b, b.getF32Type(), term);
  yield->setOperand(0, arith::AddFOp::create(b, yield->getOperand(0), term));
}

void raddle::splitMask(GraphEditor &editor, SdpaOp op) {
  Value mask = op.getMask();
  if (!mask || !tensorType(mask).getElementType().isFloat())
    return;
  auto [keep, bias] =
      MaskSplitter{editor, actsAsFlags(editor, op) ? -1 : kHiddenScore}.split(
          mask);
  if (!keep)
    return;
  op.getMaskMutable().assign(keep);
  if (bias)
    addToScore(op, bias);
  editor.discard(mask);
}
