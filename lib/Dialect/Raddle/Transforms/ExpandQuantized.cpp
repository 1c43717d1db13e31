// Spells out packed weights and block scales with pointwise ops and views. The
// kernels recognise that form, whoever wrote it.

#include "ExpandQuantized.h"
#include "PassDetail.h"

#include "raddle/Analysis/QuantizedWeights.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

/// `tensor` with `sizes` in place of `count` dimensions from `first` on.
static Value regroup(ImplicitLocOpBuilder &b, Value tensor, int64_t first,
                     int64_t count, ArrayRef<int64_t> sizes) {
  MixedSizes all = buildSizes(b, tensor),
             added = getAsIndexOpFoldResult(b.getContext(), sizes);
  all.insert(all.erase(all.begin() + first, all.begin() + first + count),
             added.begin(), added.end());
  return buildReshape(b, tensor, all);
}

static Value shorten(ImplicitLocOpBuilder &b, Value tensor, int64_t dim,
                     int64_t size) {
  if (tensorType(tensor).getDimSize(dim) == size)
    return tensor;
  MixedSizes sizes = buildSizes(b, tensor);
  sizes[dim] = b.getIndexAttr(size);
  return buildSlice(b, tensor, SmallVector<int64_t>(sizes.size()), sizes);
}

/// Each element along `dim`, `block` times over, up to `size`.
static Value spread(ImplicitLocOpBuilder &b, Value tensor, int64_t dim,
                    int64_t block, int64_t size) {
  block = std::min(block, std::max<int64_t>(size, 1));
  if (block == 1)
    return tensor;
  int64_t blocks = tensorType(tensor).getDimSize(dim);
  tensor = regroup(b, tensor, dim, 1, {blocks, 1});
  MixedSizes sizes = buildSizes(b, tensor);
  sizes[dim + 1] = b.getIndexAttr(block);
  return shorten(
      b, regroup(b, buildBroadcast(b, tensor, sizes), dim, 2, blocks * block),
      dim, size);
}

/// Swaps the dimensions `dim` and `dim + 1`.
static Value swap(ImplicitLocOpBuilder &b, Value tensor, int64_t dim) {
  auto order = llvm::to_vector(llvm::seq(tensorType(tensor).getRank()));
  std::swap(order[dim], order[dim + 1]);
  return TransposeOp::create(b, tensor, order);
}

static Value like(ImplicitLocOpBuilder &b, Value tensor, int64_t number) {
  return ConstantsLike{b, tensor}(tensorType(tensor).getElementType(), number);
}

/// The 4-bit codes, in the order of their weights.
static Value unpack(ImplicitLocOpBuilder &b, Value bytes, bool isInterleaved) {
  int64_t last = tensorType(bytes).getRank() - 1,
          count = tensorType(bytes).getDimSize(last);
  bytes = regroup(
      b, ExtUIOp::create(b, tensorType(bytes).clone(b.getI32Type()), bytes),
      last, 1, {count, 1});
  MixedSizes sizes = buildSizes(b, bytes);
  sizes.back() = b.getIndexAttr(2);
  Value shifts = buildCast(b, buildIota(b, last + 1, sizes), b.getI32Type());
  shifts = MulIOp::create(b, shifts, like(b, shifts, 4));
  Value codes = ShRUIOp::create(b, buildBroadcast(b, bytes, sizes), shifts);
  codes = AndIOp::create(b, codes, like(b, codes, 15));
  if (!isInterleaved)
    return regroup(b, codes, last, 2, 2 * count);
  codes = swap(b, regroup(b, codes, last, 2, {count / 16, 8, 4}), last + 1);
  return regroup(b, codes, last, 3, 2 * count);
}

static Value lookUpE2M1(ImplicitLocOpBuilder &b, Value codes, Type element) {
  SmallVector<int64_t> shape(tensorType(codes).getRank(), 1);
  shape.back() = std::ssize(e2m1Numbers());
  auto numbers =
      llvm::map_to_vector(e2m1Numbers(), [&](float number) -> Attribute {
        return b.getFloatAttr(element, number);
      });
  Value table = ConstantOp::create(
      b,
      DenseElementsAttr::get(RankedTensorType::get(shape, element), numbers));
  // A gather keeps the table's other sizes, so all codes lie along one
  // dimension.
  MixedSizes sizes = buildSizes(b, codes);
  shape.back() = tensorType(codes).getNumElements();
  codes = buildReshape(b, codes, getAsIndexOpFoldResult(b.getContext(), shape));
  return buildReshape(b,
                      GatherOp::create(b, tensorType(codes).clone(element),
                                       table, codes, std::ssize(shape) - 1),
                      sizes);
}

