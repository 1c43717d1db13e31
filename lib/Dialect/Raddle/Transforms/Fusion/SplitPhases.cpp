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

  /// A gap between the taps would become a weight of 0, which turns an infinite
  /// input into NaN.
  static bool suits(const ConvOp::Axis &axis) {
    return axis.step > 1 && (axis.dilation == 1 || axis.taps == 1);
  }

  static Value split(ConvOp op) {
    if (llvm::none_of(op.getAxes(), suits))
      return op;
    Phases phases(op);
    for (auto [number, axis] : llvm::enumerate(phases.axes))
      if (suits(axis) && axis.taps % phasesOf(axis) != 0)
        return phases.buildUneven(static_cast<int64_t>(number));
    return phases.build();
  }

private:
  Value convolve(Value weight, ArrayRef<ConvOp::Axis> along,
                 ArrayRef<int64_t> shape) {
    auto list = [&](int64_t ConvOp::Axis::*field) {
      return b.getDenseI64ArrayAttr(
          llvm::map_to_vector(along, std::mem_fn(field)));
    };
    auto conv =
        ConvOp::create(b, op.getType().clone(shape), op.getInput(), weight,
                       list(&ConvOp::Axis::step), list(&ConvOp::Axis::dilation),
                       list(&ConvOp::Axis::padding),
                       list(&ConvOp::Axis::outputPadding), op.getGroups(),
                       /*transposed=*/true, op.getTf32());
    conv->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    return split(conv);
  }

  /// The length along `dim` of a phase with so many `taps`, times `phases`.
  int64_t lengthOf(int64_t dim, int64_t taps, int64_t phases = 1) {
    int64_t length = op.getInput().getType().getDimSize(dim);
    return ShapedType::isStatic(length) ? (length + taps - 1) * phases : length;
  }

  /// The first phases along axis `number` have one tap more than the others.
  /// For the same reason as above, each kind gets its own convolution.
  Value buildUneven(int64_t number) {
    const ConvOp::Axis &axis = axes[number];
    int64_t dim = 2 + number, longer = axis.taps % axis.step,
            taps = tapsOf(axis);
    Value table = unflatten(resize(op.getWeight(), dim, 0, axis.step - longer),
                            dim, axis.step);
    SmallVector<Value> pieces;
    for (int64_t missing : {0, 1}) {
      int64_t first = missing * longer,
              phases = missing ? axis.step - longer : longer;
      Value weight = resize(resize(table, dim, 0, -missing), dim + 1, first,
                            first + phases - axis.step);
      SmallVector<ConvOp::Axis> along = axes;
      along[number] = {(taps - missing) * phases, phases, 1};
      SmallVector<int64_t> shape(op.getType().getShape());
      shape[dim] = lengthOf(dim, taps - missing, phases);
      Value sums =
          unflatten(convolve(merge(weight, dim), along, shape), dim, phases);
      pieces.push_back(resize(sums, dim, 0, missing));
    }
    SmallVector<int64_t> shape(tensorType(pieces[0]).getShape());
    shape[dim + 1] = axis.step;
    Value all = ConcatOp::create(b, op.getType().clone(shape), pieces, dim + 1);
    return buildShapeCast(b, crop(merge(all, dim), dim, axis), op.getType());
  }

  Value build() {
    SmallVector<ConvOp::Axis> along = axes;
    SmallVector<int64_t> shape(op.getType().getShape());
    Value weight = op.getWeight();
    for (auto [number, axis] : llvm::enumerate(axes)) {
      int64_t dim = 2 + static_cast<int64_t>(number);
      if (!suits(axis))
        continue;
      weight = takePhases(weight, dim, axis);
      shape[1] =
          ShapedType::isStatic(shape[1]) ? shape[1] * phasesOf(axis) : shape[1];
      along[number] = {tapsOf(axis), 1, 1};
      shape[dim] = lengthOf(dim, tapsOf(axis));
    }
    Value result = convolve(weight, along, shape);
    for (int64_t number : llvm::reverse(llvm::seq<int64_t>(std::ssize(axes))))
      if (suits(axes[number]))
        result = interleave(result, 2 + number, axes[number]);
    return buildShapeCast(b, result, op.getType());
  }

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
  Value unflatten(Value tensor, int64_t dim, int64_t inner) {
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
    return merge(move(unflatten(weight, dim, phasesOf(axis)), dim + 1, 2), 1);
  }

  Value interleave(Value sums, int64_t dim, const ConvOp::Axis &axis) {
    sums = move(unflatten(sums, 1, phasesOf(axis)), 2, dim + 1);
    sums = merge(resize(sums, dim + 1, 0, axis.step - phasesOf(axis)), dim);
    return crop(sums, dim, axis);
  }

  /// Applies the padding to the interleaved sums of all phases.
  Value crop(Value sums, int64_t dim, const ConvOp::Axis &axis) {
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
    IRRewriter(op).replaceOp(op, Phases::split(op));
  }
}
