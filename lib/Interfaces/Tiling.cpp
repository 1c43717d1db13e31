// A tile of an op is the same op on slices of its operands. Where no slices
// give just the tile, the op computes more, and its result is sliced.

#include "Attach.h"
#include "Loops.h"

#include "raddle/Dialect/Raddle/IR/Builders.h"
#include "raddle/Interfaces/Interfaces.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/TilingInterface.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

using Sizes = ArrayRef<OpFoldResult>;

/// A number that divides `offset`, for the offsets that tiling makes.
static int64_t divisorOf(OpFoldResult offset) {
  if (std::optional<int64_t> constant = getConstantIntValue(offset))
    return *constant;
  auto value = cast<Value>(offset);
  if (auto apply = value.getDefiningOp<affine::AffineApplyOp>())
    return apply.getAffineMap().getResult(0).getLargestKnownDivisor();
  auto loop =
      dyn_cast<LoopLikeOpInterface>(value.getParentBlock()->getParentOp());
  if (!isa_and_present<scf::ForOp, scf::ForallOp>(loop.getOperation()))
    return 1;
  for (auto [counter, start, step] : llvm::zip_equal(
           loop.getLoopInductionVars().value(),
           loop.getLoopLowerBounds().value(), loop.getLoopSteps().value()))
    if (counter == value)
      return std::gcd(divisorOf(start), divisorOf(step));
  return 1;
}

namespace {

/// A part of a loop. Without an offset, it is all of the loop.
struct Piece {
  OpFoldResult offset, size;
};

class Tiler {
public:
  Tiler(Operation *op, OpBuilder &builder, Sizes offsets, Sizes sizes)
      : op(op), b(op->getLoc(), builder), loops(op) {
    bindSymbols(b.getContext(), x, y, z);
    for (auto [offset, size, reduces] :
         llvm::zip_equal(offsets, sizes, loops.reduces)) {
      wanted.push_back({offset, size});
      computed.push_back(reduces ? Piece() : wanted.back());
    }
  }

  TilingResult build() {
    OwningOpRef<Operation *> draft = op->clone();
    TypeSwitch<Operation *>(*draft).Case<AddmmBsrOp, ConvOp, SdpaOp>(
        [&](auto typed) { prepare(typed); });
    for (auto [operand, map] :
         llvm::zip(draft->getOpOperands(), loops.operands))
      operand.set(slice(operand.get(), piecesOf(computed, map)));
    if (auto sdpa = dyn_cast<SdpaOp>(*draft))
      restateCausality(sdpa);
    Operation *tiled = b.insert(draft.release());
    tiling.tiledOps = {tiled};
    for (auto [result, map] :
         llvm::zip_equal(tiled->getResults(), loops.results))
      tiling.tiledValues.push_back(finish(result, map));
    return tiling;
  }

private:
  OpFoldResult apply(AffineExpr formula, Sizes symbols) {
    return affine::makeComposedFoldedAffineApply(
        b, b.getLoc(), AffineMap::get(0, symbols.size(), formula), symbols);
  }

  static SmallVector<Piece> piecesOf(ArrayRef<Piece> all,
                                     const Loops::Map &map) {
    return llvm::map_to_vector(map, [&](int64_t loop) {
      return loop == Loops::kNone ? Piece() : all[loop];
    });
  }

  Value slice(Value tensor, ArrayRef<Piece> pieces) {
    if (llvm::none_of(pieces, [](Piece piece) { return bool(piece.offset); }))
      return tensor;
    MixedSizes offsets, sizes;
    for (auto [dim, piece] : llvm::enumerate(pieces)) {
      offsets.push_back(piece.offset ? piece.offset : b.getIndexAttr(0));
      sizes.push_back(piece.offset
                          ? piece.size
                          : tensor::getMixedSize(b, b.getLoc(), tensor, dim));
    }
    auto part = tensor::ExtractSliceOp::create(
        b, tensor, offsets, sizes, MixedSizes(sizes.size(), b.getIndexAttr(1)));
    tiling.generatedSlices.push_back(part);
    return part;
  }
  Value slice(Value tensor, int64_t dim, Piece piece) {
    SmallVector<Piece> pieces(tensorType(tensor).getRank());
    pieces[dim] = piece;
    return slice(tensor, pieces);
  }

