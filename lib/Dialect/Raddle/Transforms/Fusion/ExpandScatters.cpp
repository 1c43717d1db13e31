// Leaves only the scatters that a kernel can write: those whose positions are
// unique, and those that combine integers atomically.

#include "../PassDetail.h"
#include "Collisions.h"
#include "Steps.h"

#include "raddle/Analysis/IndexMaps.h"
#include "raddle/Analysis/Indexing.h"
#include "raddle/Analysis/KernelSpace.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

Value raddle::buildWrapped(ImplicitLocOpBuilder &b, ScatterOp op, Value index,
                           int64_t dim) {
  index = buildCast(b, index, b.getI64Type());
  if (!op.getWrap())
    return index;
  MixedSizes sizes = buildSizes(b, index);
  Value limit = buildCount(b, buildSizes(b, op.getDest())[dim], sizes);
  Value isNegative =
      CmpIOp::create(b, CmpIPredicate::slt, index,
                     buildSplat(b, b.getI64IntegerAttr(0), sizes));
  return SelectOp::create(b, isNegative, AddIOp::create(b, index, limit),
                          index);
}

/// The value that each entry leaves at its position.
static Value buildAccumulated(ImplicitLocOpBuilder &b, ScatterOp op,
                              Collisions *collisions) {
  MixedSizes sizes = buildSizes(b, op.getUpdates());
  Type element = op.getType().getElementType();
  auto widen = [&](Value tensor) {
    return element.isFloat() ? buildFloatCast(b, tensor, b.getF32Type())
                             : tensor;
  };
  Value added = widen(op.getUpdates());
  if (collisions)
    added = collisions->sum(added);
  auto indices = llvm::map_to_vector(op.getIndices(), [&](Value index) {
    return buildBroadcast(b, index, sizes);
  });
  Value old = GatherOp::create(b, op.getUpdates().getType(), op.getDest(),
                               indices, op.getDims(), op.getWrap());
  Value total = buildCombined(b, ReduceKind::Sum, widen(old), added);
  return element.isFloat() ? buildFloatCast(b, total, element) : total;
}

/// Of consecutive indices, only one that counts from the end can be replaced:
/// by the entry that comes a whole dimension later.
static void maskWrappedAround(ScatterOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  int64_t dim = op.getDims().front();
  Value index = op.getIndices().front();
  MixedSizes sizes = buildSizes(b, index);
  auto lengthOf = [&](Value tensor) {
    return buildCount(b, buildSizes(b, tensor)[dim], sizes);
  };
  Value length = lengthOf(op.getDest());
  Value isFromStart = CmpIOp::create(b, CmpIPredicate::uge,
                                     AddIOp::create(b, index, length), length);
  Value rival = AddIOp::create(b, buildIota(b, dim, sizes), length);
  Value hasNoRival =
      CmpIOp::create(b, CmpIPredicate::sge, rival, lengthOf(op.getUpdates()));
  op.getMaskMutable().assign(
      OrIOp::create(b, isFromStart, hasNoRival).getResult());
  op.setUnique(true);
}

static void expand(ScatterOp op, bool hasFewPairs) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  std::unique_ptr<Collisions> collisions;
  if (!op.getUnique()) {
    // Entries that share their indices along a dimension share the verdict.
    MixedSizes entries = buildSizes(b, op.getUpdates());
    for (int64_t dim : llvm::seq(std::ssize(entries)))
      if (!llvm::is_contained(op.getDims(), dim) &&
          llvm::all_of(op->getOperands().drop_front(2), [&](Value index) {
            return tensorType(index).getDimSize(dim) == 1;
          }))
        entries[dim] = b.getIndexAttr(1);
    collisions = (hasFewPairs ? comparePairs : fillTables)(b, op, entries);
  }
  if (op.getAccumulate())
    op.getUpdatesMutable().set(buildAccumulated(b, op, collisions.get()));
  if (collisions)
    op.getMaskMutable().assign(collisions->findLast());
  op.setAccumulate(false);
  op.setUnique(true);
}

/// Whether the pairs of entries cost less than the launches that fill tables,
/// or than a table of the positions.
static bool hasFewPairs(SizeAnalysis &sizes, ScatterOp op) {
  constexpr double kLaunchesInPairs = 1 << 16;
  // Pairs round their sums otherwise than tables do.
  if (isBatchInvariant(op) && op.getAccumulate())
    return false;
  double rivals = 1, positions = 1;
  for (int64_t dim : op.getDims()) {
    rivals *=
        static_cast<double>(sizes.sizeOf(op.getUpdates(), dim).range().upper);
    positions *=
        static_cast<double>(sizes.sizeOf(op.getDest(), dim).range().lower);
  }
  return rivals * rivals <= (op.getAccumulate()
                                 ? kLaunchesInPairs
                                 : std::max(kLaunchesInPairs, positions));
}

