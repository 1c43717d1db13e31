// A convolution is an implicit GEMM whose left operand is a view: a row holds
// one window of the padded input. With the channels last, each tap of a row is
// a contiguous piece that `cp.async` copies, or fills with zeros. So the ops
// between convolutions keep the channels last too.

#include "../PassDetail.h"
#include "Steps.h"

#include "raddle/Analysis/IndexMaps.h"
#include "raddle/Analysis/Indexing.h"
#include "raddle/Target/Chip.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace raddle;

using Numbers = SmallVector<int64_t>;

static Numbers range(int64_t from, int64_t to) {
  return llvm::to_vector(llvm::seq(from, to));
}

static Numbers join(std::initializer_list<ArrayRef<int64_t>> parts) {
  Numbers all;
  for (ArrayRef<int64_t> part : parts)
    llvm::append_range(all, part);
  return all;
}

/// Whether the windows' contiguous rows are aligned vectors as they lie, as
/// patches are.
static bool hasVectorRows(const ConvOp::Axis &last, int64_t perVector) {
  return last.dilation == 1 && last.taps % perVector == 0 &&
         last.step % perVector == 0 && last.padding % perVector == 0;
}

static int64_t elementsPerVector(ConvOp op) {
  return kVectorBytes * 8 / op.getInput().getType().getElementTypeBitWidth();
}

bool raddle::multipliesPatches(ConvOp op) {
  return hasVectorRows(op.getAxes().back(), elementsPerVector(op));
}

namespace {

/// Tracks which [N, C, ...] tensors are views of one with the channels last.
class ChannelsLast {
public:
  /// The view of `tensor` with the channels last; all callers share it.
  Value of(Value tensor) {
    Value &moved = views[tensor];
    if (moved)
      return moved;
    ImplicitLocOpBuilder b(tensor.getLoc(), tensor.getContext());
    b.setInsertionPointAfterValue(tensor);
    return moved = TransposeOp::create(b, tensor,
                                       orderFor(tensorType(tensor).getRank()));
  }

  /// The view of `moved` with the channels second again.
  Value restore(ImplicitLocOpBuilder &b, Value moved) {
    Value tensor = TransposeOp::create(
        b, moved,
        invertPermutationVector(orderFor(tensorType(moved).getRank())));
    views[tensor] = moved;
    computed.insert(tensor);
    return tensor;
  }

  /// Moves the channels of a pointwise op or of pooling, if an operand is
  /// computed that way. Returns what stands for its result.
  Value follow(Operation *op) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    // A channels-last front end transposes the channels for each convolution.
    if (auto transpose = dyn_cast<TransposeOp>(op);
        transpose &&
        llvm::any_of(op->getUsers(), llvm::IsaPred<ConvOp, PadOp>) &&
        transpose.getType().getRank() > 2 &&
        transpose.getPermutation() ==
            ArrayRef<int64_t>(invertPermutationVector(
                orderFor(transpose.getType().getRank())))) {
      views[transpose] = transpose.getInput();
      computed.insert(transpose);
    }
    Operation *copy = nullptr;
    if (auto reduce = dyn_cast<ReduceOp>(op))
      copy = followPooling(b, reduce);
    else if (isPointwise(op))
      copy = followPointwise(b, op);
    if (!copy)
      return op->getResult(0);
    Value result = restore(b, copy->getResult(0));
    op->getResult(0).replaceAllUsesWith(result);
    return result;
  }

  bool isComputedSo(Value tensor) const { return computed.contains(tensor); }

  /// What should be in memory, with its last dimension contiguous.
  DenseSet<Value> wanted;

private:
  static Numbers orderFor(int64_t rank) { return join({0, range(2, rank), 1}); }

  static Operation *cloneMoved(ImplicitLocOpBuilder &b, Operation *op,
                               IRMapping &operands) {
    Operation *copy = b.clone(*op, operands);
    RankedTensorType type = tensorType(copy->getResult(0));
    copy->getResult(0).setType(type.clone(
        applyPermutation(type.getShape(), orderFor(type.getRank()))));
    return copy;
  }

