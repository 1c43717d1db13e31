#include "PassDetail.h"
#include "SplitPlan.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace raddle {
#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "raddle/Dialect/Raddle/Transforms/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

static MixedSizes select(ArrayRef<OpFoldResult> sizes, ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [&](int64_t dim) { return sizes[dim]; });
}

namespace {

/// One level of a split: views its inputs as chunks, and reduces each chunk.
class Level {
public:
  /// For tensors of `sizes` that are to be reduced over `dims`. Without a
  /// `cut`, this is the last level and there is one chunk.
  Level(ImplicitLocOpBuilder &b, MixedSizes sizes, const Dims &dims,
        const Cut *cut)
      : b(b), sizes(std::move(sizes)), chunkDims(dims) {
    if (cut && cut->dims.empty())
      flatten(*cut);
    else if (cut)
      chunkDims = cut->dims;
    for (auto [dim, size] : llvm::enumerate(this->sizes)) {
      auto index = static_cast<int64_t>(dim);
      if (llvm::is_contained(chunkDims, index))
        continue;
      if (isFlattened() ? index + 1 == chunkDims[0]
                        : llvm::is_contained(dims, index))
        partialDims.push_back(std::ssize(partialSizes));
      partialSizes.push_back(size);
    }
  }

  bool isLast() const { return partialDims.empty(); }
  bool isPadded() const { return !paddedSizes.empty(); }

  /// `tensor` as chunks, the last filled up with the identity of `kind`.
  Value chunk(Value tensor, ReduceKind kind) {
    if (!isFlattened())
      return tensor;
    if (!isIdentityPermutation(permutation))
      tensor = TransposeOp::create(b, tensor, permutation);
    if (!isPadded())
      return buildReshape(b, tensor, sizes);
    if (std::ssize(flatSizes) != tensorType(tensor).getRank())
      tensor = buildReshape(b, tensor, flatSizes);
    return padAndChunk(tensor, kind);
  }

  /// Padded chunks with 1 for each element and 0 for the padding.
  Value chunkOfOnes() {
    return padAndChunk(buildSplat(b, b.getF32FloatAttr(1), flatSizes),
                       ReduceKind::Sum);
  }

  ReduceOp reduce(ReduceKind kind, Value chunks, Type element = {}) {
    auto op = ReduceOp::create(b, kind, chunks, chunkDims);
    if (element)
      op.getResult().setType(op.getType().clone(element));
    return op;
  }

  /// Repeats one value for each chunk over that chunk.
  Value spread(Value partials) {
    return buildBroadcastAlong(b, partials, chunkDims, sizes);
  }
  Value perElement(OpFoldResult number) { return buildSplat(b, number, sizes); }
  Value perChunk(OpFoldResult number) {
    return buildSplat(b, number, partialSizes);
  }

  Value chunkLength(Type element) {
    return perChunk(
        buildNumber(b, buildProduct(b, select(sizes, chunkDims)), element));
  }

  /// For each chunk, the i64 index of its first element within the output.
  Value chunkStarts() {
    Type i64 = b.getI64Type();
    Value number;
    for (int64_t dim : partialDims) {
      Value index = buildIota(b, dim, partialSizes);
      if (number) {
        Value size = perChunk(buildNumber(b, partialSizes[dim], i64));
        index = arith::AddIOp::create(b, arith::MulIOp::create(b, number, size),
                                      index);
      }
      number = index;
    }
    return arith::MulIOp::create(b, number, chunkLength(i64));
  }

  /// The sizes of the result of `reduce`, and the dimensions that remain to
  /// reduce.
  MixedSizes partialSizes;
  Dims partialDims;

private:
  bool isFlattened() const { return !flatSizes.empty(); }

  Value padAndChunk(Value flat, ReduceKind kind) {
    Type element = tensorType(flat).getElementType();
    SmallVector<Value> dynamicSizes;
    Type type = typeOfSizes(paddedSizes, element, dynamicSizes);
    return buildReshape(
        b,
        PadOp::create(b, type, flat, dynamicSizes, identityOf(kind, element)),
        sizes);
  }

