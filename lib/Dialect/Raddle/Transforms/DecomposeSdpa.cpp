#include "PassDetail.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <cmath>

namespace raddle {
#define GEN_PASS_DEF_DECOMPOSESDPA
#include "raddle/Dialect/Raddle/Transforms/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

namespace {

/// Builds the decomposition of one op. "Rows" are all the sizes of a tensor but
/// the last: [..., Hq, L] for the query.
class Decomposition {
public:
  /// With `isBrief`, the scale and the mask may share an FMA.
  Decomposition(RewriterBase &rewriter, SdpaOp op, Hiding hiding, bool isBrief)
      : b(builderAt(rewriter, op)), op(op), hiding(hiding), isBrief(isBrief),
        queryRows(buildSizes(b, op.getQuery())),
        headSize(queryRows.pop_back_val()), headDim(queryRows.size() - 2),
        keys(sizeOf(op.getKey(), headDim + 1)) {}

  Value build() {
    if (op.getLengths())
      lengths = checkLengths();
    MixedSizes keyRows = groupRows(op.getKey());
    Value scores = buildScores(keyRows);
    if (op.getLogSumExp())
      return buildResultCast(b,
                             buildReshape(b, buildLogSumExp(scores),
                                          join(queryRows, b.getIndexAttr(1))),
                             op);
    Value weights = buildWeights(scores);

    Value value = op.getValue();
    int64_t valueHeads = tensorType(value).getDimSize(headDim);
    bool sameGroups = ShapedType::isStatic(valueHeads) &&
                      valueHeads == tensorType(op.getKey()).getDimSize(headDim);
    MixedSizes valueRows = sameGroups ? keyRows : groupRows(value);
    weights = regroup(weights, keyRows, valueRows, keys);

    Type element = tensorType(weights).getElementType();
    value = broadcastBatch(value);
    if (op.getLengths())
      value = keepExisting(value, headDim + 1, 0);
    value = buildFloatCast(b, value, element);
    Value result = buildBmm(
        weights, value,
        op.getType().getElementType() == element ? element : b.getF32Type());
    if (valueRows != queryRows)
      result = regroup(result, valueRows, queryRows,
                       sizeOf(op.getValue(), headDim + 2));
    return buildResultCast(b, result, op);
  }

private:
  OpFoldResult sizeOf(Value tensor, size_t dim) {
    return tensor::getMixedSize(b, b.getLoc(), tensor,
                                static_cast<int64_t>(dim));
  }

  static MixedSizes join(MixedSizes rows, OpFoldResult last) {
    rows.push_back(last);
    return rows;
  }

  /// The query's rows as [..., H, Hq / H * L], for the H heads of `cache`.
  MixedSizes groupRows(Value cache) {
    MixedSizes rows = queryRows;
    OpFoldResult heads = sizeOf(cache, headDim);
    if (heads == rows[headDim])
      return rows;
    rows.back() =
        buildProduct(b, {buildCeilDiv(b, rows[headDim], heads), rows.back()});
    rows[headDim] = heads;
    return rows;
  }

  Value regroup(Value tensor, const MixedSizes &from, const MixedSizes &to,
                OpFoldResult last) {
    return from == to ? tensor : buildReshape(b, tensor, join(to, last));
  }

  /// Gives a key or value that the whole batch shares the query's batch sizes.
  Value broadcastBatch(Value cache) {
    MixedSizes sizes(ArrayRef<OpFoldResult>(queryRows).take_front(headDim));
    if (llvm::equal(
            tensorType(cache).getShape().take_front(headDim),
            tensorType(op.getQuery()).getShape().take_front(headDim),
            [](int64_t own, int64_t query) { return own != 1 || query == 1; }))
      return cache;
    for (size_t dim : llvm::seq(headDim, headDim + 3))
      sizes.push_back(sizeOf(cache, dim));
    return buildBroadcast(b, cache, sizes);
  }

  Value buildBmm(Value lhs, Value rhs, Type element) {
    SmallVector<int64_t> shape(tensorType(lhs).getShape());
    shape.back() = tensorType(rhs).getShape().back();
    return BmmOp::create(b, RankedTensorType::get(shape, element), lhs, rhs,
                         op.getTf32());
  }

  /// A tensor of rank 0, so that no constant has the size of the scores.
  Value buildScale() {
    auto constant = [&](double scale) {
      return buildSplat(b, b.getF32FloatAttr(static_cast<float>(scale)), {});
    };
    if (op.getScale())
      return constant(op.getScaleAttr().getValueAsDouble());
    // With D = 0 the scores are 0, and an infinite scale would make them NaN.
    if (std::optional<int64_t> size = getConstantIntValue(headSize))
      return constant(1 / std::sqrt(std::max<int64_t>(*size, 1)));
    Value size = arith::MaxSIOp::create(b, cast<Value>(headSize),
                                        arith::ConstantIndexOp::create(b, 1));
    Value scale = math::RsqrtOp::create(
        b, cast<Value>(buildNumber(b, size, b.getF32Type())));
    return buildSplat(b, scale, {});
  }

