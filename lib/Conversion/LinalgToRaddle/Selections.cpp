// A reduction by comparisons and selects keeps the values of one step: the
// winner. Each front end has its own rule for ties and for NaN. Such a body
// sees only how a new value relates to the one kept, so trying each relation
// shows its whole rule, however it is written.

#include "Pointwise.h"
#include "Structured.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::from_linalg;

namespace {

/// An output, and the value that a step may put there.
struct Member {
  Output output;
  Value term;
};

/// How a step's value relates to the one that is kept.
enum class Relation : uint8_t {
  Less,
  Equal,
  Greater,
  NewIsNan,
  OldIsNan,
  BothAreNan
};
using enum Relation;

/// Whether a step wins as its second key is less, equal or greater.
using Verdicts = std::array<bool, 3>;
constexpr Verdicts kNever = {false, false, false};
constexpr Verdicts kAlways = {true, true, true};

enum class NanRule : uint8_t {
  /// A NaN beats every number.
  Wins,
  /// Every number beats a NaN.
  Loses,
  /// No step wins once there has been a NaN.
  Stops,
  /// A NaN wins, and so does the step after it.
  Restarts
};

struct Key {
  const Member *member = nullptr;
  std::optional<bool> isUnsigned;
};

/// Runs a body on chosen relations of its two keys.
class Trial {
public:
  Trial(Key &first, Key &second) : keys{&first, &second} {}

  /// Whether `member` takes its term. Of no meaning once `hasFailed`.
  Verdicts verdictsOf(const Member &member, Relation relation) {
    Verdicts verdicts;
    for (auto [verdict, tie] :
         llvm::zip_equal(verdicts, std::array{Less, Equal, Greater})) {
      relations = {relation, tie};
      budget = 1024;
      verdict = choose(member.output.next) == member.term;
    }
    return verdicts;
  }

  bool hasFailed = false;

private:
  /// The accumulators of the keys are 0, and their terms -1, 0 or 1.
  std::array<double, 2> numbersOf(Value lhs, Value rhs,
                                  std::optional<bool> isUnsigned) {
    std::array leaves = {choose(lhs), choose(rhs)};
    for (auto [key, relation] : llvm::zip_equal(keys, relations)) {
      auto isOwn = [&](Value leaf) {
        return leaf == key->member->term ||
               leaf == key->member->output.accumulator;
      };
      if (!key->member || !llvm::all_of(leaves, isOwn))
        continue;
      hasFailed |=
          isUnsigned && key->isUnsigned && isUnsigned != key->isUnsigned;
      key->isUnsigned = isUnsigned ? isUnsigned : key->isUnsigned;
      auto numberOf = [&](Value leaf) -> double {
        bool isNew = leaf == key->member->term;
        if (relation == BothAreNan || relation == (isNew ? NewIsNan : OldIsNan))
          return NAN;
        return isNew ? (relation == Greater) - (relation == Less) : 0;
      };
      return {numberOf(leaves[0]), numberOf(leaves[1])};
    }
    hasFailed = true;
    return {};
  }

  /// The accumulator or the term that `value` is.
  Value choose(Value value) {
    Operation *op = value.getDefiningOp();
    hasFailed |= --budget < 0;
    if (hasFailed || keys[0]->member->output.dependence.isTerm(value) || !op)
      return value;
    if (auto choice = dyn_cast<SelectOp>(op))
      return choose(op->getOperand(holds(choice.getCondition()) ? 1 : 2));
    std::optional<bool> isUnsigned;
    if (!value.getType().isFloat())
      isUnsigned = isa<MaxUIOp, MinUIOp>(op);
    auto [a, b] = numbersOf(op->getOperand(0), op->getOperand(1), isUnsigned);
    bool wantsMost = isa<MaximumFOp, MaxNumFOp, MaxSIOp, MaxUIOp>(op);
    bool takesSecond = wantsMost ? b > a : b < a;
    if (std::isnan(a) != std::isnan(b))
      takesSecond = std::isnan(b) != isa<MaxNumFOp, MinNumFOp>(op);
    return choose(op->getOperand(takesSecond));
  }