  /// Makes the reduced dimensions [count, length], in the place of the last.
  void flatten(const Cut &cut) {
    int64_t last = chunkDims.back();
    for (int64_t dim : llvm::seq(last))
      if (!llvm::is_contained(chunkDims, dim))
        permutation.push_back(dim);
    int64_t axis = std::ssize(permutation);
    permutation.append(chunkDims);
    llvm::append_range(permutation, llvm::seq(last + 1, std::ssize(sizes)));

    OpFoldResult total = buildProduct(b, select(sizes, chunkDims));
    flatSizes = select(sizes, permutation);
    flatSizes.erase(&flatSizes[axis], &flatSizes[axis + chunkDims.size() - 1]);
    flatSizes[axis] = total;

    OpFoldResult count = b.getIndexAttr(cut.count);
    OpFoldResult length = b.getIndexAttr(cut.length);
    if (cut.length) {
      count = buildCeilDiv(b, total, length);
    } else {
      OpFoldResult vectors =
          buildCeilDiv(b, total, b.getIndexAttr(cut.count * kChunkAlignment));
      length = buildProduct(b, {vectors, b.getIndexAttr(kChunkAlignment)});
    }
    if (cut.count || getConstantIntValue(total).value_or(0) % cut.length != 0) {
      paddedSizes = flatSizes;
      paddedSizes[axis] = buildProduct(b, {count, length});
    }
    sizes = flatSizes;
    sizes[axis] = length;
    sizes.insert(sizes.begin() + axis, count);
    chunkDims = {axis + 1};
  }

  ImplicitLocOpBuilder &b;
  /// The sizes of the chunked tensors, and the dimensions within a chunk.
  MixedSizes sizes;
  Dims chunkDims;
  /// The steps from an input to its chunks, if these are not whole dimensions.
  Dims permutation;
  MixedSizes flatSizes, paddedSizes;
};

/// What is known of a reduction before any is split.
struct Job {
  ReduceOp op;
  SplitPlan plan;
  bool needsExactMean = false;
  Dims maybeEmpty;
};

/// Builds the levels of one reduction.
class Splitter {
public:
  Splitter(RewriterBase &rewriter, const Job &job)
      : b(builderAt(rewriter, job.op)), op(job.op),
        needsExactMean(job.needsExactMean), f32(b.getF32Type()),
        sizes(buildSizes(b, op.getInput())) {
    // The levels would name dimensions of their own.
    for (int64_t dim : job.maybeEmpty)
      AssumeOp::create(b, cast<Value>(sizes[dim]), b.getI64IntegerAttr(1),
                       /*max=*/nullptr, /*multiple_of=*/nullptr,
                       b.getStringAttr(op.describeEmpty(dim)));
    const SplitPlan &plan = job.plan;
    levels.emplace_back(b, sizes, sortedDims(op), &plan.front());
    for (size_t next : llvm::seq_inclusive<size_t>(1, plan.size())) {
      Level level(b, levels.back().partialSizes, levels.back().partialDims,
                  next < plan.size() ? &plan[next] : nullptr);
      levels.push_back(std::move(level));
    }
  }

  Value build() {
    Value result;
    if (op.givesIndex())
      result = buildIndex();
    else if (op.getKind() == ReduceKind::Var)
      result = buildVariance();
    else if (op.getKind() == ReduceKind::Mean)
      result = buildMean();
    else
      result = buildPlain(op.getKind());
    return buildResultCast(b, result, op);
  }

private:
  /// The number of elements of one output, for each chunk of `level`.
  Value totalLength(Level &level, Type element) {
    OpFoldResult length = buildProduct(b, select(sizes, op.getDims()));
    return level.perChunk(buildNumber(b, length, element));
  }

  Value buildPlain(ReduceKind kind) {
    Type partial = op.getType().getElementType();
    if (isa<FloatType>(partial) && !op.givesExtreme())
      partial = f32;
    Value values = op.getInput();
    for (Level &level : levels) {
      ReduceOp reduce = level.reduce(kind, level.chunk(values, kind), partial);
      reduce.setAllowEmpty(op.getAllowEmpty());
      values = reduce;
    }
    return values;
  }