  Value buildIota(const MixedSizes &sizes, size_t dim) {
    return raddle::buildIota(b, static_cast<int64_t>(dim), sizes);
  }

  Value checkLengths() {
    Value wide = buildCast(b, op.getLengths(), b.getI64Type());
    Value fits =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ule, wide,
                              buildCount(b, keys, buildSizes(b, wide)));
    return CheckOp::create(
        b, wide, fits, "'raddle.sdpa' op has a length that is out of range");
  }

  /// The number of keys of the sequence that each element of `sizes` is in.
  Value buildLengths(const MixedSizes &sizes) {
    if (!lengths)
      return buildCount(b, keys, sizes);
    MixedSizes own = buildSizes(b, lengths);
    own.append(3, b.getIndexAttr(1));
    Value spread = buildBroadcast(b, buildReshape(b, lengths, own), sizes);
    return arith::MinSIOp::create(b, spread, buildCount(b, keys, sizes));
  }

  Value keepWhere(Value condition, Value tensor, double otherwise) {
    return arith::SelectOp::create(b, condition, tensor,
                                   buildLike(b, tensor, otherwise));
  }

  /// Replaces the entries along `dim` for the keys past a sequence's length.
  Value keepExisting(Value tensor, size_t dim, double otherwise) {
    MixedSizes sizes = buildSizes(b, tensor);
    Value key = buildIota(sizes, dim);
    return keepWhere(arith::CmpIOp::create(b, arith::CmpIPredicate::slt, key,
                                           buildLengths(sizes)),
                     tensor, otherwise);
  }

  /// The least sizes that broadcast to those of the scores, and hold a causal
  /// rule and `mask`.
  MixedSizes sharedSizes(Value mask) {
    MixedSizes sizes(headDim + 3, b.getIndexAttr(1));
    if (mask)
      llvm::copy(buildSizes(b, mask), sizes.end() - tensorType(mask).getRank());
    sizes[headDim + 1] = queryRows.back();
    sizes[headDim + 2] = keys;
    return sizes;
  }

  Value spread(Value tensor, const MixedSizes &from, const MixedSizes &to) {
    return from == to ? tensor : buildBroadcast(b, tensor, to);
  }

  /// Whether the causal rule lets each query see each key.
  Value buildBand(const MixedSizes &all) {
    MixedSizes sizes = sharedSizes({});
    if (lengths && op.getFromEnd())
      std::copy_n(all.begin(), headDim, sizes.begin());
    using namespace arith;
    Value position = buildIota(sizes, headDim + 1);
    position = AddIOp::create(
        b, position, buildCount(b, b.getIndexAttr(op.getOffsetValue()), sizes));
    if (op.getFromEnd()) {
      position = AddIOp::create(b, position, buildLengths(sizes));
      position =
          SubIOp::create(b, position, buildCount(b, queryRows.back(), sizes));
    }
    Value age = SubIOp::create(b, position, buildIota(sizes, headDim + 2));
    // As an unsigned number, the distance to a later key exceeds every window.
    IntegerAttr window =
        op.getWindow() ? op.getWindowAttr() : b.getI64IntegerAttr(INT64_MAX);
    return spread(CmpIOp::create(b, CmpIPredicate::ult, age,
                                 buildSplat(b, window, sizes)),
                  sizes, all);
  }

  Value applyScore(Value scores, const MixedSizes &sizes) {
    SmallVector<Value> arguments = {scores};
    for (Value input : op.getScoreInputs())
      arguments.push_back(buildBroadcast(b, input, sizes));
    return op.applyScore(arguments, [&](Operation *inner, ValueRange operands) {
      if (auto constant = dyn_cast<arith::ConstantOp>(inner))
        return buildSplat(b, constant.getValue(), sizes);
      Operation *copy = b.clone(*inner);
      copy->setOperands(operands);
      Value result = copy->getResult(0);
      result.setType(tensorType(scores).clone(result.getType()));
      return result;
    });
  }