  /// Gives `result` its type, and takes the wanted tile out of it.
  Value finish(Value result, const Loops::Map &map) {
    SmallVector<int64_t> shape(tensorType(result).getShape());
    SmallVector<Piece> within = piecesOf(wanted, map);
    for (auto [size, want, have] :
         llvm::zip_equal(shape, within, piecesOf(computed, map))) {
      if (!have.offset)
        continue;
      auto known = dyn_cast<Attribute>(have.size);
      size = known ? cast<IntegerAttr>(known).getInt() : ShapedType::kDynamic;
      want.offset = want.offset == have.offset && want.size == have.size
                        ? OpFoldResult()
                        : apply(x - y, {want.offset, have.offset});
    }
    result.setType(tensorType(result).clone(shape));
    size_t ofOperands = tiling.generatedSlices.size();
    Value tile = slice(result, within);
    tiling.generatedSlices.truncate(ofOperands);
    return tile;
  }

  /// The tile grows to whole block rows, which a slice of `crow` selects.
  void prepare(AddmmBsrOp addmm) {
    OpFoldResult height =
        tensor::getMixedSize(b, b.getLoc(), addmm.getValues(), 1);
    Piece &rows = computed.front();
    OpFoldResult first = apply(x.floorDiv(y), {rows.offset, height});
    OpFoldResult count = apply((x + y).ceilDiv(z) - x.floorDiv(z),
                               {rows.offset, rows.size, height});
    addmm.getCrowMutable().set(
        slice(addmm.getCrow(), 0, {first, apply(x + 1, count)}));
    rows = {apply(x * y, {first, height}), apply(x * y, {count, height})};
  }

  void prepare(ConvOp conv) {
    // A weight's sizes are static.
    if (conv.getGroupCount() > 1 || !isa<Attribute>(computed[1].size))
      computed[1] = {};
    MutableArrayRef<Piece> positions = MutableArrayRef(computed).drop_front(2);
    if (conv.getTransposed())
      return llvm::fill(positions, Piece());
    SmallVector<int64_t> padding(2);
    SmallVector<Piece> windows(2);
    for (auto [axis, piece] : llvm::zip_equal(conv.getAxes(), positions)) {
      padding.push_back(axis.padding);
      windows.push_back(
          {apply(x * axis.step, piece.offset),
           apply((x - 1) * axis.step + axis.reach() + 1, piece.size)});
    }
    conv.getInputMutable().set(
        slice(buildZeroPad(b, conv.getInput(), padding, padding), windows));
    conv.removePaddingAttr();
  }

  void prepare(SdpaOp sdpa) {
    for (OpOperand *cache : {&sdpa.getKeyMutable(), &sdpa.getValueMutable()})
      cache->set(takeHeads(cache->get(), sdpa.getQuery()));
  }

  /// The heads of `cache` that the tile's query heads read.
  Value takeHeads(Value cache, Value query) {
    int64_t dim = tensorType(query).getRank() - 3;
    auto [offset, size] = computed[dim];
    int64_t own = tensorType(cache).getDimSize(dim);
    int64_t all = tensorType(query).getDimSize(dim);
    if (own == 1)
      return cache;
    if (own > 0 && all > 0) {
      int64_t group = all / own;
      int64_t count = getConstantIntValue(size).value_or(0);
      OpFoldResult first = apply(x.floorDiv(group), offset);
      if (divisorOf(offset) % group == 0 && divisorOf(size) % group == 0)
        return slice(cache, dim, {first, apply(x.floorDiv(group), size)});
      if (count > 0 && group % count == 0 && divisorOf(offset) % count == 0)
        return slice(cache, dim, {first, b.getIndexAttr(1)});
    }
    // The tile cuts through groups, so each query head gets a head of its own.
    MixedSizes line(dim + 3, b.getIndexAttr(1)), sizes = buildSizes(b, cache);
    OpFoldResult group = buildCeilDiv(b, buildSizes(b, query)[dim], sizes[dim]);
    sizes[dim] = line[dim] = size;
    Value heads = countFrom(offset, dim, line);
    heads = arith::DivUIOp::create(b, heads, splat(group, line));
    SmallVector<Value> dynamicSizes;
    return GatherOp::create(
        b, typeOfSizes(sizes, tensorType(cache).getElementType(), dynamicSizes),
        cache, heads, dim);
  }

