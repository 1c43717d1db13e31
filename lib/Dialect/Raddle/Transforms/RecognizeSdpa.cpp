// Attention is matched backwards from its second GEMM. Between the GEMMs every
// tensor is a sequence of rows of scores, whatever its shape.

#include "SimplifySdpa.h"
#include "SoftmaxMatch.h"

#include "raddle/Analysis/KernelSpace.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"

namespace raddle {
#define GEN_PASS_DEF_RECOGNIZESDPA
#include "raddle/Dialect/Raddle/Transforms/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// A score that is added to this number, or a lower one, is lost in f32 or
/// bf16.
static constexpr double kAbsorbing = -1e30;
/// The largest head that one kernel takes.
static constexpr int64_t kMaxHeadSize = 576;
static constexpr size_t kMostScoreOps = 128;

static Type elementOf(Value tensor) { return getElementTypeOrSelf(tensor); }

/// If `op` multiplies or divides a tensor by a constant, that tensor and
/// factor.
static std::pair<Value, double> factorOf(Operation *op) {
  if (!isa_and_present<arith::MulFOp, arith::DivFOp>(op))
    return {};
  bool divides = isa<arith::DivFOp>(op);
  for (unsigned side : llvm::seq(divides ? 1U : 2U))
    if (std::optional<double> number = uniformFloatOf(op->getOperand(1 - side));
        number && std::isnormal(*number))
      return {op->getOperand(side), divides ? 1 / *number : *number};
  return {};
}

namespace {

/// An operand of a GEMM as `views` of `base`, times `factor`.
struct Source {
  /// Looks for the earliest base with elements of `type`; null if there is
  /// none.
  static Source of(Value operand, Type type, bool takesFactors) {
    Source found;
    Source current = {operand};
    for (bool isNew = true;;) {
      if (isNew && elementOf(current.base) == type)
        found = current;
      Operation *op = current.base.getDefiningOp();
      auto [scaled, factor] = factorOf(op);
      isNew = !isView(op);
      if (scaled && takesFactors) {
        current.base = scaled;
        current.factor *= factor;
        continue;
      }
      bool widens = isa_and_present<arith::ExtFOp>(op) &&
                    elementOf(op->getOperand(0)) == type;
      if (isView(op))
        current.views.push_back(op);
      else if (!widens && !(takesFactors && castsWithin(op, type)))
        return found;
      current.base = op->getOperand(0);
    }
  }

  Value base;
  SmallVector<Operation *> views;
  double factor = 1;
};

/// What is added to the scores: `tensor`, or -inf where the flag `tensor` is
/// `hidesIf`.
struct Addend {
  Value tensor;
  std::optional<bool> hidesIf;
};

class Match : SoftmaxMatch {
public:
  Match(GraphEditor &editor, BmmOp second)
      : SoftmaxMatch(editor, second.getLhs(),
                     second.getLhs().getType().getRank() - 1),
        b(editor.b), second(second) {
    mayZeroNanRows = true;
  }

  bool find() {
    Value input = matchWeights(second.getLhs());
    if (!input) {
      matched.clear();
      zeroesNanRows = false;
      input = matchWeightsWithSink(second.getLhs());
    }
    if (input)
      logSumExp = findLogSumExp(input);
    if (!input || !findScores(input) || !isSelfContained() || !findOperands() ||
        !chooseShape(input))
      return false;
    functionOutput = takeAddends(input);
    functionInput = takeScale();
    return true;
  }

  void rewrite();

private:
  bool findScores(Value value);
  bool isSelfContained();
  bool findOperands();
  bool chooseShape(Value softmaxInput);
  bool staysModerate(Value scores);
  Value takeAddends(Value scores);
  Value takeScale();

  Value buildOperand(const Source &source, const Exprs &shape);
  Value buildKey(const Exprs &shape);
  Value buildMask(const Exprs &shape);
  void buildScore(SdpaOp sdpa, const Exprs &shape);
  Value addSink(Value output, Value total, const Exprs &shape);

