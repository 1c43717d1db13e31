// Sorts become sorts of keys. Fusion puts the packing and the unpacking into
// the sort's kernel.

#include "../PassDetail.h"
#include "KeyCodec.h"
#include "Routers.h"
#include "Steps.h"

#include "raddle/Analysis/KernelSpace.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

static constexpr int64_t kNetwork = SortKeysOp::kLongestNetwork;
/// A position has at most 31 bits.
static constexpr int64_t kLongest = int64_t{1} << 31;

namespace {

/// A size, and what is known of it.
struct Length {
  OpFoldResult size;
  int64_t most;
};

/// Sorts along the last dimension.
struct Sorter {
  /// The first `count` elements of rows of `length`, and their positions.
  Sorted takeBest(Value input, Length length, Length count);
  /// The numbers of the `count` groups of `size` with the best elements.
  Value findBestGroups(Value groups, Length number, Length count);
  /// Rows as [..., groups, `size`], filled up with the element that sorts last.
  std::pair<Value, Length> cut(Value input, Length length, int64_t size);
  Length lesser(Length x, Length y);

  Sorted sortLabelled(Value input, Value labels, int64_t limit, Length length,
                      Length count);
  Sorted sortWide(Value input, Length length, Length count);
  Value sortKeys(Value keys, Length length, Length count);
  Value pick(Value source, Value positions);
  Value positionsOf(Value tensor) {
    return buildIota(b, tensorType(tensor).getRank() - 1,
                     buildSizes(b, tensor));
  }
  Value like(Value tensor, int64_t number) {
    return ConstantsLike{b, tensor}(tensorType(tensor).getElementType(),
                                    number);
  }
  Value valueOf(OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), size);
  }

  ImplicitLocOpBuilder &b;
  bool descending;
};

} // namespace

static RankedTensorType withLast(Value tensor, OpFoldResult last) {
  SmallVector<int64_t> shape(tensorType(tensor).getShape());
  shape.back() = getConstantIntValue(last).value_or(ShapedType::kDynamic);
  return tensorType(tensor).clone(shape);
}

Value Sorter::pick(Value source, Value positions) {
  RankedTensorType type = tensorType(positions);
  return GatherOp::create(b, type.clone(tensorType(source).getElementType()),
                          source, positions, type.getRank() - 1);
}

/// A merge of W runs costs W - 1 searches, so long rows take up to three.
Value Sorter::sortKeys(Value keys, Length length, Length count) {
  auto whole = static_cast<int64_t>(llvm::PowerOf2Ceil(
      std::clamp<int64_t>(count.most ? length.most : 0, 1, kLongest)));
  int64_t bits = llvm::Log2_64(llvm::divideCeil(whole, kNetwork));
  int64_t merges = std::min<int64_t>(llvm::divideCeilSigned(bits, 3), 3);
  int64_t run = 1, span = std::min(whole, kNetwork);
  for (int64_t merge : llvm::seq<int64_t>(1, merges + 1)) {
    keys = SortKeysOp::create(b, keys.getType(), keys, valueOf(length.size),
                              span, run);
    run = span;
    span = merge == merges ? whole
                           : span << std::min<int64_t>(
                                 llvm::divideCeilSigned(bits, merges), 4);
  }
  return SortKeysOp::create(b, withLast(keys, count.size), keys,
                            valueOf(count.size), span, run);
}

/// Ties go by the `labels`, which are distinct and below `limit`. They are
/// returned in place of the positions.
Sorted Sorter::sortLabelled(Value input, Value labels, int64_t limit,
                            Length length, Length count) {
  KeyCodec codec(b, tensorType(input).getElementType(), limit, descending);
  return codec.unpack(sortKeys(codec.pack(input, labels), length, count));
}

/// An i64 leaves no room for a position, so its halves are sorted in turn.
Sorted Sorter::sortWide(Value input, Length length, Length count) {
  Type i32 = b.getI32Type();
  Value low = buildCast(b, input, i32);
  low = XOrIOp::create(b, low, like(low, INT32_MIN));
  Value byLow = takeBest(low, length, length).positions;
  Value high = buildCast(b, ShRSIOp::create(b, input, like(input, 32)), i32);
  Value positions =
      pick(byLow, takeBest(pick(high, byLow), length, count).positions);
  return {pick(input, positions), positions};
}

std::pair<Value, Length> Sorter::cut(Value input, Length length, int64_t size) {
  Type element = tensorType(input).getElementType();
  TypedAttr last =
      element.isFloat()
          ? b.getFloatAttr(element, descending ? -INFINITY : NAN)
          : identityOf(descending ? ReduceKind::Max : ReduceKind::Min, element);
  Length groups = {buildCeilDiv(b, length.size, b.getIndexAttr(size)),
                   llvm::divideCeilSigned(length.most, size)};
  MixedSizes sizes = buildSizes(b, input);
  sizes.back() = buildProduct(b, {groups.size, b.getIndexAttr(size)});
  if (sizes.back() != length.size)
    input = buildPad(b, input, SmallVector<int64_t>(sizes.size()), sizes, last);
  sizes.back() = groups.size;
  sizes.push_back(b.getIndexAttr(size));
  return {buildReshape(b, input, sizes), groups};
}

