#include "LinalgBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::to_linalg;

Indices LinalgBuilder::loops(size_t count) {
  return Indices(getMultiDimIdentityMap(count).getResults());
}

Access LinalgBuilder::leading(Value tensor) {
  return {tensor, loops(tensorType(tensor).getRank())};
}

Access LinalgBuilder::broadcast(Value tensor, size_t rank) {
  ArrayRef<int64_t> shape = tensorType(tensor).getShape();
  Indices indices;
  for (auto [dim, size] : llvm::enumerate(shape))
    indices.push_back(size == 1 ? getAffineConstantExpr(0)
                                : getAffineDimExpr(rank - shape.size() + dim));
  return {tensor, indices};
}

Value LinalgBuilder::loopIndex(size_t number) {
  return linalg::IndexOp::create(*this, number);
}

Value LinalgBuilder::indexValue(OpFoldResult index) {
  return getValueOrCreateConstantIndexOp(*this, getLoc(), index);
}

Value LinalgBuilder::indexAsF64(Value index) {
  return createOrFold<arith::SIToFPOp>(
      getF64Type(), createOrFold<arith::IndexCastOp>(getI64Type(), index));
}

Value LinalgBuilder::empty(Sizes sizes, Type element) {
  return tensor::EmptyOp::create(*this, sizes, element);
}

Value LinalgBuilder::fill(Sizes sizes, Value scalar) {
  return linalg::FillOp::create(*this, scalar, empty(sizes, scalar.getType()))
      .getResult(0);
}

Value LinalgBuilder::map(Sizes sizes, Type element, ArrayRef<Access> inputs,
                         Body body) {
  return accumulate(
      sizes.size(), inputs, leading(empty(sizes, element)),
      [&](ValueRange elements) { return body(elements.drop_back()); });
}

Value LinalgBuilder::gather(Sizes sizes, Value input,
                            function_ref<void(Values &)> locate) {
  return map(sizes, tensorType(input).getElementType(), {}, [&](ValueRange) {
    Values indices;
    for (size_t loop = 0; loop < sizes.size(); ++loop)
      indices.push_back(loopIndex(loop));
    locate(indices);
    return tensor::ExtractOp::create(*this, input, indices);
  });
}

Values LinalgBuilder::accumulate(size_t rank, ArrayRef<Access> inputs,
                                 ArrayRef<Access> outputs,
                                 function_ref<Values(ValueRange)> body) {
  Values tensors;
  SmallVector<AffineMap> maps;
  for (const Access &access : llvm::concat<const Access>(inputs, outputs)) {
    tensors.push_back(access.tensor);
    maps.push_back(AffineMap::get(rank, 0, access.indices, getContext()));
  }
  auto iterators = llvm::map_to_vector(loops(rank), [&](AffineExpr loop) {
    return llvm::is_contained(outputs.front().indices, loop)
               ? utils::IteratorType::parallel
               : utils::IteratorType::reduction;
  });
  ValueRange inits = ValueRange(tensors).drop_front(inputs.size());
  auto generic = linalg::GenericOp::create(
      *this, inits.getTypes(), ValueRange(tensors).take_front(inputs.size()),
      inits, maps, iterators,
      [&](OpBuilder &inner, Location, ValueRange elements) {
        InsertionGuard guard(*this);
        setInsertionPointToEnd(inner.getBlock());
        linalg::YieldOp::create(*this, body(elements));
      });
  return generic.getResults();
}

Value LinalgBuilder::accumulate(size_t rank, ArrayRef<Access> inputs,
                                const Access &output, Body body) {
  return accumulate(rank, inputs, ArrayRef(output),
                    [&](ValueRange elements) { return Values{body(elements)}; })
      .front();
}
