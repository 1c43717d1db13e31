// The fp8 quantiser, block scales, and the GEMMs on packed numbers.

#include "OpSupport.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::ops;

/// Like `expectShape`, where no size that is known may be left dynamic.
static LogicalResult expectKnownShape(Operation *op, StringRef name,
                                      Value tensor, Shape expected) {
  if (failed(expectShape(op, name, tensor, expected)))
    return failure();
  for (auto [size, wanted] : llvm::zip_equal(shapeOf(tensor), expected))
    if (isStatic(wanted) && !isStatic(size))
      return op->emitOpError()
             << name << " must have the static shape " << show(expected);
  return success();
}

//===----------------------------------------------------------------------===//
// Block scales
//===----------------------------------------------------------------------===//

std::optional<BlockScales> BlockScales::of(Operation *op) {
  auto with = [](Value lhs, Value rhs, Value weights,
                 size_t dimN) -> std::optional<BlockScales> {
    if (!rhs || shapeOf(rhs).size() != shapeOf(weights).size())
      return std::nullopt;
    return {{lhs, rhs,
             shapeOf(rhs)[dimN] == shapeOf(weights)[dimN] ? 1 : kScaleBlock}};
  };
  if (auto product = dyn_cast<Fp8RowwiseMmOp>(op))
    return with(product.getLhsScale(), product.getRhsScale(), product.getRhs(),
                0);
  auto grouped = dyn_cast<GroupedMmOp>(op);
  return grouped ? with(grouped.getLhsScale(), grouped.getRhsScale(),
                        grouped.getRhs(), 2)
                 : std::nullopt;
}

LogicalResult ops::expectBlockScales(Operation *op) {
  BlockScales scales = BlockScales::of(op).value();
  Value weights = op->getOperand(1);
  bool isGrouped = isa<GroupedMmOp>(op);
  SmallVector<int64_t> blocks(shapeOf(weights));
  if (!isFp8(tensorType(weights).getElementType()) || !isStatic(blocks[1]) ||
      !isStatic(blocks[isGrouped ? 2 : 0]))
    return op->emitOpError()
           << "needs an fp8 rhs with a static K and N for block scales";
  blocks[1] = llvm::divideCeilSigned(blocks[1], kScaleBlock);
  int64_t &columns = blocks[isGrouped ? 2 : 0];
  columns = llvm::divideCeilSigned(columns, scales.columns);
  SmallVector<int64_t> lhs(shapeOf(op->getOperand(0)).size(),
                           ShapedType::kDynamic);
  lhs.back() = blocks[1];
  SmallVector<int64_t> known = blocks;
  if (isGrouped)
    known[0] = ShapedType::kDynamic;
  return success(
      succeeded(expectShape(op, "lhs scale", scales.lhs,
                            withLast(shapeOf(op->getOperand(0)), blocks[1]))) &&
      succeeded(expectShape(op, "rhs scale", scales.rhs, blocks)) &&
      succeeded(expectKnownShape(op, "lhs scale", scales.lhs, lhs)) &&
      succeeded(expectKnownShape(op, "rhs scale", scales.rhs, known)));
}

//===----------------------------------------------------------------------===//
// quantize_fp8_rowwise
//===----------------------------------------------------------------------===//

LogicalResult QuantizeFp8RowwiseOp::verify() {
  Shape input = shapeOf(getInput());
  if (failed(expectRank(*this, "input", getInput(), 1, /*orMore=*/true)) ||
      failed(expectShape(*this, "quantized", getQuantized(), input)))
    return failure();
  SmallVector<int64_t> scale(input.drop_back());
  if (std::optional<uint64_t> rows = getBlockRows()) {
    size_t divided = rows == 1 ? 1 : 2;
    if ((rows != 1 && rows != kScaleBlock) || input.size() < divided ||
        !llvm::all_of(input.take_back(divided), isStatic))
      return emitOpError() << "needs block_rows of 1 or 128, and static sizes "
                              "where blocks of 128 divide them";
    scale.push_back(input.back());
    for (int64_t &size : MutableArrayRef(scale).take_back(divided))
      size = llvm::divideCeilSigned(size, kScaleBlock);
  }
  if (failed(expectShape(*this, "scale", getScale(), scale)))
    return failure();
  if (getBound() && !llvm::all_of(shapeOf(getBound()),
                                  [](int64_t size) { return size == 1; }))
    return emitOpError() << "bound must have one element, but has shape "
                         << show(shapeOf(getBound()));
  return success();
}

void QuantizeFp8RowwiseOp::inferShapes(ShapeRules &rules) {
  Exprs input = rules.sizesOf(getInput());
  rules.define(input);
  if (!getBlockRows()) {
    input.pop_back();
  } else {
    for (Expr &size :
         MutableArrayRef(input).take_back(getBlockRows() == 1 ? 1 : 2))
      size = ceilDiv(size, kScaleBlock);
  }
  rules.define(input, /*resultNumber=*/1);
}

std::optional<SizeSource> QuantizeFp8RowwiseOp::getSizeSource(int64_t dim) {
  // The two results differ only along static dimensions.
  if (getBlockRows() && isStatic(shapeOf(getInput())[dim]))
    return std::nullopt;
  return SizeSource{getInput(), dim};
}

//===----------------------------------------------------------------------===//
// quantized_mm
//===----------------------------------------------------------------------===//

