#include "FusionGroups.h"
#include "Steps.h"

#include "raddle/Analysis/Contiguity.h"
#include "raddle/Analysis/QuantizedWeights.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace raddle;

/// Limits on a kernel, which keep compile time linear and its parameters few.
static constexpr int64_t kMaxLooseCost = 192;
static constexpr int64_t kMaxRepeatedCost = 8;
static constexpr int64_t kMaxGroupSize = 192;
static constexpr int64_t kMaxRepeats = 512;
static constexpr int64_t kMaxViews = 192;
static constexpr size_t kMaxPointwiseResults = 4;
/// A model may advance a position for each of its layers.
static constexpr size_t kMaxScalarResults = 128;
static constexpr int64_t kMaxReductions = 6;

static auto tensorOperands(Operation *op) {
  return llvm::make_filter_range(op->getOperands(), isTensor);
}

bool raddle::isWeight(Operation *op) {
  auto constant = dyn_cast<arith::ConstantOp>(op);
  return constant && isTensor(constant) &&
         !isa<SplatElementsAttr>(constant.getValue());
}

static bool isInMemory(Value value) {
  return !value.getDefiningOp() || isWeight(value.getDefiningOp());
}

/// Whether a reduction's rows are so few and long that more blocks must share
/// them than a cluster has. Its result then exists in one block, and cannot
/// return to the elements.
static bool needsManyBlocksPerRow(const KernelSpace &space, const Chip &chip) {
  auto reduce = cast<ReduceOp>(space.roots().front());
  bool isOuter = !reduce.reduces(tensorType(reduce.getInput()).getRank() - 1);
  if (!isOuter &&
      space.col.extent.range().upper <= chip.clusterBlocks * kHeldByBlock)
    return false;
  // A block takes this many rows of an outer reduction, for whole sectors.
  int64_t rowsPerBlock = isOuter ? 16 : 1;
  int64_t rows =
      isBatchInvariant(reduce) ? rowsPerBlock : estimate(space.row.extent);
  rowsPerBlock = std::min(rows, rowsPerBlock);
  constexpr int64_t kLongRow = 1 << 15;
  return rows / rowsPerBlock < 64 &&
         estimate(space.col.extent, 2 * kLongRow) > kLongRow / rowsPerBlock;
}

/// Whether `op` is one of the steps of a router's top-k, which hold no state of
/// their own and so need no limit.
static bool picksNextKey(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && reduce.getKind() == ReduceKind::Min &&
         reduce.getType().getElementType().isInteger() &&
         reduce.getInput().getDefiningOp<arith::SelectOp>();
}

/// Whether `tensor` is a view of memory that runs along its last dimension.
static bool isContiguousInMemory(SizeAnalysis &sizes, Value tensor) {
  if (!isInMemory(stripViews(tensor)))
    return false;
  Exprs index = anyIndexOf(sizes, tensor);
  Expr last = index.back();
  skipViews(sizes, tensor, index);
  return walksMemory(accessOf(sizes, tensor, index).offset, last);
}

FusionGroups::FusionGroups(SizeAnalysis &sizes, const Chip &chip, Block &block,
                           const DenseSet<Value> &contiguous)
    : sizes(sizes), chip(chip) {
  for (Operation &op : block.without_terminator()) {
    if (op.getNumResults() == 0 || !isTensor(op.getResult(0)) || isWeight(&op))
      continue;
    add(&op);
    if (contiguous.contains(op.getResult(0)) &&
        !isContiguousInMemory(sizes, op.getResult(0))) {
      store(op.getResult(0), /*besideAny=*/true);
      if (!all[facts.lookup(op.getResult(0)).after].space)
        emitRemark(op.getLoc())
            << "an operand of a convolution takes a launch, because it is "
               "not in memory with its channels last";
    }
  }
  for (Value result : block.getTerminator()->getOperands())
    store(result);
  for (int number : llvm::reverse(llvm::seq(static_cast<int>(all.size()))))
    chooseStored(number);
}