  Value buildMean() {
    if (needsExactMean)
      return buildMoments().mean;
    Value sum = buildPlain(ReduceKind::Sum);
    return arith::DivFOp::create(b, sum, totalLength(levels.back(), f32));
  }

  /// Each level keeps a chunk's minimum or maximum and the least index that has
  /// it.
  Value buildIndex() {
    ReduceKind kind =
        op.getKind() == ReduceKind::ArgMax ? ReduceKind::Max : ReduceKind::Min;
    Value values = op.getInput();
    bool isFloat = isa<FloatType>(tensorType(values).getElementType());
    if (isFloat)
      values = buildFloatCast(b, values, f32);
    Level &first = levels.front();
    values = first.chunk(values, kind);
    Value indices = first.reduce(op.getKind(), values);
    values = first.reduce(kind, values);
    indices = arith::AddIOp::create(b, indices, first.chunkStarts());

    for (Level &level : llvm::drop_begin(levels)) {
      Value chunks = level.chunk(values, kind);
      values = level.reduce(kind, chunks);
      Value best = level.spread(values);
      Value wins;
      if (isFloat) {
        // With a NaN, the minimum or maximum is NaN too and equals no element.
        using arith::CmpFPredicate;
        wins = arith::CmpFOp::create(b, CmpFPredicate::OEQ, chunks, best);
        wins = arith::OrIOp::create(
            b, wins,
            arith::CmpFOp::create(b, CmpFPredicate::UNO, chunks, chunks));
      } else {
        wins = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, chunks, best);
      }
      indices = level.chunk(indices, ReduceKind::Min);
      Value none =
          level.perElement(identityOf(ReduceKind::Min, b.getI64Type()));
      indices = level.reduce(ReduceKind::Min,
                             arith::SelectOp::create(b, wins, indices, none));
    }
    return buildCast(b, indices, op.getType().getElementType());
  }

  /// Welford's state: `squares` sums the squared deviations from `mean`, and is
  /// null if only that is wanted.
  struct Moments {
    Value count, mean, squares;
  };

  bool wantsSquares() { return op.getKind() == ReduceKind::Var; }

  /// A chunk of padding must add nothing, but a whole empty input gives NaN.
  Value asDivisor(Level &level, Value count) {
    if (level.isLast())
      return count;
    return arith::MaximumFOp::create(b, count,
                                     level.perChunk(b.getF32FloatAttr(1)));
  }