  bool holds(Value condition) {
    Operation *op = condition.getDefiningOp();
    hasFailed |= --budget < 0;
    if (auto constant = dyn_cast_if_present<BoolAttr>(constantOf(condition));
        constant || hasFailed)
      return constant && constant.getValue();
    if (auto compare = dyn_cast_if_present<CmpFOp>(op)) {
      auto [a, b] = numbersOf(compare.getLhs(), compare.getRhs(), std::nullopt);
      return applyCmpPredicate(compare.getPredicate(), APFloat(a), APFloat(b));
    }
    if (auto compare = dyn_cast_if_present<CmpIOp>(op)) {
      CmpIPredicate predicate = compare.getPredicate();
      std::optional<bool> isUnsigned;
      if (predicate != CmpIPredicate::eq && predicate != CmpIPredicate::ne)
        isUnsigned = predicate >= CmpIPredicate::ult;
      auto [a, b] = numbersOf(compare.getLhs(), compare.getRhs(), isUnsigned);
      auto positive = [](double number) {
        return APInt(8, static_cast<uint64_t>(number + 1));
      };
      return applyCmpPredicate(predicate, positive(a), positive(b));
    }
    if (auto test = dyn_cast_if_present<math::IsNaNOp>(op))
      return std::isnan(
          numbersOf(test.getOperand(), test.getOperand(), std::nullopt)[0]);
    if (isa_and_present<SelectOp>(op))
      return holds(op->getOperand(holds(op->getOperand(0)) ? 1 : 2));
    if (!isa_and_present<AndIOp, OrIOp, XOrIOp>(op))
      return !(hasFailed = true);
    bool a = holds(op->getOperand(0));
    bool b = holds(op->getOperand(1));
    return isa<AndIOp>(op) ? a && b : isa<OrIOp>(op) ? a || b : a != b;
  }

  std::array<Key *, 2> keys;
  std::array<Relation, 2> relations = {};
  int64_t budget = 0;
};

struct Selection {
  /// The first is the output that is wanted.
  std::vector<Member> members;
  size_t key = 0;
  std::optional<size_t> tieKey;
  bool isUnsigned = false;
  bool tieIsUnsigned = false;
  bool wantsMost = false;
  /// Between equal numbers, and between NaNs.
  Verdicts ties = kNever, nanTies = kNever;
  NanRule nan = NanRule::Wins;

  bool findRule();
};

} // namespace

//===----------------------------------------------------------------------===//
// The rule
//===----------------------------------------------------------------------===//

static bool picksOperand(Operation *op) {
  return isa_and_present<SelectOp, MaximumFOp, MinimumFOp, MaxNumFOp, MinNumFOp,
                         MaxSIOp, MinSIOp, MaxUIOp, MinUIOp>(op);
}

/// The one value, besides its accumulator, that `output` may get.
static Value findTerm(const Output &output) {
  llvm::SetVector<Value> choices;
  choices.insert(output.next);
  SmallVector<Value> terms;
  for (size_t next = 0; next < choices.size(); ++next) {
    Value value = choices[next];
    if (output.dependence.isTerm(value))
      terms.push_back(value);
    else if (picksOperand(value.getDefiningOp()))
      choices.insert_range(value.getDefiningOp()->getOperands().take_back(2));
    else if (value != output.accumulator)
      return {};
  }
  return terms.size() == 1 ? terms.front() : Value();
}

static bool looksAtTieKey(Verdicts verdicts) {
  return verdicts[0] != verdicts[2];
}