/// Whether `op` adds enough floats, in rows that share an index, for each
/// position to collect its own.
static bool addsWideRows(SizeAnalysis &sizes, FunctionOpInterface function,
                         ScatterOp op) {
  constexpr int64_t kLeastEntries = 32, kLeastWidth = 16, kLeastResults = 2048;
  if (op.getUnique() || !op.getAccumulate() || op.getDims().size() != 1 ||
      !op.getType().getElementType().isFloat())
    return false;
  int64_t dim = op.getDims().front();
  Exprs shape = sizes.sizesOf(op.getUpdates());
  Expr entries = shape[dim];
  Exprs entry = anyIndexOf(sizes, op.getUpdates());
  Value source = op.getIndices().front();
  Exprs index = broadcastIndex(source, entry);
  skipViews(sizes, source, index);
  entry.erase(entry.begin() + dim);
  if (llvm::any_of(index, [&](Expr coordinate) {
        return llvm::any_of(entry, [&](Expr other) {
          return other.varies() && coordinate.dependsOn(other);
        });
      }))
    return false;
  Expr width = sizes.context().product(ArrayRef(shape).drop_front(dim + 1));
  if (isBatchInvariant(op))
    return estimate(width) >= kLeastWidth;
  // All of the result is written, which would undo an update in place.
  Value origin = op.getDest();
  while (auto earlier = origin.getDefiningOp<ScatterOp>())
    origin = earlier.getDest();
  for (unsigned result : llvm::seq(function.getNumResults()))
    if (inPlaceArgument(function, result) == origin &&
        estimate(sizes.sizeOf(origin, dim)) > 4 * estimate(entries))
      return false;
  return entries.range().upper > kLeastEntries &&
         estimate(width) >= kLeastWidth &&
         estimate(sizes.elementsOf(op)) >= kLeastResults;
}

static void sumSegments(ScatterOp op) {
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  int64_t dim = op.getDims().front();
  MixedSizes sizes = buildSizes(b, op.getDest());
  MixedSizes whole = buildSizes(b, op.getUpdates());
  auto lineOf = [&](OpFoldResult length) {
    MixedSizes line(sizes.size(), b.getIndexAttr(1));
    line[dim] = length;
    return line;
  };
  // Without elements, a broadcast index may have no first line.
  Value given = buildBroadcast(b, op.getIndices().front(), whole);
  SmallVector<int64_t> origin(sizes.size());
  for (auto [other, size] : llvm::enumerate(whole))
    if (std::cmp_not_equal(other, dim) && isa<Value>(size))
      size = b.createOrFold<MaxSIOp>(cast<Value>(size),
                                     ConstantIndexOp::create(b, 1));
  given = buildPad(b, given, origin, whole,
                   b.getZeroAttr(tensorType(given).getElementType()));
  given = buildSlice(b, given, origin, lineOf(whole[dim]));
  // The gather wraps and checks each index.
  Value positions = GatherOp::create(b, tensorType(given).clone(b.getI64Type()),
                                     buildIota(b, dim, lineOf(sizes[dim])),
                                     given, dim, op.getWrap());
  Value table = BucketOp::create(
      b, RankedTensorType::get({ShapedType::kDynamic}, b.getI64Type()),
      buildReshape(b, positions, whole[dim]),
      getValueOrCreateConstantIndexOp(b, b.getLoc(), sizes[dim]));
  Type f32 = b.getF32Type();
  SmallVector<Value> dynamicSizes;
  Type type = typeOfSizes(sizes, f32, dynamicSizes);
  Value sums =
      SegmentSumOp::create(b, type, buildFloatCast(b, op.getUpdates(), f32),
                           table, dynamicSizes, dim);
  Value dest = buildShapeCast(b, buildFloatCast(b, op.getDest(), f32), type);
  op.replaceAllUsesWith(buildResultCast(b, AddFOp::create(b, dest, sums), op));
}

void raddle::expandScatters(FunctionOpInterface function) {
  auto scatters = llvm::to_vector(function.front().getOps<ScatterOp>());
  if (scatters.empty())
    return;
  SizeAnalysis sizes(function);
  SmallVector<std::pair<ScatterOp, bool>> expanded;
  SmallVector<ScatterOp> wide;
  for (ScatterOp op : scatters) {
    if (isAtomic(op))
      continue;
    op.setUnique(op.getUnique() || hasUniqueIndices(sizes, op));
    if (!op.getUnique() && !op.getAccumulate() && !op.getMask() &&
        hasConsecutiveIndices(sizes, op))
      maskWrappedAround(op);
    if (addsWideRows(sizes, function, op))
      wide.push_back(op);
    else
      expanded.emplace_back(op, hasFewPairs(sizes, op));
  }
  llvm::for_each(wide, sumSegments);
  for (auto [op, isFew] : expanded)
    expand(op, isFew);
  // The KV caches of all layers have the same indices.
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
}