//===----------------------------------------------------------------------===//
// Forming groups
//===----------------------------------------------------------------------===//

int FusionGroups::latestGroup(Operation *op) const {
  int latest = kNone;
  for (Value operand : op->getOperands())
    latest = std::max(latest, facts.lookup(operand).after);
  return latest;
}

/// How many coordinates of its input `op` may take from one of its result. From
/// one reshape to the next these multiply, and so does the size of an index
/// map.
static int64_t repeatsIn(SizeAnalysis &sizes, ReshapeOp op) {
  Exprs from = sizes.sizesOf(op.getInput());
  Exprs to = sizes.sizesOf(op);
  llvm::erase(from, 1);
  llvm::erase(to, 1);
  while (!from.empty() && !to.empty() && from.back() == to.back()) {
    from.pop_back();
    to.pop_back();
  }
  return std::max<int64_t>(from.end() - llvm::mismatch(from, to).first, 1);
}

int64_t FusionGroups::repeatsOf(Operation *op, int group) const {
  int64_t repeats = 1;
  for (Value operand : op->getOperands())
    if (Facts known = facts.lookup(operand);
        !known.inGroup || known.after == group)
      repeats = std::max(repeats, known.repeats);
  auto reshape = dyn_cast<ReshapeOp>(op);
  return reshape ? repeats * repeatsIn(sizes, reshape) : repeats;
}

bool FusionGroups::join(int number, Operation *op) {
  if (number == kNone || !all[number].space || latestGroup(op) > number)
    return false;
  Group &group = all[number];
  KernelSpace &space = *group.space;
  int64_t size = group.size + 1;
  for (Value operand : op->getOperands()) {
    Facts known = facts.lookup(operand);
    // Such an operand needs elements that other threads compute.
    if (known.after == number &&
        (!known.inGroup || operand.getDefiningOp<ScatterOp>()))
      return false;
    size += known.cost;
  }
  if (isa<BroadcastOp>(op) && space.family == Family::Reduction &&
      needsManyBlocksPerRow(space, chip))
    return false;
  auto counts = [&](Operation *root) {
    return !picksNextKey(root) || space.col.extent.range().upper > kShortRow;
  };
  if (isa<ReduceOp>(op) && counts(op) &&
      llvm::count_if(space.roots(), counts) >= kMaxReductions)
    return false;
  // A third sibling GEMM narrows the tiles, which only a small one gains from.
  constexpr int64_t kFewRows = 256;
  if (familyOfRoot(op) == Family::Matmul && space.roots().size() == 2 &&
      (estimate(space.row.extent) > kFewRows || isPinned(op)))
    return false;
  int64_t repeats = familyOfRoot(op) ? 1 : repeatsOf(op, number);
  // A router has more ops, and many of them read the same loose keys.
  bool isRouter = !llvm::all_of(space.roots(), counts);
  if (isRouter)
    size = std::min(size, group.size + 4);
  if (size > kMaxGroupSize * (isRouter ? 4 : 1) || repeats > kMaxRepeats ||
      !space.place(op))
    return false;
  group.size = size;
  facts[op->getResult(0)] = {
      .after = number, .inGroup = true, .repeats = repeats};
  return true;
}