bool Selection::findRule() {
  Key first{&members[key]};
  Key second{tieKey ? &members[*tieKey] : nullptr};
  Trial trial(first, second);
  const Member &wanted = members.front();
  bool isFloat = first.member->term.getType().isFloat();
  // What the body does with a kept NaN is moot if it never keeps one.
  auto start = dyn_cast_if_present<FloatAttr>(
      constantOf(first.member->output.init.get()));
  bool keepsNan = !start || start.getValue().isNaN() ||
                  trial.verdictsOf(*first.member, NewIsNan) != kNever;
  auto nanVerdictsOf = [&](const Member &member) {
    return isFloat ? std::pair(trial.verdictsOf(member, NewIsNan),
                               keepsNan ? trial.verdictsOf(member, OldIsNan)
                                        : kAlways)
                   : std::pair(kAlways, kNever);
  };
  wantsMost = trial.verdictsOf(wanted, Greater) == kAlways;
  ties = trial.verdictsOf(wanted, Equal);
  nanTies = !isFloat   ? ties
            : keepsNan ? trial.verdictsOf(wanted, BothAreNan)
                       : kNever;
  for (const Member &member : members)
    if (trial.verdictsOf(member, wantsMost ? Greater : Less) != kAlways ||
        trial.verdictsOf(member, wantsMost ? Less : Greater) != kNever)
      return false;

  // The second key must be that of the winner so far.
  for (auto [relation, verdicts] :
       {std::pair(Equal, ties),
        std::pair(isFloat ? BothAreNan : Equal, nanTies)}) {
    if (!looksAtTieKey(verdicts) && verdicts != kNever && verdicts != kAlways)
      return false;
    if (!looksAtTieKey(verdicts))
      continue;
    Verdicts own = trial.verdictsOf(*second.member, relation);
    if (own[0] != verdicts[0] || own[2] != verdicts[2] ||
        nanVerdictsOf(*second.member) != nanVerdictsOf(wanted))
      return false;
  }

  auto ofKey = nanVerdictsOf(*first.member);
  auto ofWanted = nanVerdictsOf(wanted);
  isUnsigned = first.isUnsigned.value_or(false);
  tieIsUnsigned = second.isUnsigned.value_or(false);
  bool ignoresNan = ofWanted == std::pair(kNever, kNever) && nanTies == kNever;
  if (ofKey == std::pair(kAlways, kNever) && (ofWanted == ofKey || ignoresNan))
    nan = ignoresNan ? NanRule::Stops : NanRule::Wins;
  else if (ofWanted == ofKey &&
           (ofKey == std::pair(kNever, kAlways) || ignoresNan))
    nan = NanRule::Loses;
  else if (ofWanted == ofKey && ofKey == std::pair(kAlways, kAlways) &&
           nanTies == kAlways)
    nan = NanRule::Restarts;
  else
    return false;
  return !trial.hasFailed;
}

//===----------------------------------------------------------------------===//
// The graph
//===----------------------------------------------------------------------===//

namespace {

/// Finds the winner among the steps, and then lets the body judge between that
/// and the initial values.
class Search {
public:
  Search(Lifter &lifter, const Selection &rule);
  Lifted build();

private:
  Value spread(const Lifted &value) { return lifter.view(value, all); }
  Value spread(Value perRow) { return spread({perRow, kept}); }
  Value reduce(ReduceKind kind, Value flags, Value values);
  Value keepFlagged(ReduceKind kind, Value flags, Value values);
  ReduceKind extreme() const {
    return rule.wantsMost ? ReduceKind::Max : ReduceKind::Min;
  }
  Value findFirstBest(Value flags, Value keys);
  bool startsAtWorst(Type ordered);
  Value liftOrdered(Value term, bool isUnsigned);
  bool countsSteps(Value term);
  Verdicts byPosition(Verdicts verdicts);
  Value findPosition(Value candidates, Verdicts verdicts);
  Value isFound(Value position);
  Value pick(Value term, Value winner);

  Lifter &lifter;
  ImplicitLocOpBuilder &b;
  const Selection &rule;
  const Loops &reduced;
  Loops all, kept;
  OpFoldResult steps;
  /// Each step's number.
  Value positions;
};

} // namespace

Search::Search(Lifter &lifter, const Selection &rule)
    : lifter(lifter), b(lifter.b), rule(rule),
      reduced(rule.members[0].output.reduced),
      steps(buildProduct(b, lifter.sizesOf(reduced))) {
  SmallVector<Lifted> terms = {lifter.lift(rule.members[rule.key].term)};
  for (const Member &member : rule.members)
    terms.push_back(lifter.lift(member.term));
  all = lifter.unite(terms, reduced);
  const int64_t *inOrder = reduced.begin();
  for (int64_t &loop : all) {
    if (llvm::is_contained(reduced, loop))
      loop = *inOrder++;
    else
      kept.push_back(loop);
  }
  positions =
      spread({buildReshape(b, buildIota(b, 0, steps), lifter.sizesOf(reduced)),
              reduced});
}

/// Reduces the `values` whose `flags` are set; all of them without flags.
Value Search::reduce(ReduceKind kind, Value flags, Value values) {
  return lifter.reduce(kind, {keepFlagged(kind, flags, values), all}, reduced)
      .tensor;
}

Value Search::keepFlagged(ReduceKind kind, Value flags, Value values) {
  if (!flags)
    return values;
  TypedAttr nothing = identityOf(kind, getElementTypeOrSelf(values));
  return SelectOp::create(b, flags, values,
                          spread({buildSplat(b, nothing, {}), {}}));
}