  Operation *followPointwise(ImplicitLocOpBuilder &b, Operation *op) {
    if (llvm::none_of(op->getOperands(), [&](Value operand) {
          return computed.contains(operand);
        }))
      return nullptr;
    IRMapping operands;
    for (Value operand : op->getOperands())
      if (isTensor(operand))
        operands.map(operand, of(operand));
    return cloneMoved(b, op, operands);
  }

  Operation *followPooling(ImplicitLocOpBuilder &b, ReduceOp op) {
    int64_t rank = op.getType().getRank();
    int64_t inputRank = op.getInput().getType().getRank();
    Value source = op.getInput();
    bool slides = false;
    for (Operation *step = source.getDefiningOp();
         step && !computed.contains(source) &&
         (isView(step) || isPointwise(step) || isa<PadOp>(step));
         step = source.getDefiningOp()) {
      slides |= isa<WindowOp>(step);
      source = step->getOperand(0);
    }
    if (!slides || !computed.contains(source) ||
        tensorType(source).getRank() != rank || op.getKeepdim() ||
        op.getDims() != ArrayRef<int64_t>(range(rank, inputRank)))
      return nullptr;
    wanted.insert(of(source));
    IRMapping operands;
    operands.map(op.getInput(),
                 TransposeOp::create(b, op.getInput(),
                                     join({orderFor(rank), op.getDims()}))
                     .getResult());
    return cloneMoved(b, op, operands);
  }

  DenseMap<Value, Value> views;
  DenseSet<Value> computed;
};

class Convolution {
public:
  Convolution(ConvOp op, ChannelsLast &layouts)
      : b(op.getLoc(), op), op(op), layouts(layouts), axes(op.getAxes()),
        rank(op.getType().getRank()), groups(op.getGroupCount()),
        input(op.getInput()), weight(op.getWeight()),
        perVector(elementsPerVector(op)) {}

  Value build() {
    if (op.getTransposed())
      undoTransposition();
    else
      takeExplicitPad();
    Value result = groups > 1 && op.getInputChannels() == groups
                       ? reduceWindows()
                       : multiplyWindows();
    return buildShapeCast(b, result, op.getType());
  }

private:
  Value transpose(Value tensor, ArrayRef<int64_t> order) {
    return TransposeOp::create(b, tensor, order);
  }

  /// Replaces `count` dimensions from `first` on by `sizes`.
  Value regroup(Value tensor, int64_t first, int64_t count,
                ArrayRef<OpFoldResult> sizes) {
    MixedSizes all = buildSizes(b, tensor);
    all.erase(all.begin() + first, all.begin() + first + count);
    all.insert(all.begin() + first, sizes.begin(), sizes.end());
    return buildReshape(b, tensor, all);
  }
  Value merge(Value tensor, int64_t first, int64_t count) {
    MixedSizes all = buildSizes(b, tensor);
    return regroup(tensor, first, count,
                   buildProduct(b, ArrayRef(all).slice(first, count)));
  }
  /// Makes the `size` channels along `dim` into [groups, size / groups].
  Value splitGroups(Value tensor, int64_t dim, int64_t size) {
    return regroup(tensor, dim, 1,
                   {b.getIndexAttr(groups), b.getIndexAttr(size / groups)});
  }
  Value pad(Value tensor, int64_t dim, int64_t before, int64_t after) {
    Numbers low(tensorType(tensor).getRank());
    Numbers high = low;
    low[dim] = before;
    high[dim] = after;
    return buildZeroPad(b, tensor, low, high);
  }

  /// The windows fill in a padding that is uneven too, which spares its launch.
  void takeExplicitPad() {
    auto outer = input.getDefiningOp<PadOp>();
    if (!isZeroPad(outer) || outer.getStart(1) != 0 ||
        outer.getInput().getType().getDimSize(1) != op.getInputChannels() ||
        llvm::any_of(
            axes, [](const ConvOp::Axis &axis) { return axis.padding != 0; }))
      return;
    explicitPad = outer;
    input = outer.getInput();
  }