void FusionGroups::add(Operation *op) {
  if (familyOfRoot(op) || isa<ScatterOp>(op))
    for (Value operand : tensorOperands(op))
      consumed.insert(stripViews(operand));
  if (familyOfRoot(op))
    return addRoot(op);
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return addScatter(scatter);
  if (isa<BroadcastOp>(op))
    storeIfExpensive(op->getOperand(0), sizes.elementsOf(op->getResult(0)));
  auto concat = dyn_cast<ConcatOp>(op);
  if (concat)
    lightenInputs(concat);
  int latest = latestGroup(op);
  if (join(latest, op))
    return;
  // Each step of an iteration would otherwise compute all earlier steps again.
  for (Value operand : op->getOperands())
    if (!isView(op) && consumed.contains(operand) &&
        facts.lookup(operand).cost > kMaxRepeatedCost)
      store(operand);
  latest = latestGroup(op);
  int64_t cost = isView(op) ? 0 : 1;
  // So the parts of a wide concat are stored.
  if (concat)
    cost += kMaxLooseCost * op->getNumOperands() / kMaxConcatInputs;
  using namespace math;
  bool isExpensive =
      isa<SinOp, CosOp, TanOp, ExpOp, LogOp, PowFOp, TanhOp, ErfOp>(op);
  int64_t views = 0;
  for (Value operand : op->getOperands()) {
    Facts known = facts.lookup(operand);
    cost += known.cost;
    isExpensive |= known.isExpensive;
    views = std::max(views, known.views);
  }
  views += isView(op);
  int64_t repeats = repeatsOf(op, kNone);
  facts[op->getResult(0)] = {latest,      /*inGroup=*/false, cost,
                             isExpensive, repeats,           views};
  if (cost > kMaxLooseCost || repeats > kMaxRepeats || views >= kMaxViews)
    store(op->getResult(0));
}

/// Keeps a concat from bringing more into a kernel than a select could.
void FusionGroups::lightenInputs(ConcatOp concat) {
  constexpr int64_t kMost = 3 * kMaxLooseCost;
  int64_t total = 0;
  for (Value input : concat.getInputs())
    if (int64_t cost = facts.lookup(input).cost; total + cost > kMost)
      store(input);
    else
      total += cost;
}

/// Keeps a large table, such as the cosines of a rotary embedding, from being
/// computed again for each of its `uses`.
void FusionGroups::storeIfExpensive(Value value, Expr uses) {
  constexpr int64_t kLargeTable = 1 << 14;
  constexpr int64_t kManyUses = 1 << 20;
  int64_t elements = estimate(sizes.elementsOf(value));
  if (facts.lookup(value).isExpensive && elements >= kLargeTable &&
      estimate(uses) >= std::max(2 * elements, kManyUses))
    store(value);
}

/// Stores the loose values that come from the scatter's destination and are
/// used after it, since a later kernel would need a copy of all of the
/// destination to compute them. Returns the last group that stores one.
int FusionGroups::storeReaders(ScatterOp op) {
  auto isLater = [&](Operation *user) {
    return op->isBeforeInBlock(user) && !isa<tensor::DimOp>(user);
  };
  int latest = kNone;
  if (llvm::any_of(op.getDest().getUsers(), isLater))
    return latest;
  llvm::SetVector<Value> readers;
  readers.insert(op.getDest());
  for (size_t next = 0; next < readers.size(); ++next) {
    Value value = readers[next];
    if (llvm::any_of(value.getUsers(), isLater)) {
      store(value, /*besideAny=*/true);
      latest = std::max(latest, facts.lookup(value).after);
      continue;
    }
    for (Operation *user : value.getUsers())
      if (user != op && facts.contains(user->getResult(0)) &&
          !facts.lookup(user->getResult(0)).inGroup)
        readers.insert(user->getResult(0));
  }
  return latest;
}

void FusionGroups::addScatter(ScatterOp op) {
  store(op.getDest());
  // Updates that may come from `dest` must be stored before it is overwritten.
  bool hasReaders = llvm::any_of(op.getDest().getUsers(), [&](Operation *user) {
    return user != op && !isa<tensor::DimOp>(user);
  });
  if (hasReaders)
    store(op.getUpdates());
  int latest = hasReaders ? storeReaders(op) : kNone;
  latest = std::max(latest, latestGroup(op));
  bool isEpilogue =
      !hasReaders && !isAtomic(op) && latest != kNone && all[latest].space &&
      all[latest].space->find(op.getUpdates()) &&
      llvm::all_of(op->getOperands().drop_front(), [&](Value operand) {
        return facts.lookup(operand).after < latest;
      });
  facts[op] = {latest, /*inGroup=*/isEpilogue};
  store(op);
}