LogicalResult QuantizedMmOp::verify() {
  size_t groups = getEnds() ? 1 : 0;
  Shape lhs = shapeOf(getLhs()), codes = shapeOf(getCodes());
  if (failed(expectRank(*this, "lhs", getLhs(), 1 + groups,
                        /*orMore=*/!getEnds())) ||
      failed(expectRank(*this, "codes", getCodes(), 2 + groups)) ||
      (getEnds() && failed(expectShape(*this, "ends", getEnds(), codes[0]))))
    return failure();
  Encoding encoding = getEncoding();
  if (!getCodes().getType().hasStaticShape() ||
      isFp8(getCodes().getType().getElementType()) !=
          (encoding == Encoding::Fp8) ||
      codes.back() > INT32_MAX)
    return emitOpError() << "needs static codes of "
                         << (encoding == Encoding::Fp8 ? "fp8" : "i8")
                         << ", but has " << getCodes().getType();
  int64_t columns = codes[groups], depth = codes.back() * codesPerByte();
  if (failed(expectContraction(*this, lhs.back(), depth)) ||
      failed(expectEntries(*this, "block", getBlockAttr(), 2, 1)))
    return failure();
  SmallVector<int64_t> blocks(codes);
  blocks[groups] = llvm::divideCeilSigned(columns, getBlock()[0]);
  blocks.back() = llvm::divideCeilSigned(depth, getBlock()[1]);
  if (failed(expectKnownShape(*this, "scales", getScales(), blocks)) ||
      (getZeros() &&
       failed(expectKnownShape(*this, "zeros", getZeros(), blocks))))
    return failure();
  if (getZeros() && encoding != Encoding::Int4 && encoding != Encoding::Int8)
    return emitOpError() << "has zeros, but its codes are not integers";
  if (getInterleaved() && (codesPerByte() != 2 || depth % 32 != 0))
    return emitOpError()
           << "is interleaved, which needs 4 bits and a K that 32 divides";
  return success(
      succeeded(
          expectShape(*this, "result", getResult(), withLast(lhs, columns))) &&
      succeeded(expectProductTypes(*this, getLhs(), /*tf32=*/false)));
}

void QuantizedMmOp::inferShapes(ShapeRules &rules) {
  Exprs lhs = rules.sizesOf(getLhs()), codes = rules.sizesOf(getCodes());
  rules.equal(lhs.back(), codes.back() * codesPerByte(), "contracted sizes");
  if (getEnds())
    rules.equal(codes[0], rules.sizesOf(getEnds())[0], "numbers of groups");
  rules.define(withLast(lhs, codes.end()[-2]));
}

std::optional<SizeSource> QuantizedMmOp::getSizeSource(int64_t dim) {
  return dim + 1 < getType().getRank()
             ? SizeSource{getLhs(), dim}
             : SizeSource{getCodes(), getCodes().getType().getRank() - 2};
}

OperandRange QuantizedMmOp::getFactors() { return getOperands().take_front(2); }

Expr QuantizedMmOp::countMultiplyAdds(SizeQuery &sizes) {
  return sizes.elementsOf(getLhs()) * sizes.sizesOf(getResult()).back();
}

//===----------------------------------------------------------------------===//
// mx_mm
//===----------------------------------------------------------------------===//

static constexpr int64_t kTileRows = 128, kTileBlocks = 4;

LogicalResult MxMmOp::verify() {
  Shape lhs = shapeOf(getLhs()), rhs = shapeOf(getRhs());
  if (failed(expectRank(*this, "lhs", getLhs(), 2)) ||
      failed(expectRank(*this, "rhs", getRhs(), 2)) ||
      failed(expectContraction(*this, lhs[1], rhs[1])))
    return failure();
  if (!isStatic(lhs[1]) || !getRhs().getType().hasStaticShape() ||
      rhs[1] > INT32_MAX)
    return emitOpError() << "needs a static K and N";
  if (getRhs().getType().getElementType().isInteger() !=
          (codesPerByte() == 2) ||
      getLhsScale().getType().getElementType() !=
          getRhsScale().getType().getElementType() ||
      (codesPerByte() == 1 && getBlockSize() != 32))
    return emitOpError() << "needs both operands in MXFP8, MXFP4 or NVFP4";
  auto expectTiles = [&](StringRef name, Value scales, int64_t rows) {
    SmallVector<int64_t> tiles = {
        ShapedType::kDynamic,
        llvm::divideCeilSigned(rhs[1] * codesPerByte(),
                               kTileBlocks * getBlockSize()),
        32, 16};
    if (isStatic(rows))
      tiles[0] = llvm::divideCeilSigned(rows, kTileRows);
    return succeeded(expectKnownShape(*this, name, scales, tiles));
  };
  return success(
      expectTiles("lhs scale", getLhsScale(), lhs[0]) &&
      expectTiles("rhs scale", getRhsScale(), rhs[0]) &&
      succeeded(expectShape(*this, "result", getResult(), {lhs[0], rhs[0]})));
}

void MxMmOp::inferShapes(ShapeRules &rules) {
  Expr rows = rules.sizesOf(getLhs())[0];
  rules.equal(ceilDiv(rows, kTileRows), rules.sizesOf(getLhsScale())[0],
              "tiles of lhs and of its scale");
  rules.define({rows, rules.sizesOf(getRhs())[0]});
}

std::optional<SizeSource> MxMmOp::getSizeSource(int64_t dim) {
  return SizeSource{getOperand(dim), 0};
}

OperandRange MxMmOp::getFactors() { return getOperands().take_front(2); }

Expr MxMmOp::countMultiplyAdds(SizeQuery &sizes) {
  return sizes.elementsOf(getLhs()) * sizes.sizesOf(getRhs())[0] *
         codesPerByte();
}