  /// Spreads the input out by the steps, and reverses the weight.
  void undoTransposition() {
    Value forwards = unreversed(weight, 2);
    weight =
        splitGroups(forwards ? forwards : weight, 0, op.getInputChannels());
    weight =
        merge(transpose(weight, join({{0, 2, 1}, range(3, rank + 1)})), 0, 2);
    if (!forwards)
      weight = buildReversed(b, weight, 2);
    for (auto [dim, axis] : llvm::zip_equal(range(2, rank), axes)) {
      input = regroup(input, dim + 1, 0, OpFoldResult(b.getIndexAttr(1)));
      input = merge(pad(input, dim + 1, 0, axis.step - 1), dim, 2);
      int64_t before = axis.reach() - axis.padding;
      int64_t after = before + axis.outputPadding - (axis.step - 1);
      input = pad(input, dim, std::max<int64_t>(before, 0),
                  std::max<int64_t>(after, 0));
      crop(dim, std::max<int64_t>(-before, 0), std::max<int64_t>(-after, 0));
      axis = {axis.taps, /*step=*/1, axis.dilation};
    }
  }

  void crop(int64_t dim, int64_t before, int64_t after) {
    if (before + after == 0)
      return;
    MixedSizes sizes = buildSizes(b, input);
    if (auto size = dyn_cast<Value>(sizes[dim]))
      sizes[dim] = b.createOrFold<arith::SubIOp>(
          size, arith::ConstantIndexOp::create(b, before + after));
    else
      sizes[dim] =
          b.getIndexAttr(tensorType(input).getDimSize(dim) - before - after);
    Numbers offsets(rank);
    offsets[dim] = before;
    input = buildSlice(b, input, offsets, sizes);
  }

  /// [N, C, H...] becomes [N, C, positions..., taps...].
  Value slide(Value tensor) {
    if (explicitPad) {
      MixedSizes sizes = getMixedValues(explicitPad.getType().getShape(),
                                        explicitPad.getSizes(), b);
      sizes[1] = buildSizes(b, tensor)[1];
      auto low = llvm::map_to_vector(range(0, rank), [&](int64_t dim) {
        return explicitPad.getStart(dim);
      });
      tensor = buildPad(b, tensor, low, sizes, explicitPad.getFill());
    }
    Numbers padding(2);
    Numbers shape(tensorType(tensor).getShape());
    Numbers steps;
    Numbers dilations;
    for (auto [dim, axis] : llvm::zip_equal(range(2, rank), axes)) {
      if (ShapedType::isStatic(shape[dim]))
        shape[dim] =
            (shape[dim] + 2 * axis.padding - axis.reach() - 1) / axis.step + 1;
      shape.push_back(axis.taps);
      padding.push_back(axis.padding);
      steps.push_back(axis.step);
      dilations.push_back(axis.dilation);
    }
    return WindowOp::create(b, tensorType(tensor).clone(shape),
                            buildZeroPad(b, tensor, padding, padding),
                            ArrayRef(shape).drop_front(rank),
                            b.getDenseI64ArrayAttr(steps),
                            b.getDenseI64ArrayAttr(dilations));
  }

