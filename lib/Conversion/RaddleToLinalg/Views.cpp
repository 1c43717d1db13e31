#include "Lowerings.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::to_linalg;

static Value buildCopy(LinalgBuilder &b, const Access &from, Sizes sizes) {
  return b.map(sizes, tensorType(from.tensor).getElementType(), from,
               [](ValueRange elements) { return elements[0]; });
}

Value to_linalg::lower(LinalgBuilder &b, ReshapeOp op, Sizes sizes) {
  if (sizes.empty())
    return b.gather(sizes, op.getInput(), [&](Values &indices) {
      indices.assign(op.getInput().getType().getRank(),
                     arith::ConstantIndexOp::create(b, 0));
    });
  Value shape = tensor::FromElementsOp::create(
      b, llvm::map_to_vector(
             sizes, [&](OpFoldResult size) { return b.indexValue(size); }));
  return tensor::ReshapeOp::create(b, op.getType(), op.getInput(), shape);
}

Value to_linalg::lower(LinalgBuilder &b, TransposeOp op, Sizes sizes) {
  Indices indices = applyPermutation(
      b.loops(sizes.size()), invertPermutationVector(op.getPermutation()));
  return buildCopy(b, {op.getInput(), indices}, sizes);
}

Value to_linalg::lower(LinalgBuilder &b, BroadcastOp op, Sizes sizes) {
  return buildCopy(b, b.broadcast(op.getInput(), sizes.size()), sizes);
}

Value to_linalg::lower(LinalgBuilder &b, SliceOp op, Sizes sizes) {
  // tensor.extract_slice refuses an empty box at the end of a dimension.
  return b.gather(sizes, op.getInput(), [&](Values &indices) {
    for (auto [dim, index, offset] :
         llvm::enumerate(indices, op.getMixedOffsets())) {
      Value step = arith::ConstantIndexOp::create(
          b, op.getStep(static_cast<int64_t>(dim)));
      index = b.createOrFold<arith::MulIOp>(index, step);
      index = b.createOrFold<arith::AddIOp>(index, b.indexValue(offset));
    }
  });
}

Value to_linalg::lower(LinalgBuilder &b, WindowOp op, Sizes sizes) {
  return b.gather(sizes, op.getInput(), [&](Values &indices) {
    auto scale = [&](Value index, int64_t factor) {
      return b.createOrFold<arith::MulIOp>(
          index, arith::ConstantIndexOp::create(b, factor));
    };
    size_t axes = op.getShape().size();
    for (size_t axis : llvm::reverse(llvm::seq(axes))) {
      Value tap = scale(indices.pop_back_val(), op.getDilation(axis));
      Value &start = indices[indices.size() - axes];
      start = arith::AddIOp::create(b, scale(start, op.getStep(axis)), tap);
    }
  });
}

/// `whole` with `part` at `offsets`.
static Value buildInserted(LinalgBuilder &b, Value part, Value whole,
                           Sizes offsets) {
  if (llvm::is_contained(tensorType(part).getShape(), 0) ||
      llvm::is_contained(tensorType(whole).getShape(), 0))
    return whole;
  MixedSizes steps(offsets.size(), b.getIndexAttr(1));
  return tensor::InsertSliceOp::create(b, part, whole, offsets,
                                       buildSizes(b, part), steps);
}

Value to_linalg::lower(LinalgBuilder &b, PadOp op, Sizes sizes) {
  Value filled = b.fill(sizes, arith::ConstantOp::create(b, op.getFill()));
  MixedSizes offsets;
  while (offsets.size() < sizes.size())
    offsets.push_back(b.getIndexAttr(op.getStart(offsets.size())));
  return buildInserted(b, op.getInput(), filled, offsets);
}

/// `start` plus the size of `part` along `dim`.
static OpFoldResult buildEnd(LinalgBuilder &b, OpFoldResult start, Value part,
                             size_t dim) {
  Value length = b.indexValue(buildSizes(b, part)[dim]);
  return b.createOrFold<arith::AddIOp>(b.indexValue(start), length);
}

static Value buildJoined(LinalgBuilder &b, ValueRange parts, size_t dim,
                         Sizes sizes) {
  Value whole = b.empty(sizes, tensorType(parts.front()).getElementType());
  MixedSizes offsets(sizes.size(), b.getIndexAttr(0));
  for (Value part : parts) {
    whole = buildInserted(b, part, whole, offsets);
    offsets[dim] = buildEnd(b, offsets[dim], part, dim);
  }
  return whole;
}

Value to_linalg::lower(LinalgBuilder &b, ConcatOp op, Sizes sizes) {
  // Bufferizing a chain of insertions takes time in the cube of its length.
  constexpr size_t kLongestChain = 32;
  size_t dim = op.getDim();
  SmallVector<Value> parts(op.getInputs());
  while (parts.size() > kLongestChain) {
    SmallVector<Value> groups;
    for (size_t first = 0; first < parts.size(); first += kLongestChain) {
      ArrayRef group =
          ArrayRef(parts).drop_front(first).take_front(kLongestChain);
      MixedSizes joined(sizes);
      joined[dim] = b.getIndexAttr(0);
      for (Value part : group)
        joined[dim] = buildEnd(b, joined[dim], part, dim);
      groups.push_back(buildJoined(b, group, dim, joined));
    }
    parts = std::move(groups);
  }
  return buildJoined(b, parts, dim, sizes);
}

Value to_linalg::lower(LinalgBuilder &b, IotaOp op, Sizes sizes) {
  Type element = op.getType().getElementType();
  return b.map(sizes, element, {}, [&](ValueRange) -> Value {
    Value index = b.loopIndex(op.getDim());
    if (isa<FloatType>(element))
      return scalars::narrow(b, b.indexAsF64(index), element);
    return arith::IndexCastOp::create(b, element, index);
  });
}