  /// Of the `values` that `weights` do not mark as padding. Equal ones are
  /// their own mean, however their sum is rounded.
  Value meanOfElements(Level &level, Value weights, Value values, Value count) {
    Value sum = level.reduce(ReduceKind::Sum, values);
    Value mean = arith::DivFOp::create(b, sum, asDivisor(level, count));
    Value zero = level.perElement(b.getF32FloatAttr(0));
    Value counts =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, weights, zero);
    auto extreme = [&](ReduceKind kind) {
      Value nothing = level.perElement(identityOf(kind, f32));
      // Fusion joins the reductions whose first operands have one source.
      ReduceOp reduce = level.reduce(
          kind,
          arith::AddFOp::create(
              b, values, arith::SelectOp::create(b, counts, zero, nothing)));
      reduce.setAllowEmpty(true);
      return reduce;
    };
    Value least = extreme(ReduceKind::Min);
    Value areEqual = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, least,
                                           extreme(ReduceKind::Max));
    return arith::SelectOp::create(b, areEqual, least, mean);
  }

  /// A first guess that cannot overflow, corrected by the mean deviation from
  /// it. That too is exact where all parts have one mean.
  Value meanOfParts(Level &level, const Moments &parts, Value count) {
    using namespace arith;
    Value divisor = asDivisor(level, count);
    Value shares = DivFOp::create(b, parts.count, level.spread(divisor));
    Value guess =
        level.reduce(ReduceKind::Sum, MulFOp::create(b, shares, parts.mean));
    Value deviations = SubFOp::create(b, parts.mean, level.spread(guess));
    Value excess = level.reduce(ReduceKind::Sum,
                                MulFOp::create(b, parts.count, deviations));
    // Deviations may overflow, and an infinite mean has none.
    Value isSound = math::IsFiniteOp::create(b, excess);
    Value correction = SelectOp::create(b, isSound, excess,
                                        level.perChunk(b.getF32FloatAttr(0)));
    return AddFOp::create(b, guess, DivFOp::create(b, correction, divisor));
  }

  /// `weights * (values - mean)^2`, in an order that cannot overflow where the
  /// weight is 0.
  Value weighDeviations(Level &level, Value weights, Value values, Value mean) {
    Value deviations = arith::SubFOp::create(b, values, level.spread(mean));
    return arith::MulFOp::create(
        b, arith::MulFOp::create(b, weights, deviations), deviations);
  }

  Moments measureChunks(Level &level) {
    Value values = level.chunk(op.getInput(), ReduceKind::Sum);
    if (!level.isPadded()) {
      Value mean = level.reduce(ReduceKind::Mean, values, f32);
      Value count = level.chunkLength(f32);
      if (!wantsSquares())
        return {count, mean, {}};
      ReduceOp variance = level.reduce(ReduceKind::Var, values, f32);
      variance.setCorrectionAttr(b.getI64IntegerAttr(0));
      return {count, mean, arith::MulFOp::create(b, variance, count)};
    }
    Type i64 = b.getI64Type();
    Value count = totalLength(level, i64);
    count = arith::SubIOp::create(b, count, level.chunkStarts());
    count = arith::MinSIOp::create(b, count, level.chunkLength(i64));
    count =
        arith::MaxSIOp::create(b, count, level.perChunk(b.getZeroAttr(i64)));
    count = arith::SIToFPOp::create(b, tensorType(count).clone(f32), count);

    values = buildFloatCast(b, values, f32);
    Value weights = level.chunkOfOnes();
    Value mean = meanOfElements(level, weights, values, count);
    if (!wantsSquares())
      return {count, mean, {}};
    Value squares = weighDeviations(level, weights, values, mean);
    return {count, mean, level.reduce(ReduceKind::Sum, squares)};
  }

  /// Chan's formula, for any number of parts.
  Moments merge(Level &level, Moments parts) {
    for (Value *part : {&parts.count, &parts.mean})
      *part = level.chunk(*part, ReduceKind::Sum);
    Value count = level.isLast() ? totalLength(level, f32)
                                 : level.reduce(ReduceKind::Sum, parts.count);
    Value mean = meanOfParts(level, parts, count);
    if (!wantsSquares())
      return {count, mean, {}};
    Value within = level.chunk(parts.squares, ReduceKind::Sum);
    Value squares = arith::AddFOp::create(
        b, within, weighDeviations(level, parts.count, parts.mean, mean));
    return {count, mean, level.reduce(ReduceKind::Sum, squares)};
  }

  Moments buildMoments() {
    Moments moments = measureChunks(levels.front());
    for (Level &level : llvm::drop_begin(levels))
      moments = merge(level, moments);
    return moments;
  }

  Value buildVariance() {
    Moments moments = buildMoments();
    auto constant = [&](double number) {
      return levels.back().perChunk(b.getFloatAttr(f32, number));
    };
    Value divisor = arith::SubFOp::create(b, moments.count,
                                          constant(op.getCorrectionValue()));
    divisor = arith::MaximumFOp::create(b, divisor, constant(0));
    return arith::DivFOp::create(b, moments.squares, divisor);
  }

  ImplicitLocOpBuilder b;
  ReduceOp op;
  bool needsExactMean;
  Type f32;
  MixedSizes sizes;
  SmallVector<Level, 2> levels;
};

} // namespace

/// Whether the kernel of `op` has been decided already, its accumulators are
/// wider than those of the levels, its rounding must not depend on the number
/// of rows, or it leaves the levels no room for their dimensions.
static bool staysWhole(ReduceOp op) {
  return isPinned(op) || isInKernel(op) ||
         op.getType().getElementType().isF64() ||
         (isBatchInvariant(op) && op.getType().getElementType().isFloat() &&
          !op.givesExtreme()) ||
         op.getInput().getType().getRank() >= kMaxRank;
}