/// The first tensor in memory or in a group that `value` comes from.
static Value mainSource(Value value, function_ref<bool(Value)> isLoose) {
  while (isLoose(value) && !tensorOperands(value.getDefiningOp()).empty())
    value = *tensorOperands(value.getDefiningOp()).begin();
  return value;
}

bool FusionGroups::joinSibling(Operation *root) {
  Value source = mainSource(root->getOperand(0), [&](Value value) {
    return !isInMemory(value) && !facts.lookup(value).inGroup;
  });
  int next = static_cast<int>(all.size());
  int number =
      std::exchange(readers.try_emplace(source, kNone).first->second, next);
  if (number == kNone || number == next)
    return false;
  std::optional<KernelSpace> &space = all[number].space;
  auto first = space ? dyn_cast<ReduceOp>(space->roots().front()) : nullptr;
  auto reduce = dyn_cast<ReduceOp>(root);
  // Rows that run another way through memory would not coalesce.
  if ((first && reduce && first.getDims() != reduce.getDims()) ||
      !join(number, root))
    return false;
  readers[source] = number;
  return true;
}

/// The operand in which `op` does a binary search, or null.
static Value probedBy(Operation *op) {
  auto keys = dyn_cast<SortKeysOp>(op);
  return isa<SearchOp>(op) || (keys && keys.getRun() > 1) ? op->getOperand(0)
                                                          : Value();
}

void FusionGroups::addRoot(Operation *op) {
  for (Value operand : factorsOf(op))
    prepareOperand(op, operand);
  // TMA brings these as they lie, in tiles.
  if (isa<MxMmOp>(op)) {
    for (Value scales : op->getOperands().drop_front(2)) {
      while (auto reshape = scales.getDefiningOp<ReshapeOp>())
        scales = reshape.getInput();
      if (!isInMemory(scales))
        store(scales);
    }
  }
  // These are read many times, at any place.
  if (Value probed = probedBy(op);
      probed && facts.lookup(probed).cost > kMaxRepeatedCost)
    store(probed);
  // Every layer tends to have the same mask.
  if (auto sdpa = dyn_cast<SdpaOp>(op); sdpa && sdpa.getMask())
    storeIfExpensive(sdpa.getMask(), sizes.elementsOf(sdpa.getMask()) * 8);
  if (isa<ReduceOp>(op) && facts.lookup(op->getOperand(0)).inGroup &&
      join(latestGroup(op), op))
    return;
  if (!joinSibling(op)) {
    for (Value result : op->getResults())
      facts[result] = {static_cast<int>(all.size()), /*inGroup=*/true};
    all.emplace_back().space.emplace(sizes, op);
  }
  int number = facts.lookup(op->getResult(0)).after;
  if (isa<ReduceOp>(op) && !needsManyBlocksPerRow(*all[number].space, chip))
    offerPrologue(number, op->getOperand(0));
}

void FusionGroups::offerPrologue(int number, Value value) {
  Operation *op = value.getDefiningOp();
  if (op && isPointwise(op) && !facts.lookup(value).inGroup &&
      offers.try_emplace(value, number).second)
    for (Value operand : tensorOperands(op))
      offerPrologue(number, operand);
}

/// Whether `tensor` comes from 8-bit numbers through casts and factors.
static bool widensBytes(Value tensor) {
  while (isa_and_present<arith::ExtFOp, arith::TruncFOp, arith::SIToFPOp,
                         arith::MulFOp>(stripViews(tensor).getDefiningOp()))
    tensor = stripViews(tensor).getDefiningOp()->getOperand(0);
  return tensorType(tensor).getElementTypeBitWidth() == 8;
}

