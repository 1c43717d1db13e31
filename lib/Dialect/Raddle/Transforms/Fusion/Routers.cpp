// A router's choices are reductions over whole rows, so they share one kernel
// with each other and with the reductions around them.

#include "Routers.h"

#include "../PassDetail.h"
#include "KeyCodec.h"
#include "Steps.h"

#include "raddle/Analysis/Constants.h"
#include "raddle/Analysis/IndexMaps.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

static constexpr int64_t kMostPicks = 16;

static int64_t lastDimOf(Value tensor) {
  return tensorType(tensor).getRank() - 1;
}
static int64_t lengthOf(Value tensor) {
  return tensorType(tensor).getShape().back();
}

static Value like(ImplicitLocOpBuilder &b, Value tensor, int64_t number) {
  return ConstantsLike{b, tensor}(tensorType(tensor).getElementType(), number);
}

/// What no key exceeds.
static Value lastKeys(ImplicitLocOpBuilder &b, Value keys) {
  return buildSplat(
      b, identityOf(ReduceKind::Min, tensorType(keys).getElementType()),
      buildSizes(b, keys));
}

static Value leastOf(ImplicitLocOpBuilder &b, Value keys) {
  int64_t dim = lastDimOf(keys);
  return buildBroadcastAlong(b, ReduceOp::create(b, ReduceKind::Min, keys, dim),
                             dim, buildSizes(b, keys));
}

Value raddle::buildWhereEqual(ImplicitLocOpBuilder &b, Value x, Value y,
                              Value yes, Value no) {
  return SelectOp::create(b, CmpIOp::create(b, CmpIPredicate::eq, x, y), yes,
                          no);
}

Value raddle::buildLeastWhere(ImplicitLocOpBuilder &b, Value x, Value y,
                              Value numbers) {
  return leastOf(b, buildWhereEqual(b, x, y, numbers, lastKeys(b, numbers)));
}

/// The `count` least distinct keys, each in every column.
static SmallVector<Value> pickKeys(ImplicitLocOpBuilder &b, Value keys,
                                   int64_t count) {
  SmallVector<Value> picked;
  Value taken = lastKeys(b, keys);
  while (std::ssize(picked) < count) {
    picked.push_back(leastOf(b, keys));
    keys = buildWhereEqual(b, keys, picked.back(), taken, keys);
  }
  return picked;
}

/// Whether `op` takes a few of each short row.
static bool picksFew(SortOp op) {
  if (!op || isPinned(op) ||
      op.getDimAttr().getInt() != lastDimOf(op.getInput()))
    return false;
  int64_t length = lengthOf(op.getInput()), count = lengthOf(op.getValues());
  return 0 < count && count <= kMostPicks && count <= length &&
         length <= kShortRow &&
         op.getInput().getType().getElementTypeBitWidth() < 64;
}

static void expandPicks(SortOp op) {
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value input = op.getInput();
  Value places = buildIota(b, lastDimOf(input), buildSizes(b, input));
  KeyCodec codec(b, tensorType(input).getElementType(), lengthOf(input),
                 op.getDescending());
  Value keys = codec.pack(input, places);
  for (auto [place, key] :
       llvm::enumerate(pickKeys(b, keys, lengthOf(op.getValues()))))
    keys = buildWhereEqual(
        b, places, like(b, places, static_cast<int64_t>(place)), key, keys);
  Sorted sorted = codec.unpack(keys);
  replaceByFronts(op, sorted.values, sorted.positions);
}

namespace {

/// The experts of a row lie in groups. A group scores the sum of its `summed`
/// best experts, and `marks` has one number for the best groups and another for
/// the rest.
struct GroupChoice {
  static std::optional<GroupChoice> of(SizeAnalysis &sizes, ScatterOp marks);
  void expand();

  ScatterOp marks;
  SortOp bestGroups;
  Value scores;
  int64_t groupSize = 0, summed = 1;
  /// The marks, repeated for each expert.
  Value spread;
};

} // namespace