  /// Applies the scale, the score function and the masks to `products` with
  /// `rows`.
  Value maskScores(Value products, const MixedSizes &rows) {
    constexpr double kHidden = -std::numeric_limits<double>::infinity();
    MixedSizes sizes = join(queryRows, keys);
    auto grouped = [&](Value tensor) {
      return regroup(tensor, queryRows, rows, keys);
    };
    Value scale = buildBroadcast(b, buildScale(), join(rows, keys));
    Value mask = op.getMask();
    bool hasBand = op.getOffset() || op.getFromEnd() || op.getWindow();
    // Grouped heads have no op to spare for the broadcast of a triangle.
    bool takesFma = isBrief && op.getCausal() && !hasBand &&
                    op.getScore().empty() && rows != queryRows;
    Value scores =
        takesFma ? products : arith::MulFOp::create(b, products, scale);
    if (!op.getScore().empty())
      scores =
          grouped(applyScore(regroup(scores, rows, queryRows, keys), sizes));
    // A score function may give NaN for any key that is hidden.
    if (hiding == Hiding::BySelect || !op.getScore().empty()) {
      hasBand = op.getCausal();
      if (mask && tensorType(mask).getElementType().isInteger(1)) {
        Value flags = buildBroadcast(b, std::exchange(mask, {}), sizes);
        scores = keepWhere(grouped(flags), scores, kHidden);
      }
    }
    bool isTriangle = op.getCausal() && !hasBand;
    if (mask || isTriangle) {
      SmallVector<Value> dynamicSizes;
      MixedSizes own = isTriangle ? sharedSizes(mask) : sizes;
      Type type = typeOfSizes(own, b.getF32Type(), dynamicSizes);
      mask = AdditiveMaskOp::create(b, type, mask, dynamicSizes, isTriangle);
      mask = grouped(spread(mask, own, sizes));
      scores = takesFma ? Value(math::FmaOp::create(b, products, scale, mask))
                        : arith::AddFOp::create(b, scores, mask);
    }
    if (hasBand)
      scores = keepWhere(grouped(buildBand(sizes)), scores, kHidden);
    return op.getLengths() ? keepExisting(scores, headDim + 2, kHidden)
                           : scores;
  }

  Value buildScores(const MixedSizes &rows) {
    auto swapLast = llvm::to_vector(llvm::seq(lastDim + 1));
    std::swap(swapLast[lastDim - 1], swapLast[lastDim]);
    Value query = regroup(op.getQuery(), queryRows, rows, headSize);
    Value key = TransposeOp::create(b, broadcastBatch(op.getKey()), swapLast);
    return maskScores(buildBmm(query, key, b.getF32Type()), rows);
  }

  Value buildLogSumExp(Value scores) {
    auto top = ReduceOp::create(b, ReduceKind::Max, scores, lastDim);
    top.setAllowEmpty(true);
    // A row of -inf must not become NaN.
    Value shift = arith::MaximumFOp::create(
        b, top, buildLike(b, top, std::numeric_limits<float>::lowest()));
    Value excess = arith::SubFOp::create(
        b, scores,
        buildBroadcastAlong(b, shift, lastDim, buildSizes(b, scores)));
    Value total = ReduceOp::create(b, ReduceKind::Sum,
                                   math::ExpOp::create(b, excess), lastDim);
    return arith::AddFOp::create(b, math::LogOp::create(b, total), shift);
  }

  /// The probabilities, in the type of the second GEMM.
  Value buildWeights(Value scores) {
    Type element = tensorType(op.getValue()).getElementType();
    Type type = tensorType(scores).clone(op.getF32Weights() ? b.getF32Type()
                                         : isFp8(element)   ? b.getF16Type()
                                                            : element);
    Value weights =
        SoftmaxOp::create(b, type, scores, lastDim,
                          /*zero_masked_rows=*/!op.getNanMaskedRows());
    if (!op.getZeroNanRows())
      return weights;
    Value isNan =
        arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, weights, weights);
    return arith::SelectOp::create(b, isNan, buildLike(b, weights, 0), weights);
  }

  ImplicitLocOpBuilder b;
  SdpaOp op;
  Hiding hiding;
  bool isBrief;
  MixedSizes queryRows;
  OpFoldResult headSize;
  size_t headDim;
  int64_t lastDim = static_cast<int64_t>(headDim) + 2;
  OpFoldResult keys;
  /// The op's lengths, checked and as i64.
  Value lengths;
};

struct DecomposeSdpaPass : raddle::impl::DecomposeSdpaBase<DecomposeSdpaPass> {
  DecomposeSdpaPass() = default;
  DecomposeSdpaPass(const DecomposeSdpaPass &other) : Base(other) {}

  void runOnOperation() override {
    decomposed += rewriteOnce(getOperation(), populateDecomposeSdpaPatterns);
  }

  PassStatistic decomposed{this, "num-decomposed",
                           "Attention ops that were decomposed"};
};

} // namespace

static void decompose(RewriterBase &rewriter, SdpaOp op, Hiding hiding,
                      bool isBrief) {
  if (op.getEnds())
    op = unpackSdpa(rewriter, op);
  Inheritance inheritance(op);
  rewriter.replaceOp(op, Decomposition(rewriter, op, hiding, isBrief).build());
}

void raddle::decomposeSdpa(RewriterBase &rewriter, SdpaOp op, Hiding hiding) {
  decompose(rewriter, op, hiding, /*isBrief=*/false);
}

void raddle::populateDecomposeSdpaPatterns(RewritePatternSet &patterns) {
  patterns.add(+[](SdpaOp op, PatternRewriter &rewriter) {
    if (isInKernel(op))
      return failure();
    decompose(rewriter, op, Hiding::BySum, /*isBrief=*/true);
    return success();
  });
}
