#include "../PassDetail.h"
#include "Steps.h"

#include "raddle/Analysis/Sizes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kChunk = 1024;
static constexpr int64_t kLong = 8 * kChunk;

/// Whether the chunks must not depend on the number of rows.
static bool ignoresRows(ScanOp op) {
  return isBatchInvariant(op) && op.getType().getElementType().isFloat();
}

/// A warp scans a row alone, so a few long ones would leave the chip idle.
static bool isLong(SizeAnalysis &sizes, ScanOp op) {
  constexpr int64_t kEnoughRows = 512;
  RankedTensorType type = op.getInput().getType();
  int64_t length = type.getDimSize(op.getDim());
  double elements = 1;
  for (int64_t size : type.getShape())
    if (ShapedType::isStatic(size) && !ignoresRows(op))
      elements *= static_cast<double>(size);
  if (ShapedType::isDynamic(length))
    return elements < kEnoughRows &&
           sizes.sizeOf(op.getInput(), op.getDim()).range().upper >= kLong &&
           !isPinned(op);
  return length >= kLong && length <= INT64_MAX - kChunk &&
         elements < kEnoughRows * static_cast<double>(length) && !isPinned(op);
}

/// The number of chunks and their length. A call with short or many rows gets
/// one chunk, and so has no totals to compute.
static std::pair<OpFoldResult, OpFoldResult>
cut(ImplicitLocOpBuilder &b, MixedSizes sizes, int64_t dim) {
  using namespace arith;
  constexpr int64_t kEnoughChunks = 4096, kAlignment = 16;
  if (std::optional<int64_t> length = getConstantIntValue(sizes[dim]))
    return {b.getIndexAttr(llvm::divideCeilSigned(*length, kChunk)),
            b.getIndexAttr(kChunk)};
  auto number = [&](int64_t value) -> Value {
    return ConstantIndexOp::create(b, value);
  };
  auto valueOf = [&](OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), size);
  };
  Value length = valueOf(std::exchange(sizes[dim], b.getIndexAttr(1)));
  Value one = number(1);
  Value rows = MaxSIOp::create(b, valueOf(buildProduct(b, sizes)), one);
  Value count = FloorDivSIOp::create(b, length, number(kLong));
  count = MulIOp::create(b, count, number(kLong / kChunk));
  count = MinSIOp::create(b, count,
                          FloorDivSIOp::create(b, number(kEnoughChunks), rows));
  count = MaxSIOp::create(b, count, one);
  Value unit = MinSIOp::create(
      b, MulIOp::create(b, SubIOp::create(b, count, one), number(kAlignment)),
      number(kAlignment));
  unit = MaxSIOp::create(b, unit, one);
  Value units = valueOf(buildCeilDiv(b, buildCeilDiv(b, length, count), unit));
  return {count, MulIOp::create(b, units, unit).getResult()};
}

/// Scans the chunks' totals, and then each chunk onwards from the one before.
static void expand(ScanOp op) {
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  int64_t dim = op.getDimAttr().getInt();
  Type element = op.getType().getElementType();
  Value input = op.getInput();
  MixedSizes sizes = buildSizes(b, input);
  SmallVector<int64_t> zeros(sizes.size());
  auto along = [&](int64_t count) {
    SmallVector<int64_t> counts = zeros;
    counts[dim] = count;
    return counts;
  };
  auto scan = [&](Value tensor, int64_t at) {
    return ScanOp::create(b, tensor.getType(), op.getKind(), tensor, at);
  };

  auto [count, length] =
      ignoresRows(op) ? cut(b, {sizes[dim]}, 0) : cut(b, sizes, dim);
  MixedSizes padded = sizes, outer = sizes;
  padded[dim] = buildProduct(b, {count, length});
  outer[dim] = count;
  MixedSizes chunked = outer;
  chunked.insert(chunked.begin() + dim + 1, length);
  TypedAttr zero = b.getZeroAttr(element);
  bool isPadded = padded[dim] != sizes[dim];
  Value chunks = buildReshape(
      b, isPadded ? buildPad(b, input, zeros, padded, zero) : input, chunked);
  if (element.isFloat())
    chunks = buildFloatCast(b, chunks, b.getF32Type());

  // No chunk starts from the total of the last.
  MixedSizes earlier = chunked;
  earlier[dim] = getAsOpFoldResult(b.createOrFold<arith::SubIOp>(
      getValueOrCreateConstantIndexOp(b, b.getLoc(), count),
      arith::ConstantIndexOp::create(b, 1)));
  auto sums = ReduceOp::create(
      b, op.getKind(),
      buildSlice(b, chunks, SmallVector<int64_t>(chunked.size()), earlier),
      dim + 1);
  sums.setAllowEmpty(sums.givesExtreme() && isa<Value>(length));
  ScanOp totals = scan(sums, dim);
  Value before = buildPad(b, totals, along(1), outer,
                          b.getZeroAttr(totals.getType().getElementType()));
  before = buildBroadcastAlong(b, before, dim + 1, chunked);
  Value number = buildIota(b, dim, chunked);
  Value isFirst =
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq, number,
                            buildSplat(b, b.getI64IntegerAttr(0), chunked));
  Value own = scan(chunks, dim + 1);
  Value result = arith::SelectOp::create(
      b, isFirst, own, buildCombined(b, op.getKind(), before, own));
  result = buildReshape(b, buildCast(b, result, element), padded);
  if (isPadded)
    result = buildSlice(b, result, zeros, sizes);
  IRRewriter(op).replaceOp(op, buildShapeCast(b, result, op.getType()));
  if (totals.getType().getDimSize(dim) >= kLong)
    expand(totals);
}

void raddle::expandLongScans(FunctionOpInterface function) {
  auto scans = llvm::to_vector(function.front().getOps<ScanOp>());
  if (scans.empty())
    return;
  SizeAnalysis sizes(function);
  llvm::erase_if(scans, [&](ScanOp op) { return !isLong(sizes, op); });
  llvm::for_each(scans, expand);
}