  Value splat(OpFoldResult number, Sizes sizes) {
    return buildSplat(b, buildNumber(b, number, b.getI64Type()), sizes);
  }
  Value countFrom(OpFoldResult first, int64_t dim, Sizes sizes) {
    Value iota = buildIota(b, dim, sizes);
    return arith::AddIOp::create(b, iota, splat(first, sizes));
  }

  /// The op's own rule counts queries from 0, so a tile of them takes a mask.
  void restateCausality(SdpaOp sdpa) {
    auto whole = cast<SdpaOp>(op);
    int64_t dim = sdpa.getType().getRank() - 2;
    auto [offset, size] = computed[dim];
    if (!sdpa.getCausal() ||
        (isZeroInteger(offset) &&
         (!sdpa.getFromEnd() ||
          getConstantIntValue(size) == whole.getType().getDimSize(dim))))
      return;
    OpFoldResult keys = buildSizes(b, sdpa.getKey())[dim];
    MixedSizes sizes(dim + 2, b.getIndexAttr(1));
    Value mask = sdpa.getMask();
    Value lengths = sdpa.getFromEnd() ? sdpa.getLengths() : Value();
    if (mask || lengths)
      sizes = buildSizes(b, sdpa.getQuery());
    sizes[dim] = size;
    sizes[dim + 1] = keys;
    offset = apply(x + sdpa.getOffsetValue(), offset);
    if (sdpa.getFromEnd())
      offset = apply(x + y - z, {offset, lengths ? b.getIndexAttr(0) : keys,
                                 buildSizes(b, whole.getQuery())[dim]});
    Value position = countFrom(offset, dim, sizes);
    if (lengths) {
      MixedSizes own = buildSizes(b, lengths);
      own.append(3, b.getIndexAttr(1));
      lengths = buildReshape(b, buildCast(b, lengths, b.getI64Type()), own);
      position =
          arith::AddIOp::create(b, position, buildBroadcast(b, lengths, sizes));
    }
    Value age =
        arith::SubIOp::create(b, position, buildIota(b, dim + 1, sizes));
    // As an unsigned number, the distance to a later key exceeds every window.
    Value visible = arith::CmpIOp::create(
        b, arith::CmpIPredicate::ult, age,
        splat(b.getIndexAttr(sdpa.getWindow().value_or(INT64_MAX)), sizes));
    if (mask) {
      mask = buildBroadcast(b, mask, sizes);
      Value hidden = tensorType(mask).getElementType().isFloat()
                         ? buildLike(b, mask, -INFINITY)
                         : visible;
      visible = arith::SelectOp::create(b, visible, mask, hidden);
    }
    sdpa.getMaskMutable().assign(visible);
    sdpa.setCausal(false);
    sdpa.setFromEnd(false);
    sdpa.removeOffsetAttr();
    sdpa.removeWindowAttr();
  }

  Operation *op;
  ImplicitLocOpBuilder b;
  Loops loops;
  AffineExpr x, y, z;
  SmallVector<Piece> wanted, computed;
  TilingResult tiling;
};

} // namespace

static SmallVector<Range> domainOf(Operation *op, OpBuilder &b) {
  Loops loops(op);
  SmallVector<Range> domain(loops.reduces.size(),
                            {b.getIndexAttr(0), {}, b.getIndexAttr(1)});
  ReifiedRankedShapedTypeDims shapes;
  if (succeeded(reifyResultShapes(b, op, shapes)))
    for (auto [loop, size] : llvm::zip_equal(loops.results[0], shapes[0]))
      if (loop != Loops::kNone)
        domain[loop].size = size;
  // The first operand has all loops that the result lacks.
  for (auto [dim, loop] : llvm::enumerate(loops.operands[0]))
    if (loop != Loops::kNone && !domain[loop].size)
      domain[loop].size =
          tensor::getMixedSize(b, op->getLoc(), op->getOperand(0), dim);
  return domain;
}

