#include "Lowerings.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::to_linalg;

Value to_linalg::lower(LinalgBuilder &b, ConvOp op, Sizes sizes) {
  size_t rank = sizes.size();
  Value input = b.widened(op.getInput());
  Value weight = b.widened(op.getWeight());
  MixedSizes inputSizes = buildSizes(b, input);
  int64_t inputsPerGroup = op.getInputChannels() / op.getGroupCount();
  int64_t outputsPerGroup = op.getOutputChannels() / op.getGroupCount();
  auto number = [&](int64_t value) -> Value {
    return ConstantIndexOp::create(b, value);
  };
  auto times = [&](Value index, int64_t factor) {
    return b.createOrFold<MulIOp>(index, number(factor));
  };

  // The loops are those of the result, then a group's channels, then the taps.
  // This tensor only gives the inner ones their lengths.
  MixedSizes depth(llvm::drop_begin(buildSizes(b, weight)));
  depth[0] = b.getIndexAttr(inputsPerGroup);
  Value zero = scalars::buildF64(b, 0);
  size_t loops = rank + depth.size();
  Access inner = {b.fill(depth, zero),
                  Indices(llvm::drop_begin(b.loops(loops), rank))};

  auto addTerm = [&](ValueRange elements) -> Value {
    Value output = b.loopIndex(1);
    Value within = b.loopIndex(rank);
    Value group = DivUIOp::create(b, output, number(outputsPerGroup));
    Value channel = AddIOp::create(b, times(group, inputsPerGroup), within);
    Values from = {b.loopIndex(0), channel};
    Values tap = {output, within};
    if (op.getTransposed())
      tap = {channel, RemUIOp::create(b, output, number(outputsPerGroup))};
    Value exists = ConstantOp::create(b, b.getBoolAttr(true));
    auto require = [&](CmpIPredicate predicate, Value lhs, Value rhs) {
      exists =
          AndIOp::create(b, exists, CmpIOp::create(b, predicate, lhs, rhs));
    };
    for (const ConvOp::Axis &axis : op.getAxes()) {
      size_t dim = from.size();
      tap.push_back(b.loopIndex(rank + dim - 1));
      Value shift = times(tap.back(), axis.dilation);
      shift = SubIOp::create(b, shift, number(axis.padding));
      Value position = b.loopIndex(dim);
      if (op.getTransposed()) {
        Value spread = SubIOp::create(b, position, shift);
        position = DivSIOp::create(b, spread, number(axis.step));
        require(CmpIPredicate::eq, times(position, axis.step), spread);
      } else {
        position = AddIOp::create(b, times(position, axis.step), shift);
      }
      require(CmpIPredicate::ult, position, b.indexValue(inputSizes[dim]));
      from.push_back(position);
    }
    Value x = b.when(
        exists, [&] { return tensor::ExtractOp::create(b, input, from); },
        zero);
    return AddFOp::create(
        b, elements.back(),
        MulFOp::create(b, x, tensor::ExtractOp::create(b, weight, tap)));
  };
  Value sums =
      b.accumulate(loops, inner, b.leading(b.fill(sizes, zero)), addTerm);
  return b.narrowed(sums, op.getType().getElementType());
}
