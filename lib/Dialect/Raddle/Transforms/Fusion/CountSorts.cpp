// The routing of experts sorts small numbers, counts them, and later undoes the
// permutation. One counting sort gives all three.

#include "../PassDetail.h"
#include "Routers.h"

#include "raddle/Analysis/IndexMaps.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

/// Each value costs a pass over all keys.
static constexpr int64_t kMostValues = 1024;

/// A number that all elements of `tensor` are below, if none can be negative
/// and that number is small; else 0.
static int64_t limitOf(SizeAnalysis &sizes, Value tensor) {
  tensor = stripViews(tensor);
  Operation *op = tensor.getDefiningOp();
  Expr limit;
  if (auto sort = dyn_cast_if_present<SortOp>(op);
      sort && tensor == sort.getIndices())
    limit = sizes.sizeOf(sort.getInput(), sort.getDimAttr().getInt());
  else if (auto reduce = dyn_cast_if_present<ReduceOp>(op);
           reduce && reduce.givesIndex() && reduce.getDims().size() == 1)
    limit = sizes.sizeOf(reduce.getInput(), reduce.getDims().front());
  else if (isa_and_present<SortOp, GatherOp, ExtSIOp, TruncIOp>(op) &&
           tensorType(tensor).getElementTypeBitWidth() > 8)
    return limitOf(sizes, op->getOperand(0));
  return limit && limit.range().upper <= kMostValues ? limit.range().upper : 0;
}

/// `tensor` before the casts that keep counts and positions as they are.
static Value stripCasts(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  bool keeps = isa_and_present<ExtSIOp, TruncIOp, SIToFPOp, FPToSIOp, ReshapeOp,
                               tensor::CastOp>(op) &&
               tensorType(tensor).getElementTypeBitWidth() >= 32;
  return keeps ? stripCasts(op->getOperand(0)) : tensor;
}

static std::optional<int64_t> uniformIntOf(Value tensor) {
  tensor = stripViews(tensor);
  if (auto splat = tensor.getDefiningOp<tensor::SplatOp>())
    tensor = splat.getInput();
  APInt number;
  return matchPattern(tensor, m_ConstantInt(&number))
             ? std::optional(number.getSExtValue())
             : std::nullopt;
}

/// The keys that `scan` counts cumulatively in `bins` bins, or null. A
/// histogram may skip the keys that are out of range.
static Value findCountedKeys(ScanOp scan, int64_t bins) {
  auto counts = stripCasts(scan.getInput()).getDefiningOp<ScatterOp>();
  if (scan.getKind() != ReduceKind::Sum || !counts || !counts.getAccumulate() ||
      counts.getType().getShape() != ArrayRef(bins) ||
      uniformIntOf(counts.getDest()) != 0)
    return {};
  Value index = stripCasts(counts.getIndices().front());
  if (uniformIntOf(counts.getUpdates()) == 1)
    return index;
  auto choice = index.getDefiningOp<SelectOp>();
  auto added = counts.getUpdates().getDefiningOp<ExtUIOp>();
  auto isInRange = added ? added.getIn().getDefiningOp<CmpIOp>() : nullptr;
  if (!choice || !isInRange || choice.getCondition() != isInRange ||
      isInRange.getPredicate() != CmpIPredicate::ult ||
      isInRange.getLhs() != choice.getTrueValue() ||
      uniformIntOf(isInRange.getRhs()) != bins)
    return {};
  return stripCasts(choice.getTrueValue());
}

namespace {

struct Routing {
  SortOp sort;
  int64_t limit;
  SmallVector<ScanOp> ends;
  /// Scatters that put every element of their destination by the sort's order.
  SmallVector<ScatterOp> inverses;
};

} // namespace

static void rewrite(const Routing &routing) {
  SortOp sort = routing.sort;
  Inheritance inheritance(sort);
  ImplicitLocOpBuilder b(sort.getLoc(), sort);
  Value keys = buildCast(b, sort.getInput(), b.getI32Type());
  auto counted = CountSortOp::create(
      b, keys.getType(), keys.getType(),
      RankedTensorType::get(routing.limit, b.getI32Type()), keys);
  Value values = GatherOp::create(b, sort.getInput().getType(), sort.getInput(),
                                  counted.getOrder(), ArrayRef<int64_t>{0});
  auto replace = [&](Value old, Value number) {
    number = buildCast(b, number, tensorType(old).getElementType());
    old.replaceAllUsesWith(buildShapeCast(b, number, old.getType()));
  };
  replace(sort.getValues(), values);
  replace(sort.getIndices(), counted.getOrder());
  for (ScanOp scan : routing.ends)
    replace(scan, counted.getEnds());
  for (ScatterOp scatter : routing.inverses) {
    Inheritance own(scatter);
    b.setInsertionPoint(scatter);
    Value ranks = buildReshape(b, counted.getRanks(),
                               buildSizes(b, scatter.getIndices().front()));
    Value updates = scatter.getUpdates();
    replace(scatter, GatherOp::create(b, updates.getType(), updates, ranks,
                                      scatter.getDims()));
  }
}

DenseSet<Operation *> raddle::countSorts(FunctionOpInterface function) {
  SizeAnalysis sizes(function);
  SmallVector<Routing> routings;
  // By the keys, the sorted keys and the order.
  DenseMap<Value, size_t> numbers;
  auto find = [&](Value tensor) {
    return numbers.contains(tensor) ? &routings[numbers.at(tensor)] : nullptr;
  };
  for (Operation &op : function.front()) {
    if (auto sort = dyn_cast<SortOp>(op)) {
      int64_t limit = limitOf(sizes, sort.getInput());
      if (limit == 0 || sort.getDescending() || isPinned(sort) ||
          sizes.sizesOf(sort.getInput()).size() != 1 ||
          sizes.sizesOf(sort.getInput()) != sizes.sizesOf(sort.getValues()))
        continue;
      for (Value tensor : {stripCasts(sort.getInput()), Value(sort.getValues()),
                           Value(sort.getIndices())})
        numbers[tensor] = routings.size();
      routings.push_back({sort, limit});
    } else if (auto scan = dyn_cast<ScanOp>(op);
               scan && scan.getType().getRank() == 1 &&
               scan.getType().getElementType().isInteger()) {
      int64_t bins = scan.getType().getDimSize(0);
      Value keys = findCountedKeys(scan, bins);
      if (Routing *routing = find(keys); routing && routing->limit == bins &&
                                         keys != routing->sort.getIndices())
        routing->ends.push_back(scan);
    } else if (auto scatter = dyn_cast<ScatterOp>(op);
               scatter && scatter.getDims().size() == 1 && !scatter.getMask() &&
               !scatter.getAccumulate() && !scatter.getMaximum()) {
      Value index = scatter.getIndices().front();
      Routing *routing = find(stripCasts(index));
      if (routing && stripCasts(index) == routing->sort.getIndices() &&
          sizes.sizeOf(index, scatter.getDims()[0]) ==
              sizes.elementsOf(index) &&
          sizes.sizeOf(scatter, scatter.getDims()[0]) ==
              sizes.elementsOf(index))
        routing->inverses.push_back(scatter);
    }
  }
  DenseSet<Operation *> routers;
  for (const Routing &routing : routings) {
    SortOp sort = routing.sort;
    routers.insert(stripCasts(sort.getInput()).getDefiningOp());
    rewrite(routing);
  }
  return routers;
}