static void locateLoops(Operation *op, OpBuilder &b, unsigned result,
                        Sizes offsets, Sizes sizes,
                        SmallVectorImpl<OpFoldResult> &loopOffsets,
                        SmallVectorImpl<OpFoldResult> &loopSizes) {
  loopOffsets.clear();
  loopSizes.clear();
  for (const Range &range : domainOf(op, b)) {
    loopOffsets.push_back(range.offset);
    loopSizes.push_back(range.size);
  }
  Loops loops(op);
  for (auto [loop, offset, size] :
       llvm::zip_equal(loops.results[result], offsets, sizes))
    if (loop != Loops::kNone)
      std::tie(loopOffsets[loop], loopSizes[loop]) = std::pair(offset, size);
}

static LogicalResult checkTileable(Operation *op) {
  if (endsOf(op))
    return op->emitOpError() << "cannot be tiled, because it has ends";
  auto quantize = dyn_cast<QuantizeFp8RowwiseOp>(op);
  if (BlockScales::of(op) || (quantize && quantize.getBlockRows()))
    return op->emitOpError() << "cannot be tiled, because it has block scales";
  return success();
}

namespace {

template <typename Op>
struct Tiling : TilingInterface::ExternalModel<Tiling<Op>, Op> {
  SmallVector<utils::IteratorType> getLoopIteratorTypes(Operation *op) const {
    return llvm::map_to_vector(Loops(op).reduces, [](bool reduces) {
      return reduces ? utils::IteratorType::reduction
                     : utils::IteratorType::parallel;
    });
  }

  SmallVector<Range> getIterationDomain(Operation *op, OpBuilder &b) const {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(op);
    return domainOf(op, b);
  }

  FailureOr<TilingResult> getTiledImplementation(Operation *op, OpBuilder &b,
                                                 Sizes offsets,
                                                 Sizes sizes) const {
    if (failed(checkTileable(op)))
      return failure();
    Loops loops(op);
    for (auto [loop, reduces] : llvm::enumerate(loops.reduces))
      if (reduces && !isZeroInteger(offsets[loop]))
        return op->emitOpError()
               << "cannot be tiled along loop " << loop << ", which reduces";
    return Tiler(op, b, offsets, sizes).build();
  }

  LogicalResult getResultTilePosition(Operation *op, OpBuilder &b,
                                      unsigned result, Sizes offsets,
                                      Sizes sizes, MixedSizes &resultOffsets,
                                      MixedSizes &resultSizes) const {
    Loops loops(op);
    for (int64_t loop : loops.results[result]) {
      bool isKept = loop == Loops::kNone;
      resultOffsets.push_back(isKept ? b.getIndexAttr(0) : offsets[loop]);
      resultSizes.push_back(isKept ? b.getIndexAttr(1) : sizes[loop]);
    }
    return success();
  }

  LogicalResult getIterationDomainTileFromResultTile(
      Operation *op, OpBuilder &b, unsigned result, Sizes offsets, Sizes sizes,
      SmallVectorImpl<OpFoldResult> &loopOffsets,
      SmallVectorImpl<OpFoldResult> &loopSizes) const {
    locateLoops(op, b, result, offsets, sizes, loopOffsets, loopSizes);
    return success();
  }

  FailureOr<TilingResult> generateResultTileValue(Operation *op, OpBuilder &b,
                                                  unsigned result,
                                                  Sizes offsets,
                                                  Sizes sizes) const {
    if (failed(checkTileable(op)))
      return failure();
    MixedSizes loopOffsets, loopSizes;
    locateLoops(op, b, result, offsets, sizes, loopOffsets, loopSizes);
    TilingResult tiling = Tiler(op, b, loopOffsets, loopSizes).build();
    tiling.tiledValues = {tiling.tiledValues[result]};
    return tiling;
  }
};

} // namespace

void raddle::registerTilingModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, RaddleDialect *) {
    attachTo<Tiling, AddmmBsrOp, BmmOp, ConvOp, Fp8RowwiseMmOp, MatmulOp,
             QuantizeFp8RowwiseOp, ReduceOp, ScanOp, SdpaOp, SoftmaxOp>(
        *context);
  });
}