static Job prepare(ReduceOp op, SizeAnalysis &sizes, const Chip &chip,
                   int64_t threshold) {
  Job job = {op, planSplit(op, sizes, chip, threshold)};
  Exprs reduced;
  for (int64_t dim : op.getDims()) {
    reduced.push_back(sizes.sizeOf(op.getInput(), dim));
    if (op.needsElements() && op.getInput().getType().isDynamicDim(dim) &&
        reduced.back().range().lower < 1)
      job.maybeEmpty.push_back(dim);
  }
  job.needsExactMean =
      op.isMeanOfNorm() &&
      (op.sumsMayOverflow() ||
       op.sumsMayRound(sizes.context().product(reduced).range().upper));
  return job;
}

static void split(RewriterBase &rewriter, const Job &job) {
  Inheritance inheritance(job.op);
  rewriter.replaceOp(job.op, Splitter(rewriter, job).build());
}

namespace {

struct SplitReduction : OpRewritePattern<ReduceOp> {
  SplitReduction(MLIRContext *context, const Chip &chip, int64_t threshold)
      : OpRewritePattern(context), chip(chip), threshold(threshold) {}

  LogicalResult matchAndRewrite(ReduceOp op,
                                PatternRewriter &rewriter) const override {
    if (op.getKeepdim() || staysWhole(op))
      return failure();
    SizeAnalysis sizes(op->getParentWithTrait<OpTrait::IsIsolatedFromAbove>());
    Job job = prepare(op, sizes, chip, threshold);
    if (job.plan.empty())
      return failure();
    split(rewriter, job);
    return success();
  }

  const Chip &chip;
  int64_t threshold;
};

struct SplitReductionsPass
    : raddle::impl::SplitReductionsBase<SplitReductionsPass> {
  using Base::Base;
  SplitReductionsPass(const SplitReductionsPass &other) : Base(other) {}

  void runOnOperation() override {
    constexpr int64_t kMostCores = 1 << 20;
    RemarkRecorder remarks(*this, getContext());
    Location loc = getOperation()->getLoc();
    const Chip *known = lookupChip(target, loc);
    if (!known)
      return signalPassFailure();
    if (cores < 0 || cores > kMostCores || (cores > 0 && !target.empty())) {
      emitError(loc) << "cores must be from 1 to " << kMostCores
                     << ", and stands in place of a target";
      return signalPassFailure();
    }
    Chip chip = *known;
    if (cores > 0) {
      chip.multiprocessors = cores;
      chip.clusterBlocks = 1;
    }
    if (threshold < 1) {
      emitError(loc) << "the threshold must be at least 1, but is "
                     << threshold.getValue();
      return signalPassFailure();
    }

    // Plan first: the analysis does not follow changes.
    SizeAnalysis sizes(getOperation());
    SmallVector<Job, 0> jobs;
    getOperation()->walk([&](ReduceOp op) {
      if (staysWhole(op))
        return;
      Job job = prepare(op, sizes, chip, threshold);
      if (job.plan.empty())
        return;
      numKept += op.getKeepdim();
      if (op.getKeepdim())
        emitRemark(op.getLoc())
            << "reduction not split, because it has keepdim";
      else
        jobs.push_back(std::move(job));
    });
    IRRewriter rewriter(&getContext());
    for (const Job &job : jobs)
      split(rewriter, job);
    numSplit += jobs.size();
  }

  PassStatistic numSplit{this, "num-split", "Reductions that were split"};
  PassStatistic numKept{this, "num-keepdim",
                        "Reductions that keepdim kept from being split"};
};

} // namespace

void raddle::populateSplitReductionsPatterns(RewritePatternSet &patterns,
                                             const Chip &chip,
                                             int64_t threshold) {
  patterns.add<SplitReduction>(patterns.getContext(), chip,
                               std::max<int64_t>(threshold, 1));
}