Length Sorter::lesser(Length x, Length y) {
  return {getAsOpFoldResult(
              b.createOrFold<MinSIOp>(valueOf(x.size), valueOf(y.size))),
          std::min(x.most, y.most)};
}

Value Sorter::findBestGroups(Value groups, Length number, Length count) {
  // A maximum of floats already has NaN as the greatest.
  if (!descending)
    groups = buildOrdinal(b, groups, ConstantsLike{b, groups});
  Value best =
      ReduceOp::create(b, descending ? ReduceKind::Max : ReduceKind::Min,
                       groups, tensorType(groups).getRank() - 1);
  return takeBest(best, number, count).positions;
}

/// The best k elements lie in the k groups whose best elements are best, so a
/// long row is read only once, and by a reduction.
Sorted Sorter::takeBest(Value input, Length length, Length count) {
  if (tensorType(input).getElementType().isInteger(64))
    return sortWide(input, length, count);
  constexpr int64_t kLeastGroup = 8, kTypical = 1 << 17;
  int64_t planned =
      isa<Value>(length.size) ? std::min(length.most, kTypical) : length.most;
  // The groups and the candidates are then about as many.
  int64_t size = llvm::bit_ceil(static_cast<uint64_t>(
      std::sqrt(planned / std::max<int64_t>(count.most, 1))));
  if (planned <= kNetwork || size < kLeastGroup || count.most == 0)
    return sortLabelled(input, positionsOf(input), length.most, length, count);

  auto [groups, number] = cut(input, length, size);
  Length chosen = lesser(count, number);
  Value best = findBestGroups(groups, number, chosen);
  MixedSizes sizes = buildSizes(b, best);
  int64_t last = std::ssize(sizes);
  sizes.push_back(b.getIndexAttr(size));
  Value index = buildBroadcastAlong(b, best, last, sizes);
  Value candidates = GatherOp::create(
      b, tensorType(index).clone(tensorType(input).getElementType()), groups,
      index, last - 1);
  Value labels = MulIOp::create(b, index, like(index, size));
  labels = AddIOp::create(b, labels, positionsOf(index));
  sizes.pop_back();
  sizes.back() = buildProduct(b, {chosen.size, b.getIndexAttr(size)});
  return sortLabelled(buildReshape(b, candidates, sizes),
                      buildReshape(b, labels, sizes), number.most * size,
                      {sizes.back(), chosen.most * size}, count);
}

/// `most` has the bounds of the length and of the count.
static void expand(SortOp op, std::array<int64_t, 2> most) {
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto order = llvm::to_vector(llvm::seq(op.getInput().getType().getRank()));
  std::swap(order[op.getDim()], order.back());
  auto swap = [&](Value tensor) -> Value {
    return llvm::is_sorted(order) ? tensor
                                  : TransposeOp::create(b, tensor, order);
  };
  Value input = swap(op.getInput());
  Length length = {buildSizes(b, input).back(), most[0]};
  Length count = {op.getCount() ? op.getCount() : length.size, most[1]};
  if (int64_t size = op.getValues().getType().getDimSize(op.getDim());
      ShapedType::isStatic(size))
    count.size = b.getIndexAttr(size);
  Sorted sorted = Sorter{b, op.getDescending()}.takeBest(input, length, count);
  Value values =
      buildShapeCast(b, swap(sorted.values), op.getValues().getType());
  op.replaceAllUsesWith(
      ValueRange{values, buildShapeCast(b, swap(sorted.positions),
                                        op.getIndices().getType())});
}

static void addShortlist(SampleOp op, int64_t most) {
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value logits = op.getLogits();
  logits = MaxNumFOp::create(b, logits, buildLike(b, logits, -INFINITY));
  Sorter sorter = {b, /*descending=*/true};
  auto [groups, number] = sorter.cut(logits, {buildSizes(b, logits)[1], most},
                                     SampleOp::kGroupSize);
  Length listed = {b.getIndexAttr(SampleOp::kListedGroups),
                   SampleOp::kListedGroups};
  op.getShortlistMutable().assign(
      sorter.findBestGroups(groups, number, sorter.lesser(number, listed)));
}

void raddle::expandSorts(FunctionOpInterface function) {
  Block &body = function.front();
  if (llvm::none_of(body, llvm::IsaPred<SortOp, SampleOp>))
    return;
  expandRouters(function, countSorts(function));
  eraseDeadOps(function);
  SizeAnalysis sizes(function);
  auto mostOf = [&](Value tensor, int64_t dim) {
    return std::min(sizes.sizeOf(tensor, dim).range().upper, kLongest - 1);
  };
  SmallVector<std::pair<Operation *, std::array<int64_t, 2>>> found;
  for (SortOp op : body.getOps<SortOp>()) {
    int64_t dim = op.getDimAttr().getInt();
    found.push_back(
        {op, {mostOf(op.getInput(), dim), mostOf(op.getValues(), dim)}});
  }
  for (SampleOp op : body.getOps<SampleOp>())
    if (int64_t most = mostOf(op.getLogits(), 1);
        !op.getShortlist() &&
        most > SampleOp::kGroupSize * SampleOp::kListedGroups)
      found.push_back({op, {most}});
  for (auto [op, most] : found) {
    if (auto sort = dyn_cast<SortOp>(op))
      expand(sort, most);
    else
      addShortlist(cast<SampleOp>(op), most[0]);
  }
}