static void replaceByProduct(RewriterBase &rewriter, ImplicitLocOpBuilder &b,
                             Operation *op, Value product) {
  product.getDefiningOp()->setDiscardableAttrs(
      op->getDiscardableAttrDictionary());
  rewriter.replaceOp(op, buildResultCast(b, product, op->getResult(0)));
}

void raddle::expandQuantizedMm(RewriterBase &rewriter, QuantizedMmOp op) {
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  Type element = op.getLhs().getType().getElementType();
  Value numbers = op.codesPerByte() == 2
                      ? unpack(b, op.getCodes(), op.getInterleaved())
                      : op.getCodes();
  int64_t dimN = tensorType(numbers).getRank() - 2;
  auto spreadBlocks = [&, type = tensorType(numbers)](Value tensor) {
    for (auto [axis, block] : llvm::enumerate(op.getBlock())) {
      int64_t dim = dimN + static_cast<int64_t>(axis);
      tensor = spread(b, tensor, dim, block, type.getDimSize(dim));
    }
    return tensor;
  };
  Value scales = op.getScales();
  if (tensorType(scales).getElementType().isInteger())
    scales = buildMxScale(b, scales, ConstantsLike{b, scales});
  // Where the weights' type holds the scales, its product rounds the same.
  Type own = tensorType(scales).getElementType();
  Type wide = own == element || isFp8(own) ? element : b.getF32Type();

  if (op.getEncoding() == Encoding::Fp4) {
    numbers = lookUpE2M1(b, numbers, element);
  } else if (op.getEncoding() != Encoding::Fp8) {
    numbers = buildCast(b, numbers, b.getI32Type());
    if (op.getZeros())
      numbers = SubIOp::create(
          b, numbers,
          spreadBlocks(buildCast(b, op.getZeros(), b.getI32Type())));
    else if (op.getEncoding() == Encoding::Int4)
      numbers = SubIOp::create(b, numbers, like(b, numbers, 8));
    numbers = SIToFPOp::create(b, tensorType(numbers).clone(wide), numbers);
  }
  numbers = buildFloatCast(b, numbers, wide);
  Value weights =
      MulFOp::create(b, numbers, spreadBlocks(buildFloatCast(b, scales, wide)));
  weights = swap(b, buildFloatCast(b, weights, element), dimN);
  replaceByProduct(
      rewriter, b, op,
      op.getEnds() ? GroupedMmOp::create(b, op.getType(), op.getLhs(), weights,
                                         op.getEnds(), Value(), Value())
                         .getResult()
                   : MatmulOp::create(b, op.getType(), op.getLhs(), weights)
                         .getResult());
}

/// The scales of `codes` as bf16, with a row for each of its rows.
static Value untile(ImplicitLocOpBuilder &b, MxMmOp op, Value tiles,
                    Value codes) {
  OpFoldResult rows = buildSizes(b, codes)[0];
  int64_t depth = tensorType(codes).getDimSize(1) * op.codesPerByte();
  tiles = TransposeOp::create(b, regroup(b, tiles, 3, 1, {4, 4}),
                              ArrayRef<int64_t>{0, 3, 2, 1, 4});
  MixedSizes sizes = buildSizes(b, tiles);
  Value padded = b.createOrFold<MulIOp>(
      getValueOrCreateConstantIndexOp(b, b.getLoc(), sizes[0]),
      ConstantIndexOp::create(b, 128));
  tiles = buildReshape(b, tiles,
                       {getAsOpFoldResult(padded),
                        b.getIndexAttr(4 * tensorType(tiles).getDimSize(3))});
  Value scales = buildSlice(
      b, tiles, {0, 0},
      {rows, b.getIndexAttr(llvm::divideCeilSigned(depth, op.getBlockSize()))});
  return buildMxScale(b, scales, ConstantsLike{b, scales});
}

