#include "SplitPlan.h"

#include "raddle/Analysis/KernelSpace.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/MathExtras.h"

#include <bit>

using namespace mlir;
using namespace raddle;
using llvm::divideCeilSigned;

/// Stands for a size without a bound; no tensor in memory is this large.
static constexpr int64_t kHuge = int64_t{1} << 40;
static constexpr int64_t kThreadsPerBlock = 256;
/// With fewer blocks than this for each SM, the chip is not full.
static constexpr int64_t kBlocksToFill = 2;
/// Chunks are at least this fraction of the threshold.
static constexpr int64_t kShortestChunkRatio = 8;
/// Splitting a row's statistics also parts them from their users, which costs
/// further launches and reads. Their threshold is higher by this factor.
static constexpr int64_t kStatisticsRatio = 4;

static int64_t boundOf(Expr size) {
  return std::clamp<int64_t>(size.range().upper, 0, kHuge);
}

namespace {

/// A reduction's work, by the upper bounds of its sizes.
struct Work {
  /// Blocks, if each reduces whole outputs.
  int64_t blocks;
  /// Outputs of one block: neighbours in memory, which it must read together.
  int64_t width;
  /// Elements of one output.
  int64_t length;
};

/// A reduction whose result is broadcast into the input of another.
struct Producer {
  Value input;
  Dims dims;
};

class Planner {
public:
  Planner(SizeAnalysis &sizes, const Chip &chip, int64_t threshold)
      : sizes(sizes), chip(chip), threshold(std::min(threshold, kHuge)) {}

  SplitPlan plan(ReduceOp op);

private:
  Expr lengthOf(Value tensor, ArrayRef<int64_t> dims);
  Work measure(Value tensor, ArrayRef<int64_t> dims);
  bool isWorthSplitting(Work work, bool isStatistic = false) const;
  int64_t chunksToFill(Work work) const;
  int64_t chunkLength(Work work) const;

  bool isStatistic(ReduceOp op);
  SmallVector<Producer> findProducers(Value tensor);
  std::optional<Cut> cutLike(const Producer &producer, ReduceOp op);

  SizeAnalysis &sizes;
  const Chip &chip;
  int64_t threshold;
};

} // namespace

Expr Planner::lengthOf(Value tensor, ArrayRef<int64_t> dims) {
  Expr length = sizes.context().constant(1);
  for (int64_t dim : dims)
    length = length * sizes.sizeOf(tensor, dim);
  return length;
}

Work Planner::measure(Value tensor, ArrayRef<int64_t> dims) {
  Expr one = sizes.context().constant(1);
  Expr outputs = one;
  Expr innermost = one;
  for (auto [dim, size] : llvm::enumerate(sizes.sizesOf(tensor))) {
    if (!llvm::is_contained(dims, static_cast<int64_t>(dim))) {
      outputs = outputs * size;
      innermost = innermost * size;
    } else if (size != one) {
      innermost = one;
    }
  }
  int64_t width = std::clamp<int64_t>(boundOf(innermost), 1, kWarpSize);
  return {divideCeilSigned(boundOf(outputs), width), width,
          boundOf(lengthOf(tensor, dims))};
}

bool Planner::isWorthSplitting(Work work, bool isStatistic) const {
  // Without a bound, a normalised row is taken to be of ordinary length.
  if (isStatistic && work.length == kHuge)
    return false;
  // A cluster holds the row, and reads it once.
  if (isStatistic && chip.clusterBlocks > 1 && work.width == 1 &&
      work.length <= chip.clusterBlocks * kHeldByBlock)
    return false;
  return work.blocks > 0 &&
         work.blocks < kBlocksToFill * chip.multiprocessors &&
         work.length > kChunkAlignment &&
         work.length * work.width >
             threshold * (isStatistic ? kStatisticsRatio : 1);
}

/// As many as give each SM all the blocks it can hold, but no more than one
/// further level reduces.
int64_t Planner::chunksToFill(Work work) const {
  int64_t resident =
      chip.multiprocessors * chip.threadsPerMultiprocessor / kThreadsPerBlock;
  return std::max<int64_t>(
      std::min(divideCeilSigned(resident, work.blocks), threshold / work.width),
      2);
}

int64_t Planner::chunkLength(Work work) const {
  auto align = [](int64_t length) {
    return divideCeilSigned(length, kChunkAlignment) * kChunkAlignment;
  };
  int64_t least = align(
      std::clamp(divideCeilSigned(work.length, chunksToFill(work)),
                 threshold / kShortestChunkRatio / work.width, threshold));
  int64_t most = std::max(least, std::min(threshold, work.length / 2));
  // A power of two keeps every thread busy, and a divisor spares the padding.
  auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(least));
  if (power <= most && work.length % power == 0)
    return power;
  constexpr int64_t kLongestSearch = 1 << 14;
  for (int64_t length = least;
       length <= std::min({most, 2 * least, least + kLongestSearch});
       length += kChunkAlignment)
    if (work.length % length == 0)
      return length;
  return power <= most ? power : least;
}

/// Whether `op` keeps each element at its row-major position.
static bool keepsPositions(Operation *op) {
  return isPointwise(op) || isa<ReshapeOp, tensor::CastOp>(op);
}

