#include "LinalgBuilder.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::to_linalg;

Type LinalgBuilder::sumType(Type element) {
  if (!element.isFloat() || element.isF64())
    return element;
  return isReference() ? getF64Type() : getF32Type();
}

Value LinalgBuilder::widen(Value number) {
  return scalars::convert(*this, number, sumType(number.getType()));
}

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

Value LinalgBuilder::indexAsFloat(Value index, Type type) {
  return createOrFold<arith::SIToFPOp>(
      type, createOrFold<arith::IndexCastOp>(getI64Type(), index));
}

Value LinalgBuilder::empty(Sizes sizes, Type element) {
  return tensor::EmptyOp::create(*this, sizes, element);
}

Value LinalgBuilder::fill(Sizes sizes, Value scalar) {
  return linalg::FillOp::create(*this, scalar, empty(sizes, scalar.getType()))
      .getResult(0);
}

Value LinalgBuilder::zeros(Sizes sizes, Type element) {
  return fill(sizes, arith::ConstantOp::create(*this, getZeroAttr(element)));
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

Value LinalgBuilder::copy(Sizes sizes, const Access &from) {
  return map(sizes, tensorType(from.tensor).getElementType(), from,
             [](ValueRange elements) { return elements[0]; });
}

Value LinalgBuilder::converted(Value tensor, Type element) {
  if (tensorType(tensor).getElementType() == element)
    return tensor;
  return map(buildSizes(*this, tensor), element, leading(tensor),
             [&](ValueRange elements) {
               return scalars::convert(*this, elements[0], element);
             });
}

Value LinalgBuilder::widened(Value tensor) {
  return converted(tensor, sumType(tensorType(tensor).getElementType()));
}

Value LinalgBuilder::reshaped(Value tensor, Sizes sizes) {
  RankedTensorType from = tensorType(tensor);
  Values unused;
  RankedTensorType to = typeOfSizes(sizes, from.getElementType(), unused);
  if (from.hasStaticShape() && to.hasStaticShape()) {
    if (from == to)
      return tensor;
    if (to.getNumElements() == 0)
      return empty(sizes, to.getElementType());
    if (auto groups = getReassociationIndicesForReshape(from, to))
      return to.getRank() < from.getRank()
                 ? Value(tensor::CollapseShapeOp::create(*this, to, tensor,
                                                         *groups))
                 : tensor::ExpandShapeOp::create(*this, to, tensor, *groups);
  }
  if (sizes.empty())
    return gather(sizes, tensor, [&](Values &indices) {
      indices.assign(from.getRank(), indexValue(getIndexAttr(0)));
    });
  Value shape = tensor::FromElementsOp::create(
      *this, getValueOrCreateConstantIndexOp(*this, getLoc(), sizes));
  return tensor::ReshapeOp::create(*this, to, tensor, shape);
}

Value LinalgBuilder::when(Value condition, function_ref<Value()> build,
                          Value otherwise) {
  auto choice = scf::IfOp::create(*this, otherwise.getType(), condition,
                                  /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(choice.thenBlock());
  scf::YieldOp::create(*this, build());
  setInsertionPointToStart(choice.elseBlock());
  scf::YieldOp::create(*this, otherwise);
  return choice.getResult(0);
}

Value LinalgBuilder::readIndex(Value tensor, ValueRange at) {
  return arith::IndexCastOp::create(
      *this, getIndexType(), tensor::ExtractOp::create(*this, tensor, at));
}

Value LinalgBuilder::writeIndex(Value number, Value tensor, ValueRange at) {
  Value element = arith::IndexCastOp::create(
      *this, tensorType(tensor).getElementType(), number);
  return tensor::InsertOp::create(*this, element, tensor, at);
}

Values LinalgBuilder::loop(Value begin, Value end, const Values &carried,
                           function_ref<Values(Value, const Values &)> body) {
  auto op = scf::ForOp::create(*this, begin, end, index(1), carried);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(
      *this, body(op.getInductionVar(), Values(op.getRegionIterArgs())));
  return op.getResults();
}

Value LinalgBuilder::inOrder(Sizes sizes, Value tensor,
                             function_ref<Value(const Values &, Value)> body) {
  if (sizes.empty())
    return body({}, tensor);
  Values range = {indexValue(getIndexAttr(0)), indexValue(sizes.front()),
                  indexValue(getIndexAttr(1))};
  auto loop = scf::ForOp::create(*this, range[0], range[1], range[2], tensor);
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  Value next = inOrder(sizes.drop_front(), loop.getRegionIterArg(0),
                       [&](Values index, Value current) {
                         index.insert(index.begin(), loop.getInductionVar());
                         return body(index, current);
                       });
  scf::YieldOp::create(*this, next);
  return loop.getResult(0);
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