  ImplicitLocOpBuilder &b;
  BmmOp first, second;
  /// What follows from `first` up to the softmax, operands before their users.
  llvm::SetVector<Value> scores;
  DenseSet<Value> visited;

  Source query, key, value;
  /// [..., Hq, L].
  Exprs rows;
  Expr keyHeads, valueHeads;
  double scale = 1;
  bool hasF32Weights = false;
  SmallVector<Addend> addends;
  /// The two ends of the score function.
  Value functionInput, functionOutput;
  /// Of the same scores, if the graph takes it.
  Value logSumExp;
};

} // namespace

//===----------------------------------------------------------------------===//
// The scores
//===----------------------------------------------------------------------===//

/// Whether `value` follows from the first GEMM that the search finds.
bool Match::findScores(Value value) {
  if (!visited.insert(value).second || visited.size() > kMostScoreOps)
    return scores.contains(value);
  Operation *op = value.getDefiningOp();
  bool follows = !first && (first = dyn_cast_if_present<BmmOp>(op));
  if (op && (isPointwise(op) || keepsRows(op)))
    for (Value operand : op->getOperands())
      if (isTensor(operand))
        follows |= findScores(operand);
  if (follows) {
    scores.insert(value);
    matched.insert(op);
  }
  return follows;
}

bool Match::isSelfContained() {
  auto isInside = [&](Operation *user) {
    return user == second || matched.contains(user) || isa<tensor::DimOp>(user);
  };
  auto isLater = [&](Operation *user) {
    return user->getBlock() == second->getBlock() &&
           second->isBeforeInBlock(user);
  };
  auto isElementwise = [](Value value) {
    Operation *op = value.getDefiningOp();
    if (isa<CheckOp>(op))
      return false;
    return !isPointwise(op) ||
           llvm::all_of(op->getOperandTypes(), [](Type type) {
             return isa<RankedTensorType>(type) &&
                    isElementType(getElementTypeOrSelf(type));
           });
  };
  return visited.size() <= kMostScoreOps &&
         llvm::all_of(scores, isElementwise) &&
         !matched.contains(second.getRhs().getDefiningOp()) &&
         !(sink && matched.contains(sink.getDefiningOp())) &&
         (!logSumExp || editor.canBuild(sizes.sizesOf(logSumExp))) &&
         !isPinned(second) && llvm::all_of(matched, [&](Operation *op) {
           return !isPinned(op) &&
                  (op->getResult(0) == logSumExp
                       ? llvm::all_of(op->getUsers(), isLater)
                       : llvm::all_of(op->getUsers(), isInside));
         });
}

/// The type that all of `result` is rounded to; null if there is none.
static Type roundedType(Value result) {
  auto users = llvm::filter_to_vector(result.getUsers(), [](Operation *user) {
    return !isa<tensor::DimOp>(user);
  });
  if (users.size() != 1)
    return {};
  if (isa<arith::TruncFOp>(users[0]))
    return elementOf(users[0]->getResult(0));
  return isView(users[0]) ? roundedType(users[0]->getResult(0)) : Type();
}

bool Match::findOperands() {
  auto findAs = [&](Type type) {
    // A cast to fp8 quantises.
    query = Source::of(first.getLhs(), type, /*takesFactors=*/!isFp8(type));
    key = Source::of(first.getRhs(), type, /*takesFactors=*/!isFp8(type));
    value = Source::of(second.getRhs(), type, /*takesFactors=*/false);
    return query.base && key.base && value.base;
  };
  Type type = elementOf(first.getLhs());
  Type weights = elementOf(second.getLhs());
  // Attention on halves may be spelled in f32, between casts. The first GEMM is
  // then exact on halves too, but the second needs unrounded weights.
  Type half = roundedType(second);
  hasF32Weights = weights.isF32() && half && half.isFloat(16) && findAs(half);
  return hasF32Weights ||
         (first.getTf32() == second.getTf32() &&
          (isFp8(type) ? weights.isFloat(16) : weights == type) &&
          findAs(type));
}

/// The rows may take the shape of any tensor that has them, if its heads are
/// whole groups of the GEMMs' batches.
bool Match::chooseShape(Value softmaxInput) {
  ExprContext &context = sizes.context();
  Exprs lhs = sizes.sizesOf(first.getLhs());
  Exprs result = sizes.sizesOf(second);
  if (!editor.canBuild(lhs) || !editor.canBuild(result) ||
      !editor.canBuild(keys) ||
      std::max(lhs.back().range().lower, result.back().range().lower) >
          kMaxHeadSize)
    return false;
  auto takeHeadsOf = [&](ArrayRef<Expr> product, Expr &heads) {
    Expr batches = context.product(product.drop_back(2));
    Expr sequences = context.product(ArrayRef(rows).drop_back(2));
    Expr all = rows.end()[-2];
    heads = sequences * all == batches ? all : floorDiv(batches, sequences);
    return sequences * heads == batches && heads != 0 && mod(all, heads) == 0;
  };
  auto takeRowsOf = [&](Value tensor, Expr width) {
    rows = sizes.sizesOf(tensor);
    return rows.size() >= 3 && rows.pop_back_val() == width &&
           editor.canBuild(rows) && takeHeadsOf(lhs, keyHeads) &&
           takeHeadsOf(result, valueHeads);
  };
  return takeRowsOf(editor.skipReshapes(first.getLhs()), lhs.back()) ||
         takeRowsOf(softmaxInput, keys) || takeRowsOf(first, keys);
}

/// Whether `value` is the first GEMM, at most scaled and capped. Anything else
/// may be as low as a fill.
bool Match::staysModerate(Value value) {
  for (Value earlier : scores) {
    Operation *op = earlier.getDefiningOp();
    if (isPointwise(op) && !factorOf(op).first &&
        !isa<arith::ExtFOp, math::TanhOp>(op) &&
        !castsWithin(op, elementOf(query.base)))
      return false;
    if (earlier == value)
      break;
  }
  return true;
}

/// Steps back over what a mask can do as well, and gives the scores before.
Value Match::takeAddends(Value value) {
  bool hasBias = false;
  bool isRounded = false;
  Value taken = value;
  while (value != first) {
    Operation *op = value.getDefiningOp();
    auto own = llvm::filter_to_vector(
        op->getOperands(), [&](Value x) { return scores.contains(x); });
    if (own.size() != 1)
      break;
    value = own.front();
    isRounded |= !elementOf(op->getResult(0)).isF32();
    if (isView(op) || castsWithin(op, elementOf(query.base)))
      continue;
    if (!isa<arith::AddFOp, arith::SelectOp>(op))
      break;
    OperandRange choices = op->getOperands().take_back(2);
    Value other = choices[choices[0] == value ? 1 : 0];
    if (isa<arith::AddFOp>(op) && onlyHides(other, kAbsorbing)) {
      addends.push_back({other});
    } else if (isa<arith::AddFOp>(op)) {
      // A sum that is rounded to a half may lose the score, and must do so.
      if (hasBias || isRounded)
        break;
      hasBias = true;
      addends.push_back({other});
    } else {
      auto choice = cast<arith::SelectOp>(op);
      double fill = uniformFloatOf(other).value_or(0);
      bool hidesIf = other == choice.getTrueValue();
      // A finite fill counts in a row that has nothing better.
      auto vanishes = [&] {
        return fill <= highestFill(elementOf(other)) && addends.empty() &&
               staysModerate(value) &&
               isInEveryRow(editor, choice.getCondition(), !hidesIf);
      };
      if (value == choice.getCondition() ||
          (fill != kHiddenScore && !vanishes()))
        break;
      addends.push_back({choice.getCondition(), hidesIf});
    }
    taken = value;
  }
  return taken;
}

/// Steps over constant factors and roundings, and gives the scores after them.
Value Match::takeScale() {
  scale = query.factor * key.factor;
  Value value = first;
  while (value != functionOutput) {
    auto users = llvm::filter_to_vector(value.getUsers(), [](Operation *user) {
      return !isa<tensor::DimOp>(user);
    });
    Operation *op = users.front();
    auto [scaled, factor] = factorOf(op);
    if (users.size() != 1 || !(scaled || isView(op) || isa<arith::ExtFOp>(op) ||
                               castsWithin(op, elementOf(query.base))))
      break;
    scale *= scaled ? factor : 1;
    value = op->getResult(0);
  }
  return value;
}

//===----------------------------------------------------------------------===//
// The rewrite
//===----------------------------------------------------------------------===//

Value Match::buildOperand(const Source &source, const Exprs &shape) {
  ArrayRef<Operation *> views = source.views;
  auto outermost = [&] {
    return views.empty() ? source.base : views.front()->getResult(0);
  };
  while (!views.empty() && editor.keepsOrder(views.front()) &&
         sizes.sizesOf(outermost()) != shape)
    views = views.drop_front();
  if (views.empty())
    return editor.reshape(source.base, shape);
  Value tensor = source.base;
  for (Operation *view : llvm::reverse(views))
    tensor = editor.repeatView(view, tensor);
  editor.discard(tensor);
  return editor.reshape(tensor, sizes.sizesOf(outermost()), shape);
}

/// `shape` is that of the first GEMM's operand, which is transposed.
Value Match::buildKey(const Exprs &shape) {
  Value tensor = buildOperand(key, shape);
  auto order = llvm::to_vector(llvm::seq(std::ssize(shape)));
  if (auto transpose = tensor.getDefiningOp<TransposeOp>()) {
    order.assign(transpose.getPermutation().begin(),
                 transpose.getPermutation().end());
    tensor = transpose.getInput();
  }
  std::swap(order.back(), order.end()[-2]);
  return isIdentityPermutation(order) ? tensor
                                      : TransposeOp::create(b, tensor, order);
}

Value Match::buildMask(const Exprs &shape) {
  Value mask;
  for (const Addend &addend : llvm::reverse(addends)) {
    Value term = editor.reshape(addend.tensor, shape);
    if (addend.hidesIf) {
      MixedSizes own = editor.build(shape);
      auto choice = [&](bool flag) {
        double number = flag == addend.hidesIf ? kHiddenScore : 0;
        return buildSplat(b, b.getFloatAttr(b.getF32Type(), number), own);
      };
      Value yes = choice(true);
      term = arith::SelectOp::create(b, term, yes, choice(false));
    }
    if (addends.size() > 1)
      term = buildFloatCast(b, term, b.getF32Type());
    mask = mask ? arith::AddFOp::create(b, mask, term) : term;
  }
  return mask;
}

void Match::buildScore(SdpaOp sdpa, const Exprs &shape) {
  b.setInsertionPoint(sdpa);
  ImplicitLocOpBuilder inner(sdpa.getLoc(), sdpa.getContext());
  Block *body = inner.createBlock(&sdpa.getScore());
  Type f32 = inner.getF32Type();
  Value score = body->addArgument(f32, inner.getLoc());
  if (Type type = elementOf(functionInput); type != f32)
    score = arith::TruncFOp::create(inner, type, score);
  IRMapping scalars;
  scalars.map(functionInput, score);
  auto addInput = [&](Value tensor) -> Value {
    if (TypedAttr number = uniformValueOf(tensor))
      return arith::ConstantOp::create(inner, number);
    sdpa.getScoreInputsMutable().append(editor.reshape(tensor, shape));
    return body->addArgument(elementOf(tensor), inner.getLoc());
  };
  for (const auto *next = llvm::find(scores, functionInput);
       *next++ != functionOutput;) {
    Operation *op = next->getDefiningOp();
    if (isView(op)) {
      scalars.map(*next, scalars.lookup(op->getOperand(0)));
      continue;
    }
    for (Value operand : op->getOperands())
      if (!scalars.contains(operand))
        scalars.map(operand, addInput(operand));
    inner.clone(*op, scalars)->getResult(0).setType(elementOf(*next));
  }
  score = scalars.lookup(functionOutput);
  if (score.getType() != f32)
    score = arith::ExtFOp::create(inner, f32, score);
  YieldOp::create(inner, score);
}

/// The sink takes its share of each row's weight. `output` has the sizes
/// `shape`.
Value Match::addSink(Value output, Value total, const Exprs &shape) {
  Exprs perRow = shape;
  perRow.back() = sizes.context().constant(1);
  Type f32 = b.getF32Type();
  Value excess = arith::SubFOp::create(
      b, buildFloatCast(b, editor.reshape(sink, perRow), f32), total);
  Value one = buildLike(b, total, 1.0);
  Value sum = arith::AddFOp::create(b, one, math::ExpOp::create(b, excess));
  Value share = buildBroadcast(b, arith::DivFOp::create(b, one, sum),
                               editor.build(shape));
  return buildFloatCast(
      b, arith::MulFOp::create(b, buildFloatCast(b, output, f32), share),
      elementOf(output));
}

void Match::rewrite() {
  Expr depth = sizes.sizesOf(first.getLhs()).back();
  Exprs original = sizes.sizesOf(second);
  auto perQuery = [&](Expr width) {
    Exprs shape = rows;
    shape.push_back(width);
    return shape;
  };
  auto perHead = [&](Expr heads, Expr height, Expr width) {
    Exprs shape(llvm::drop_end(rows, 2));
    shape.append({heads, height, width});
    return shape;
  };
  std::array operands = {
      buildOperand(query, perQuery(depth)),
      buildKey(perHead(keyHeads, depth, keys)),
      buildOperand(value, perHead(valueHeads, keys, original.back())),
      buildMask(perQuery(keys))};
  Exprs shape = perQuery(original.back());
  auto sdpa = SdpaOp::create(b, editor.typeOf(shape, elementOf(second)),
                             operands[0], operands[1], operands[2], operands[3],
                             /*causal=*/false, b.getF64FloatAttr(scale),
                             first.getTf32() && elementOf(query.base).isF32());
  handOnAttributes(second, sdpa);
  for (Operation *op : matched)
    handOnAttributes(op, sdpa);
  sdpa.setNanMaskedRows(!zeroesMaskedRows);
  sdpa.setZeroNanRows(zeroesNanRows);
  sdpa.setF32Weights(hasF32Weights);
  if (functionInput != functionOutput)
    buildScore(sdpa, perQuery(keys));

  Value replaced = second;
  if (Operation *user = second->hasOneUse() ? *second->user_begin() : nullptr;
      editor.keepsOrder(user) && sizes.sizesOf(user->getResult(0)) == shape) {
    replaced = user->getResult(0);
    original = shape;
  }
  editor.moveTo(second);
  Value output = sdpa;
  if (sink || logSumExp) {
    Exprs perRow = perQuery(sizes.context().constant(1));
    auto total = cast<SdpaOp>(b.clone(*sdpa));
    total.setLogSumExp(true);
    total.getResult().setType(editor.typeOf(perRow, b.getF32Type()));
    if (sink)
      output = addSink(sdpa, total, shape);
    if (logSumExp) {
      Value own = editor.reshape(total, perRow, sizes.sizesOf(logSumExp));
      logSumExp.replaceAllUsesWith(
          buildShapeCast(b, buildFloatCast(b, own, elementOf(logSumExp)),
                         logSumExp.getType()));
      editor.discard(logSumExp);
    }
  }
  replaced.replaceAllUsesWith(buildShapeCast(
      b, editor.reshape(output, shape, original), replaced.getType()));
  editor.discard(replaced);

  // A size that is read from the scores must not keep them alive.
  for (Operation *op : matched) {
    for (Operation *user : op->getUsers()) {
      editor.moveTo(user);
      auto dim = dyn_cast<tensor::DimOp>(user);
      if (!dim || !editor.canBuild(sizes.valueOf(dim.getResult())))
        continue;
      dim.replaceAllUsesWith(getValueOrCreateConstantIndexOp(
          b, b.getLoc(), editor.build(sizes.valueOf(dim.getResult())).front()));
      editor.discard(dim);
    }
  }
}

static bool recognize(GraphEditor &editor, BmmOp second) {
  Match match(editor, second);
  if (!elementOf(second).isFloat() || elementOf(second).isF64() ||
      !match.find())
    return false;
  match.rewrite();
  return true;
}

/// Whether `op` is an additive mask, or the expansion of one.
static bool isMask(Operation *op) {
  if (auto choice = dyn_cast_if_present<arith::SelectOp>(op))
    return uniformFloatOf(choice.getFalseValue()) == kHiddenScore;
  return isa_and_present<AdditiveMaskOp>(op);
}

/// Parts the scale from the mask, where a decomposition applies both by an FMA.
static void separateScale(math::FmaOp op) {
  if (isInKernel(op) || !op.getA().getDefiningOp<BmmOp>() ||
      !uniformFloatOf(op.getB()) ||
      !isMask(stripViews(op.getC()).getDefiningOp()))
    return;
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value scaled = arith::MulFOp::create(b, op.getA(), op.getB());
  IRRewriter(op).replaceOp(op, arith::AddFOp::create(b, scaled, op.getC()));
}

/// An attention op and its log-sum-exp share a kernel only while they are
/// alike.
static void simplifyWithTwin(GraphEditor &editor, SdpaOp op,
                             void (*simplify)(GraphEditor &, SdpaOp)) {
  SdpaOp twin;
  for (Operation *user : op.getQuery().getUsers()) {
    auto other = dyn_cast<SdpaOp>(user);
    if (!other || other->getBlock() != op->getBlock())
      continue;
    if (other->isBeforeInBlock(op) && isLogSumExpOf(op, other))
      return;
    if (op->isBeforeInBlock(other) && isLogSumExpOf(other, op))
      twin = other;
  }
  simplify(editor, op);
  if (!twin)
    return;
  for (Value operand : twin->getOperands())
    editor.discard(operand);
  twin->setOperands(op->getOperands());
  twin.getProperties() = op.getProperties();
  twin.setLogSumExp(true);
  twin.getScore().getBlocks().clear();
  IRMapping values;
  op.getScore().cloneInto(&twin.getScore(), values);
}

/// Later ops go first, so that each still has the operands whose sizes are
/// known.
template <typename OpType>
static void editEach(Operation *root,
                     function_ref<void(GraphEditor &, OpType)> edit) {
  SmallVector<OpType> ops;
  root->walk([&](OpType op) {
    if (!isInKernel(op))
      ops.push_back(op);
  });
  if (ops.empty())
    return;
  GraphEditor editor(root);
  for (OpType op : llvm::reverse(ops)) {
    editor.moveTo(op);
    edit(editor, op);
  }
  editor.finish();
}

namespace {

struct RecognizeSdpaPass : raddle::impl::RecognizeSdpaBase<RecognizeSdpaPass> {
  RecognizeSdpaPass() = default;
  RecognizeSdpaPass(const RecognizeSdpaPass &other) : Base(other) {}

  void runOnOperation() override {
    getOperation()->walk(separateScale);
    editEach<BmmOp>(getOperation(), [&](GraphEditor &editor, BmmOp second) {
      recognized += recognize(editor, second);
    });
    getOperation()->walk(gatherBeforeWidening);
    for (auto *simplify : {shareHeads, splitMask, absorbBand})
      editEach<SdpaOp>(getOperation(), [&](GraphEditor &editor, SdpaOp op) {
        // Packed queries count their positions in another way.
        if (!op.getEnds())
          simplifyWithTwin(editor, op, simplify);
      });
  }

  PassStatistic recognized{this, "num-recognized",
                           "Attention ops that were recognised"};
};

} // namespace