/// Whether computing `operand` inside `product`, which cannot overlap that with
/// its other work, costs less than a launch and a trip through memory.
static bool isCheapPrologue(SizeAnalysis &sizes, const Chip &chip,
                            Operation *product, Value operand) {
  if (isa<MxMmOp>(product))
    return false;
  if (auto sdpa = dyn_cast<SdpaOp>(product);
      sdpa && operand != sdpa.getKey() && operand != sdpa.getValue()) {
    // Queries are computed once, but attention with `tma` needs them in memory.
    constexpr int64_t kManyQueries = 256;
    return chip.mma == Mma::Warp ||
           !tensorType(operand).getElementType().isFloat(16) ||
           estimate(sizes.sizesOf(operand).end()[-2]) < kManyQueries;
  }
  // To store a cache would touch all of it, however short its sequences are.
  if (auto sdpa = dyn_cast<SdpaOp>(product);
      sdpa && sdpa.getLengths() && widensBytes(operand))
    return true;
  KernelSpace space(sizes, product);
  bool isLhs = !isa<SdpaOp>(product) && operand == factorsOf(product)[0];
  if (!isLhs &&
      (space.family == Family::Matmul || space.family == Family::Grouped) &&
      QuantizedWeights::of(sizes,
                           cast<KernelRootOpInterface>(product)
                               .describeOperands(sizes, space)
                               .all[1],
                           isInMemory))
    return true;
  double uses = estimate(isLhs ? space.col.extent : space.row.extent);
  if (space.family == Family::Grouped && !isLhs)
    uses /= estimate(space.group->extent);
  if (space.family == Family::BlockSparse && !isLhs)
    uses *= estimate(space.batch.extent);
  constexpr double kOneTile = 64;
  constexpr double kSmallProduct = 1 << 22;
  return uses <= kOneTile ||
         uses * estimate(sizes.elementsOf(operand)) <= kSmallProduct;
}

static bool isReturned(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return user->hasTrait<OpTrait::IsTerminator>();
  });
}

/// Whether the kernel of `product` is made to look up the rows of `operand`:
/// the tokens of experts, and paged keys and values.
static bool copiesThroughGathers(Operation *product, Value operand) {
  if (auto sdpa = dyn_cast<SdpaOp>(product))
    return operand != sdpa.getQuery();
  return isa<GroupedMmOp>(product) && operand == product->getOperand(0);
}

static bool gathersRows(Operation *op) {
  auto gather = dyn_cast<GatherOp>(op);
  return gather &&
         llvm::all_of(gather.getIndices(),
                      [](Value index) {
                        return tensorType(index).getShape().back() == 1;
                      }) &&
         !llvm::is_contained(gather.getDims(), gather.getType().getRank() - 1);
}

void FusionGroups::prepareOperand(Operation *product, Value operand) {
  Value base = operand;
  // A view inside a group is free to store; prefer that to sharing its input.
  auto isStored = [&](Value value) {
    return isStoredBefore(value, static_cast<int>(all.size()));
  };
  auto isOwnView = [&](Operation *view) {
    return facts.lookup(view->getResult(0)).inGroup &&
           view->getOperand(0).hasOneUse() && !isa<BroadcastOp>(view) &&
           !isStored(view->getOperand(0));
  };
  // The copies of a convolution's windows fill in its padding.
  bool mayGather = copiesThroughGathers(product, operand);
  int indicesAfter = kNone;
  for (bool inWindow = false; !isStored(base);) {
    Operation *op = base.getDefiningOp();
    if (mayGather && gathersRows(op)) {
      mayGather = false;
      indicesAfter = latestGroup(op);
    } else if (isView(op) ? isOwnView(op) : !inWindow || !isZeroPad(op)) {
      break;
    }
    inWindow = isa<WindowOp>(op);
    base = op->getOperand(0);
  }
  if (isInMemory(base))
    return;
  if (!facts.lookup(base).inGroup) {
    // A result is written anyway, and is then faster to copy than to compute.
    bool isResult = isReturned(base);
    if (!isResult && isCheapPrologue(sizes, chip, product, operand))
      return;
    if (!isResult)
      emitRemark(base.getLoc()) << "not fused into '" << product->getName()
                                << "', which would compute it for each tile";
  }
  store(base, /*besideAny=*/true);
  for (Value view = operand; view != base;
       view = view.getDefiningOp()->getOperand(0))
    facts[view].after = std::max(facts.lookup(base).after, indicesAfter);
}