  /// With one channel in a group, there is nothing for tensor cores to reuse.
  Value reduceWindows() {
    // A thread then takes a vector of channels, of the weight as well.
    if (layouts.isComputedSo(input)) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointAfterValue(weight);
      weight = transpose(weight, join({range(1, rank), 0}));
      layouts.wanted.insert(weight);
      weight = transpose(weight, join({rank - 1, range(0, rank - 1)}));
    }
    Value windows =
        regroup(slide(input), 2, 0, OpFoldResult(b.getIndexAttr(1)));
    MixedSizes sizes = buildSizes(b, windows);
    sizes[2] = b.getIndexAttr(op.getOutputChannels() / groups);
    windows = merge(buildBroadcast(b, windows, sizes), 1, 2);
    Value taps =
        regroup(weight, 1, 1, MixedSizes(axes.size(), b.getIndexAttr(1)));
    sizes = buildSizes(b, windows);
    Type element = op.getType().getElementType();
    Type wide = element.isFloat(16) ? b.getF32Type() : element;
    windows = buildCast(b, windows, wide);
    taps = buildCast(b, buildBroadcast(b, taps, sizes), wide);
    auto sums = ReduceOp::create(
        b, ReduceKind::Sum, buildCombined(b, ReduceKind::Prod, windows, taps),
        range(rank, std::ssize(sizes)));
    Value result = layouts.follow(sums);
    Value rounded = buildCast(b, result, element);
    return rounded == result ? result : layouts.follow(rounded.getDefiningOp());
  }

  /// `tensor` with dimension 1 last, and each of its `parts` of `channels`
  /// filled up to whole vectors.
  Value withChannelsLast(Value tensor, int64_t parts, int64_t channels) {
    Value moved = layouts.of(tensor);
    if (int64_t rest = channels % perVector) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointAfterValue(moved);
      moved = regroup(moved, rank - 1, 1,
                      {b.getIndexAttr(parts), b.getIndexAttr(channels)});
      moved = merge(pad(moved, rank, 0, perVector - rest), rank - 1, 2);
    }
    layouts.wanted.insert(moved);
    return moved;
  }

  Value multiplyWindows() {
    int64_t count = std::ssize(axes);
    Numbers positions = range(3, 3 + count);
    Numbers taps = range(3 + count, 3 + 2 * count);
    // The windows become [G, N, positions..., K] and the weight [O, K].
    Numbers order = join({{1, 0}, positions, 2, taps});
    if (explicitPad || !hasVectorRows(axes.back(), perVector)) {
      int64_t channels = op.getInputChannels() / groups;
      input = layouts.restore(b, withChannelsLast(input, groups, channels));
      weight = withChannelsLast(weight, 1, channels);
      order = join({{1, 0}, positions, taps, 2});
    }
    weight = merge(weight, 1, rank - 1);
    int64_t depth = tensorType(weight).getDimSize(1);
    int64_t allTaps =
        computeProduct(op.getWeight().getType().getShape().drop_front(2));
    Value windows = splitGroups(slide(input), 1, groups * depth / allTaps);
    windows = merge(transpose(windows, order), rank, count + 1);

    if (groups == 1)
      return finish(multiply<MatmulOp>(regroup(windows, 0, 1, {}),
                                       transpose(weight, {1, 0})));
    MixedSizes rows = buildSizes(b, windows);
    weight =
        transpose(splitGroups(weight, 0, op.getOutputChannels()), {0, 2, 1});
    Value sums = multiply<BmmOp>(merge(windows, 1, rank - 1), weight);
    sums = regroup(sums, 1, 1, ArrayRef(rows).slice(1, rank - 1));
    return finish(
        merge(transpose(sums, join({range(1, rank), {0, rank}})), rank - 1, 2));
  }

  /// The result, from its channels-last form.
  Value finish(Value moved) {
    Numbers shape(op.getType().getShape());
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    return layouts.restore(b,
                           buildShapeCast(b, moved, op.getType().clone(shape)));
  }

  template <typename ProductOp>
  Value multiply(Value lhs, Value rhs) {
    Numbers shape(tensorType(lhs).getShape());
    shape.back() = tensorType(rhs).getShape().back();
    auto product =
        ProductOp::create(b, op.getType().clone(shape), lhs, rhs, op.getTf32());
    product->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    return product;
  }

  ImplicitLocOpBuilder b;
  ConvOp op;
  ChannelsLast &layouts;
  SmallVector<ConvOp::Axis> axes;
  int64_t rank, groups;
  Value input, weight;
  PadOp explicitPad;
  int64_t perVector;
};

} // namespace

void raddle::expandConvolutions(FunctionOpInterface function) {
  splitPhases(function);
  // Nothing is erased here, since `layouts` refers to values.
  ChannelsLast layouts;
  for (Operation &op : function.front()) {
    if (auto conv = dyn_cast<ConvOp>(op)) {
      Inheritance inheritance(conv);
      conv.replaceAllUsesWith(Convolution(conv, layouts).build());
    } else if (op.getNumResults() == 1) {
      layouts.follow(&op);
    }
  }
  for (Value tensor : layouts.wanted)
    if (Operation *op = tensor.getDefiningOp())
      op->setAttr(RaddleDialect::kContiguousAttr,
                  UnitAttr::get(op->getContext()));
}