/// The step of the first extreme or NaN; 0 if there are no steps.
Value Search::findFirstBest(Value flags, Value keys) {
  keys = keepFlagged(extreme(), flags, keys);
  MixedSizes sizes = lifter.sizesOf(all);
  SmallVector<int64_t> dims;
  for (auto [dim, loop, size] : llvm::enumerate(all, sizes)) {
    if (!llvm::is_contained(reduced, loop))
      continue;
    dims.push_back(static_cast<int64_t>(dim));
    size = buildSize<MaxSIOp>(b, size, b.getIndexAttr(1));
  }
  if (!getConstantIntValue(steps))
    keys = buildPad(b, keys, SmallVector<int64_t>(sizes.size()), sizes,
                    identityOf(extreme(), getElementTypeOrSelf(keys)));
  return lifter.withKeepdim(ReduceOp::create(
      b, rule.wantsMost ? ReduceKind::ArgMax : ReduceKind::ArgMin, keys, dims));
}

/// Whether the key starts at the identity, and the wanted output at 0.
bool Search::startsAtWorst(Type ordered) {
  auto first = dyn_cast_if_present<IntegerAttr>(
      constantOf(rule.members[0].output.init.get()));
  return first && first.getValue().isZero() && !rule.isUnsigned &&
         constantOf(rule.members[rule.key].output.init.get()) ==
             identityOf(extreme(), ordered);
}

/// `term` as numbers that `raddle.reduce` orders as the body does.
Value Search::liftOrdered(Value term, bool isUnsigned) {
  Value values = spread(lifter.lift(term));
  if (isFp8(term.getType()))
    return buildFloatCast(b, values, b.getF32Type());
  if (!term.getType().isInteger(1))
    return isUnsigned ? buildSignFlipped(b, values) : values;
  Type bytes = tensorType(values).clone(b.getI8Type());
  return isUnsigned ? Value(ExtUIOp::create(b, bytes, values))
                    : ExtSIOp::create(b, bytes, values);
}

