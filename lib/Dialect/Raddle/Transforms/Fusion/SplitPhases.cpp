// Of the taps of a transposed convolution, only every `step`-th reaches a given
// element of the result. So each *phase*, which is such a set of taps, becomes
// output channels of a convolution without steps, and views interleave them.

#include "../PassDetail.h"
#include "Steps.h"

using namespace mlir;
using namespace raddle;

namespace {

class Phases {
public:
  explicit Phases(ConvOp op) : b(op.getLoc(), op), op(op), axes(op.getAxes()) {}

  /// Gaps between the taps cost as much as gaps between the elements would.
  static bool suits(const ConvOp::Axis &axis) {
    return axis.dilation < axis.step;
  }

  Value build() {
    SmallVector<int64_t> steps, dilations, padding, outputPadding;
    SmallVector<int64_t> shape(op.getType().getShape());
    Value weight = op.getWeight();
    for (auto [number, axis] : llvm::enumerate(axes)) {
      int64_t dim = 2 + static_cast<int64_t>(number);
      ConvOp::Axis rest = suits(axis) ? ConvOp::Axis{tapsOf(axis), 1, 1} : axis;
      steps.push_back(rest.step);
      dilations.push_back(rest.dilation);
      padding.push_back(rest.padding);
      outputPadding.push_back(rest.outputPadding);
      if (!suits(axis))
        continue;
      weight = takePhases(weight, dim, axis);
      shape[1] =
          ShapedType::isStatic(shape[1]) ? shape[1] * phasesOf(axis) : shape[1];
      int64_t length = op.getInput().getType().getDimSize(dim);
      shape[dim] =
          ShapedType::isStatic(length) ? length + rest.taps - 1 : length;
    }
    auto list = [&](ArrayRef<int64_t> numbers) {
      return b.getDenseI64ArrayAttr(numbers);
    };
    auto conv = ConvOp::create(
        b, op.getType().clone(shape), op.getInput(), weight, list(steps),
        list(dilations), list(padding), list(outputPadding), op.getGroups(),
        /*transposed=*/true, op.getTf32());
    conv->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    Value result = conv;
    for (int64_t number : llvm::reverse(llvm::seq<int64_t>(std::ssize(axes))))
      if (suits(axes[number]))
        result = interleave(result, 2 + number, axes[number]);
    return buildShapeCast(b, result, op.getType());
  }

private:
  static int64_t phasesOf(const ConvOp::Axis &axis) {
    return std::min(axis.step, axis.reach() + 1);
  }
  static int64_t tapsOf(const ConvOp::Axis &axis) {
    return axis.reach() / axis.step + 1;
  }

  /// Replaces `count` dimensions from `first` on by `sizes`.
  Value regroup(Value tensor, int64_t first, int64_t count,
                ArrayRef<OpFoldResult> sizes) {
    MixedSizes all = buildSizes(b, tensor);
    all.insert(all.erase(all.begin() + first, all.begin() + first + count),
               sizes.begin(), sizes.end());
    return buildReshape(b, tensor, all);
  }
  Value merge(Value tensor, int64_t first) {
    return regroup(
        tensor, first, 2,
        buildProduct(b, ArrayRef(buildSizes(b, tensor)).slice(first, 2)));
  }
  Value split(Value tensor, int64_t dim, int64_t inner) {
    OpFoldResult size = b.getIndexAttr(inner);
    return regroup(tensor, dim, 1,
                   {buildCeilDiv(b, buildSizes(b, tensor)[dim], size), size});
  }
  Value move(Value tensor, int64_t from, int64_t to) {
    auto order = llvm::to_vector(llvm::seq(tensorType(tensor).getRank()));
    order.erase(order.begin() + from);
    order.insert(order.begin() + to, from);
    return TransposeOp::create(b, tensor, order);
  }
  /// Drops `before` elements, and adds `after` zeros or drops as many.
  Value resize(Value tensor, int64_t dim, int64_t before, int64_t after) {
    SmallVector<int64_t> zeros(tensorType(tensor).getRank()), counts = zeros;
    counts[dim] = std::max<int64_t>(after, 0);
    tensor = buildZeroPad(b, tensor, zeros, counts);
    int64_t dropped = before + counts[dim] - after;
    if (dropped == 0)
      return tensor;
    MixedSizes sizes = buildSizes(b, tensor);
    auto size = dyn_cast<Value>(sizes[dim]);
    sizes[dim] =
        size ? OpFoldResult(b.createOrFold<arith::SubIOp>(
                   size, arith::ConstantIndexOp::create(b, dropped)))
             : b.getIndexAttr(tensorType(tensor).getDimSize(dim) - dropped);
    counts[dim] = before;
    return buildSlice(b, tensor, counts, sizes);
  }

  Value takePhases(Value weight, int64_t dim, const ConvOp::Axis &axis) {
    weight = merge(resize(split(weight, dim, 1), dim + 1, 0, axis.dilation - 1),
                   dim);
    weight = resize(weight, dim, 0,
                    tapsOf(axis) * phasesOf(axis) - axis.taps * axis.dilation);
    return merge(move(split(weight, dim, phasesOf(axis)), dim + 1, 2), 1);
  }

  Value interleave(Value sums, int64_t dim, const ConvOp::Axis &axis) {
    sums = move(split(sums, 1, phasesOf(axis)), 2, dim + 1);
    sums = merge(resize(sums, dim + 1, 0, axis.step - phasesOf(axis)), dim);
    return resize(sums, dim, axis.padding,
                  axis.reach() + 1 - axis.padding + axis.outputPadding -
                      tapsOf(axis) * axis.step);
  }

  ImplicitLocOpBuilder b;
  ConvOp op;
  SmallVector<ConvOp::Axis> axes;
};

} // namespace

void raddle::splitPhases(FunctionOpInterface function) {
  for (ConvOp op : llvm::to_vector(function.front().getOps<ConvOp>())) {
    if (!op.getTransposed() || llvm::none_of(op.getAxes(), Phases::suits))
      continue;
    Inheritance inheritance(op);
    IRRewriter(op).replaceOp(op, Phases(op).build());
  }
}