/// Whether the result is only broadcast back over the input, as in layer norm.
bool Planner::isStatistic(ReduceOp op) {
  llvm::SetVector<Operation *> users(op->user_begin(), op->user_end());
  bool isBroadcast = false;
  for (size_t next = 0; next < users.size(); ++next) {
    Operation *user = users[next];
    if (keepsPositions(user))
      users.insert(user->user_begin(), user->user_end());
    else if (isa<BroadcastOp>(user) && sizes.elementsOf(user->getResult(0)) ==
                                           sizes.elementsOf(op.getInput()))
      isBroadcast = true;
    else if (!isa<tensor::DimOp>(user))
      return false;
  }
  return isBroadcast;
}

/// The reductions over as many elements as `tensor` has that it is computed
/// from, nearest first.
SmallVector<Producer> Planner::findProducers(Value tensor) {
  SmallVector<Producer> producers;
  llvm::SetVector<Value> values;
  values.insert(tensor);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = values[next].getDefiningOp();
    if (!op)
      continue;
    if (keepsPositions(op) || isa<BroadcastOp>(op))
      values.insert(op->operand_begin(), op->operand_end());
    else if (auto reduce = dyn_cast<ReduceOp>(op))
      producers.push_back({reduce.getInput(), sortedDims(reduce)});
    else if (auto softmax = dyn_cast<SoftmaxOp>(op))
      producers.push_back(
          {softmax.getInput(), {softmax.getDimAttr().getInt()}});
    else if (auto quantize = dyn_cast<QuantizeFp8RowwiseOp>(op);
             quantize && !quantize.getBlockRows())
      producers.push_back(
          {quantize.getInput(), {quantize.getInput().getType().getRank() - 1}});
  }
  llvm::erase_if(producers, [&](const Producer &producer) {
    return sizes.elementsOf(producer.input) != sizes.elementsOf(tensor);
  });
  return producers;
}

static bool areLast(ArrayRef<int64_t> dims, Value tensor) {
  return !dims.empty() &&
         dims.front() + std::ssize(dims) == tensorType(tensor).getRank();
}

/// The cut whose chunks are the rows of `producer`, if there is one.
std::optional<Cut> Planner::cutLike(const Producer &producer, ReduceOp op) {
  Value input = op.getInput();
  Dims dims = sortedDims(op);
  Expr row = lengthOf(producer.input, producer.dims);
  Expr length = lengthOf(input, dims);
  if (boundOf(row) <= 1 || row == length ||
      isWorthSplitting(measure(producer.input, producer.dims),
                       /*isStatistic=*/true))
    return std::nullopt;

  if (sizes.sizesOf(producer.input) == sizes.sizesOf(input)) {
    // An index counts row-major, so its chunks must be runs in that order.
    bool fits = op.givesIndex()
                    ? ArrayRef(dims).take_back(producer.dims.size()) ==
                          ArrayRef(producer.dims)
                    : std::ranges::includes(dims, producer.dims);
    return fits ? std::optional(Cut{.dims = producer.dims}) : std::nullopt;
  }
  // There is a reshape between the two, which only innermost rows survive.
  if (!areLast(producer.dims, producer.input))
    return std::nullopt;
  for (size_t count = 1; count < dims.size(); ++count)
    if (ArrayRef inner = ArrayRef(dims).take_back(count);
        areLast(inner, input) && lengthOf(input, inner) == row)
      return Cut{.dims = Dims(inner)};
  if (std::optional<int64_t> known = row.asConstant();
      known && areLast(dims, input) && mod(length, *known) == 0)
    return Cut{.length = *known};
  return std::nullopt;
}

SplitPlan Planner::plan(ReduceOp op) {
  Value input = op.getInput();
  Dims dims = sortedDims(op);
  Work work = measure(input, dims);
  bool isDynamic = llvm::any_of(
      dims, [&](int64_t dim) { return tensorType(input).isDynamicDim(dim); });
  if (sizes.context().overflowed())
    return {};

  SplitPlan plan;
  bool statistic = isStatistic(op);
  // A producer's rows cost no launch, so they are worth taking even if dynamic
  // outputs only may be few.
  Work fewest = work;
  if (!sizes.elementsOf(op).asConstant())
    fewest.blocks = 1;
  if (!isWorthSplitting(fewest, statistic))
    return {};
  for (const Producer &producer : findProducers(input)) {
    std::optional<Cut> cut = cutLike(producer, op);
    if (!cut)
      continue;
    plan.push_back(*cut);
    Dims left = dims;
    llvm::erase_if(
        left, [&](int64_t dim) { return llvm::is_contained(cut->dims, dim); });
    Expr partials = lengthOf(input, left);
    if (cut->length)
      partials = floorDiv(partials, sizes.context().constant(cut->length));
    work.length = boundOf(partials);
    // One value for each row is little work, unless a bound says otherwise.
    if (work.length == kHuge)
      return plan;
    isDynamic = llvm::any_of(
        left, [&](int64_t dim) { return tensorType(input).isDynamicDim(dim); });
    break;
  }

  while (isWorthSplitting(work)) {
    int64_t length = chunkLength(work);
    work.length = divideCeilSigned(work.length, length);
    if (std::exchange(isDynamic, false)) {
      work.length = std::min(work.length, chunksToFill(work));
      plan.push_back({.count = work.length});
    } else {
      plan.push_back({.length = length});
    }
  }
  return plan;
}

SplitPlan raddle::planSplit(ReduceOp op, SizeAnalysis &sizes, const Chip &chip,
                            int64_t threshold) {
  return Planner(sizes, chip, threshold).plan(op);
}