/// Whether `term` is the number of the step.
bool Search::countsSteps(Value term) {
  auto [tensor, loops] = lifter.lift(term);
  llvm::erase(loops, kNoLoop);
  if (loops != reduced || loops.size() != 1 || term.getType().isFloat())
    return false;
  while (tensorType(tensor).getElementTypeBitWidth() >= 32 &&
         isa_and_present<TruncIOp, ExtSIOp, ReshapeOp, tensor::CastOp>(
             tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  auto iota = tensor.getDefiningOp<IotaOp>();
  return iota && iota.getType().getRank() == 1 &&
         iota.getType().getElementTypeBitWidth() >= 32;
}

/// A second key that counts the steps is greater at each.
Verdicts Search::byPosition(Verdicts verdicts) {
  if (!looksAtTieKey(verdicts) || !countsSteps(rule.members[*rule.tieKey].term))
    return verdicts;
  return verdicts[2] ? kAlways : kNever;
}

/// The winner among `candidates` that tie; the least or the greatest i64 if
/// there is none.
Value Search::findPosition(Value candidates, Verdicts verdicts) {
  if (verdicts = byPosition(verdicts); looksAtTieKey(verdicts)) {
    Value keys =
        liftOrdered(rule.members[*rule.tieKey].term, rule.tieIsUnsigned);
    Value best = reduce(verdicts[2] ? ReduceKind::Max : ReduceKind::Min,
                        candidates, keys);
    candidates = AndIOp::create(
        b, candidates,
        CmpIOp::create(b, CmpIPredicate::eq, keys, spread(best)));
  }
  return reduce(verdicts[1] ? ReduceKind::Max : ReduceKind::Min, candidates,
                positions);
}

Value Search::isFound(Value position) {
  Value count = lifter.view(lifter.lift(lifter.indexOf(steps)), kept);
  return CmpIOp::create(b, CmpIPredicate::ult, position, count);
}

/// The bits of `term` at the step `winner`.
Value Search::pick(Value term, Value winner) {
  Type element = term.getType().isIndex() ? b.getI64Type() : term.getType();
  if (countsSteps(term))
    return buildCast(b, winner, element);
  Value bits = spread(lifter.lift(term));
  Type word = b.getIntegerType(element.getIntOrFloatBitWidth());
  if (element.isFloat())
    bits = BitcastOp::create(b, tensorType(bits).clone(word), bits);
  Value wins = CmpIOp::create(b, CmpIPredicate::eq, positions, spread(winner));
  bits =
      reduce(word.isInteger(1) ? ReduceKind::Any : ReduceKind::Sum, wins, bits);
  return element.isFloat()
             ? BitcastOp::create(b, tensorType(bits).clone(element), bits)
             : bits;
}

Lifted Search::build() {
  const Member &key = rule.members[rule.key];
  Value keys = liftOrdered(key.term, rule.isUnsigned);
  Type ordered = getElementTypeOrSelf(keys);
  bool isFloat = ordered.isFloat();
  bool takesFirst = byPosition(rule.ties) == kNever && !ordered.isF64();
  bool isArgMax = takesFirst && rule.nan == NanRule::Wins &&
                  byPosition(rule.nanTies) == kNever;

  Value nanWinner, eligible;
  if (isFloat && !isArgMax) {
    nanWinner = findPosition(CmpFOp::create(b, CmpFPredicate::UNO, keys, keys),
                             rule.nanTies);
    if (rule.nan == NanRule::Loses)
      eligible = CmpFOp::create(b, CmpFPredicate::ORD, keys, keys);
    else if (rule.nan != NanRule::Wins)
      eligible = CmpIOp::create(b,
                                rule.nan == NanRule::Stops ? CmpIPredicate::slt
                                                           : CmpIPredicate::sgt,
                                positions, spread(nanWinner));
  }
  Value best = reduce(extreme(), eligible, keys);
  Value winner, hasWinner;
  if (isArgMax || (takesFirst && rule.nan == NanRule::Stops)) {
    winner = findFirstBest(eligible, keys);
    // Nothing is worse than the start, and a tie with it is at step 0.
    if (isArgMax && startsAtWorst(ordered) && countsSteps(rule.members[0].term))
      return {pick(rule.members[0].term, winner), kept};
    if (nanWinner)
      hasWinner = CmpIOp::create(b, CmpIPredicate::ne, nanWinner,
                                 buildLike(b, nanWinner, 0));
  } else {
    Value isBest =
        isFloat
            ? Value(CmpFOp::create(b, CmpFPredicate::OEQ, keys, spread(best)))
            : CmpIOp::create(b, CmpIPredicate::eq, keys, spread(best));
    winner = findPosition(
        eligible ? AndIOp::create(b, isBest, eligible) : isBest, rule.ties);
    hasWinner = nanWinner ? isFound(winner) : Value();
  }
  if (hasWinner) {
    winner = SelectOp::create(b, hasWinner, winner, nanWinner);
    best = SelectOp::create(b, hasWinner, best, buildLike(b, best, NAN));
  }

  Lifter last = lifter.fresh();
  for (const Member &member : rule.members) {
    // The extreme itself may be the other zero, so it serves only to compare.
    bool isBest = member.term == key.term &&
                  member.term != rule.members[0].term &&
                  ordered == member.term.getType() && !rule.isUnsigned;
    last.bind(member.term, {isBest ? best : pick(member.term, winner), kept});
  }
  const Member &wanted = rule.members.front();
  Lifted result = last.lift(wanted.output.next);
  auto replace = [&](Value flags, const Lifted &yes, const Lifted &no) {
    return lifter.map({yes, no, {flags, kept}}, [&](ValueRange all) {
      return SelectOp::create(b, all[2], all[0], all[1]);
    });
  };
  if (rule.nan == NanRule::Restarts)
    result = replace(isFound(nanWinner), last.lift(wanted.term), result);
  if (!getConstantIntValue(steps))
    result = replace(isFound(winner), result,
                     lifter.lift(wanted.output.accumulator));
  return result;
}

Recipe from_linalg::findSelection(const Output &output) {
  Selection selection;
  for (const Output &partner : output.withPartners()) {
    selection.members.push_back({partner, findTerm(partner)});
    if (!selection.members.back().term || selection.members.size() > 3)
      return nullptr;
  }
  size_t count = selection.members.size();
  for (size_t key : llvm::seq(count)) {
    for (size_t second : llvm::seq(count)) {
      selection.key = key;
      selection.tieKey = second == key ? std::nullopt : std::optional(second);
      if ((second == key ||
           !selection.members[second].term.getType().isFloat()) &&
          selection.findRule())
        return
            [=](Lifter &lifter) { return Search(lifter, selection).build(); };
    }
  }
  return nullptr;
}