/// The value whose elements a kernel writes for `value`.
static Value writtenFor(Value value) {
  auto scatter = value.getDefiningOp<ScatterOp>();
  return scatter ? scatter.getUpdates() : value;
}

/// Whether `group` is a pointwise one that can write `value` as well.
static bool hasRoom(SizeAnalysis &sizes, const FusionGroups::Group &group,
                    Value value, bool besideAny) {
  if (group.space)
    return false;
  auto isScalar = [&](Value each) {
    return sizes.elementsOf(writtenFor(each)) == 1;
  };
  if (isScalar(value) && llvm::all_of(group.stored, isScalar))
    return group.stored.size() < kMaxScalarResults;
  return group.stored.size() < kMaxPointwiseResults &&
         (besideAny || sizes.sizesOf(writtenFor(group.stored.front())) ==
                           sizes.sizesOf(writtenFor(value)));
}

void FusionGroups::store(Value value, bool besideAny) {
  if (isInMemory(value))
    return;
  Facts &known = facts[value];
  if (!known.inGroup && offers.contains(value))
    known = {offers.at(value), /*inGroup=*/true};
  if (!known.inGroup) {
    if (known.after + 1 >= std::ssize(all) ||
        !hasRoom(sizes, all.back(), value, besideAny))
      all.emplace_back();
    known = {static_cast<int>(all.size()) - 1, /*inGroup=*/true};
  }
  all[known.after].stored.insert(value);
}

//===----------------------------------------------------------------------===//
// Choosing what to store
//===----------------------------------------------------------------------===//

bool FusionGroups::isStoredBefore(Value value, int number) const {
  Facts known = facts.lookup(value);
  return isInMemory(value) || (known.inGroup && known.after < number &&
                               all[known.after].stored.contains(value));
}

/// Whether a reader is better off with `op`'s operand than with its result.
static bool isCheaperToRepeat(Operation *op) {
  return isa<BroadcastOp, arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(op) ||
         (isView(op) && !op->getOperand(0).hasOneUse());
}

void FusionGroups::collectWanted(int number, Value value,
                                 DenseSet<Value> &seen) {
  if (isStoredBefore(value, number) || !seen.insert(value).second)
    return;
  Facts known = facts.lookup(value);
  if (known.inGroup && known.after < number &&
      !isCheaperToRepeat(value.getDefiningOp())) {
    all[known.after].wanted.insert(value);
    return;
  }
  for (Value operand : tensorOperands(value.getDefiningOp()))
    collectWanted(number, operand, seen);
}

bool FusionGroups::followsFromStored(int number, Value value,
                                     int64_t &budget) const {
  if (all[number].stored.contains(value) || facts.lookup(value).after != number)
    return true;
  Operation *op = value.getDefiningOp();
  --budget;
  return !familyOfRoot(op) && budget >= 0 &&
         llvm::all_of(tensorOperands(op), [&](Value operand) {
           return followsFromStored(number, operand, budget);
         });
}

void FusionGroups::chooseStored(int number) {
  Group &group = all[number];
  SmallVector<Value> wanted = group.wanted.takeVector();
  llvm::sort(wanted, [](Value a, Value b) {
    return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
  });
  for (Value value : wanted)
    if (int64_t budget = 8; !followsFromStored(number, value, budget))
      group.stored.insert(value);
  DenseSet<Value> seen;
  for (Value value : llvm::concat<const Value>(group.stored, wanted))
    collectWanted(number, value, seen);
}

SmallVector<Operation *> FusionGroups::opsOf(int number) const {
  llvm::SetVector<Operation *> ops;
  for (Value value : all[number].stored)
    ops.insert(value.getDefiningOp());
  for (size_t next = 0; next < ops.size(); ++next)
    for (Value operand : tensorOperands(ops[next]))
      if (!isStoredBefore(operand, number))
        ops.insert(operand.getDefiningOp());
  auto ordered = llvm::to_vector(ops);
  llvm::sort(ordered,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return ordered;
}