std::optional<GroupChoice> GroupChoice::of(SizeAnalysis &sizes,
                                           ScatterOp marks) {
  Value chosen = marks.getIndices().front();
  GroupChoice choice = {marks, chosen.getDefiningOp<SortOp>()};
  if (!picksFew(choice.bestGroups) ||
      chosen != choice.bestGroups.getIndices() ||
      marks.getDims() != ArrayRef<int64_t>(1) || marks.getMask() ||
      marks.getAccumulate() || marks.getMaximum() ||
      marks.getType().getRank() != 2 ||
      sizes.sizesOf(marks) != sizes.sizesOf(choice.bestGroups.getInput()) ||
      !uniformValueOf(marks.getDest()) || !uniformValueOf(marks.getUpdates()))
    return std::nullopt;
  auto total = choice.bestGroups.getInput().getDefiningOp<ReduceOp>();
  if (!total || isPinned(total) || total.getDims() != ArrayRef<int64_t>(2) ||
      !total.getInput().getType().getElementType().isF32() ||
      total.getType().getElementType() !=
          total.getInput().getType().getElementType())
    return std::nullopt;
  Value groups = total.getInput();
  if (auto best = groups.getDefiningOp<SortOp>();
      total.getKind() == ReduceKind::Sum && picksFew(best) &&
      best.getDescending()) {
    choice.summed = lengthOf(groups);
    groups = best.getInput();
  } else if (total.getKind() != ReduceKind::Max) {
    return std::nullopt;
  }
  choice.scores = groups;
  choice.groupSize = lengthOf(groups);
  int64_t count = lengthOf(marks);
  if (choice.groupSize <= 0 || choice.groupSize > kShortRow / count ||
      count * choice.summed > kMostPicks)
    return std::nullopt;

  Value &spread = choice.spread = marks;
  Exprs whole = {sizes.sizeOf(marks, 0),
                 sizes.context().constant(count * choice.groupSize)};
  while (sizes.sizesOf(spread) != whole) {
    auto *view = llvm::find_singleton<Operation>(
        spread.getUsers(),
        [](Operation *user, bool) { return isView(user) ? user : nullptr; });
    if (!view)
      return std::nullopt;
    spread = view->getResult(0);
  }
  Value source = spread;
  Exprs index = anyIndexOf(sizes, spread);
  Exprs wanted = {
      index[0], floorDiv(index[1], sizes.context().constant(choice.groupSize))};
  skipViews(sizes, source, index);
  return index == wanted ? std::optional(choice) : std::nullopt;
}

void GroupChoice::expand() {
  Inheritance inheritance(marks);
  ImplicitLocOpBuilder b(marks.getLoc(), marks);
  int64_t count = lengthOf(marks);
  MixedSizes sizes = {buildSizes(b, scores)[0],
                      b.getIndexAttr(count * groupSize)};
  Value places = buildIota(b, 1, sizes);
  Value groups = DivSIOp::create(b, places, like(b, places, groupSize));
  KeyCodec ofExperts(b, b.getF32Type(), count * groupSize, /*descending=*/true);
  Value keys = ofExperts.pack(buildReshape(b, scores, sizes), places), total;
  for (int64_t turn = 0; turn < summed; ++turn) {
    // All but the first read that one's result, and so join its kernel.
    Value best = keys, rest = keys;
    for (int64_t group : llvm::seq(count)) {
      Value number = like(b, groups, group);
      best = buildWhereEqual(b, groups, number,
                             buildLeastWhere(b, groups, number, rest), best);
      if (group == 0)
        rest = best;
    }
    keys = buildWhereEqual(b, keys, best, lastKeys(b, keys), keys);
    Value values = ofExperts.unpack(best).values;
    total = total ? AddFOp::create(b, total, values) : values;
  }
  keys = KeyCodec(b, b.getF32Type(), count, bestGroups.getDescending())
             .pack(total, groups);
  Value isChosen = CmpIOp::create(
      b, CmpIPredicate::sle, keys,
      pickKeys(b, keys, lengthOf(bestGroups.getValues())).back());
  Value yes = buildSplat(b, uniformValueOf(marks.getUpdates()), sizes);
  Value no = buildSplat(b, uniformValueOf(marks.getDest()), sizes);
  spread.replaceAllUsesWith(buildShapeCast(
      b, SelectOp::create(b, isChosen, yes, no), spread.getType()));
}

void raddle::expandRouters(FunctionOpInterface function,
                           const DenseSet<Operation *> &routers) {
  auto few =
      llvm::filter_to_vector(function.front().getOps<SortOp>(), [&](SortOp op) {
        return routers.contains(op) && picksFew(op);
      });
  if (few.empty())
    return;
  SmallVector<GroupChoice> choices;
  SizeAnalysis sizes(function);
  for (ScatterOp marks : function.front().getOps<ScatterOp>())
    if (std::optional<GroupChoice> choice = GroupChoice::of(sizes, marks))
      choices.push_back(*choice);
  for (GroupChoice &choice : choices)
    choice.expand();
  for (SortOp op : few)
    expandPicks(op);
}