void raddle::expandMxMm(RewriterBase &rewriter, MxMmOp op) {
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  Value lhs = op.getLhs();
  if (op.codesPerByte() == 2) {
    lhs = buildCast(b, unpack(b, lhs, /*isInterleaved=*/false), b.getI8Type());
    lhs = buildE2M1(b, lhs, ConstantsLike{b, lhs});
  }
  lhs = buildFloatCast(b, lhs, b.getBF16Type());
  Value scales = spread(b, untile(b, op, op.getLhsScale(), op.getLhs()), 1,
                        op.getBlockSize(), tensorType(lhs).getDimSize(1));
  lhs = MulFOp::create(b, lhs, buildShapeCast(b, scales, lhs.getType()));
  RankedTensorType type = op.getType();
  replaceByProduct(
      rewriter, b, op,
      QuantizedMmOp::create(
          b, type.getElementType().isF16() ? type.clone(b.getF32Type()) : type,
          op.codesPerByte() == 2 ? Encoding::Fp4 : Encoding::Fp8, lhs,
          op.getRhs(), untile(b, op, op.getRhsScale(), op.getRhs()), Value(),
          Value(), ArrayRef<int64_t>{1, op.getBlockSize()}));
}

void raddle::expandBlockScales(RewriterBase &rewriter, Operation *op) {
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  BlockScales scales = BlockScales::of(op).value();
  auto dense = dyn_cast<Fp8RowwiseMmOp>(op);
  auto scale = [&](Value codes, Value factors) -> Value {
    codes = buildFloatCast(b, codes, b.getF32Type());
    return MulFOp::create(b, buildShapeCast(b, codes, factors.getType()),
                          factors);
  };
  RankedTensorType weights = tensorType(op->getOperand(1));
  int64_t depth = weights.getDimSize(1), dimN = dense ? 0 : 2;
  Value lhs = scale(op->getOperand(0),
                    spread(b, scales.lhs, tensorType(scales.lhs).getRank() - 1,
                           kScaleBlock, depth));
  Value rhs = spread(b, scales.rhs, 1, kScaleBlock, depth);
  rhs = scale(op->getOperand(1),
              spread(b, rhs, dimN, scales.columns, weights.getDimSize(dimN)));
  Type type = tensorType(op->getResult(0)).clone(b.getF32Type());
  Value sums =
      dense
          ? MatmulOp::create(b, type, lhs, swap(b, rhs, 0)).getResult()
          : GroupedMmOp::create(b, type, lhs, rhs, endsOf(op), Value(), Value())
                .getResult();
  if (dense && dense.getBias()) {
    Value bias = buildFloatCast(b, dense.getBias(), b.getF32Type());
    sums = AddFOp::create(
        b, sums,
        buildShapeCast(b, buildBroadcast(b, bias, buildSizes(b, sums)), type));
  }
  rewriter.replaceOp(op, buildResultCast(b, sums, op->getResult(0)));
}

QuantizeFp8RowwiseOp raddle::quantizeBlocksAsRows(RewriterBase &rewriter,
                                                  QuantizeFp8RowwiseOp op) {
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  RankedTensorType type = op.getInput().getType();
  int64_t last = type.getRank() - 1,
          first = op.getBlockRows() == 1 ? last : last - 1;
  SmallVector<int64_t> none(type.getRank()), missing = none, split;
  for (int64_t dim : llvm::seq_inclusive(first, last)) {
    split.append({llvm::divideCeilSigned(type.getDimSize(dim), kScaleBlock),
                  kScaleBlock});
    missing[dim] = split.end()[-2] * kScaleBlock - type.getDimSize(dim);
  }
  Value rows = regroup(b, buildZeroPad(b, op.getInput(), none, missing), first,
                       last - first + 1, split);
  if (first != last)
    rows =
        regroup(b, swap(b, rows, last), last + 1, 2, kScaleBlock * kScaleBlock);
  auto byRows = QuantizeFp8RowwiseOp::create(
      b, tensorType(rows).clone(op.getQuantized().getType().getElementType()),
      RankedTensorType::get(tensorType(rows).getShape().drop_back(),
                            b.getF32Type()),
      rows, op.getBound(), IntegerAttr());
  byRows->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  Value codes = byRows.getQuantized();
  if (first != last)
    codes = swap(b, regroup(b, codes, last + 1, 1, {kScaleBlock, kScaleBlock}),
                 last);
  for (int64_t dim : llvm::seq_inclusive(first, last))
    codes = shorten(
        b, regroup(b, codes, dim, 2, type.getDimSize(dim) + missing[dim]), dim,
        type.getDimSize(dim));
  rewriter.replaceOp(
      op, {buildShapeCast(b, codes, op.getQuantized().getType()),
           buildShapeCast(b, byRows.getScale(), op.getScale().getType())});
  return byRows;
}
