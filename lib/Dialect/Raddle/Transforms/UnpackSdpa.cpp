// Packed attention in terms of plain attention: every sequence attends with all
// queries, and each query then takes the row of its own sequence. That
// multiplies the work by the number of sequences.

#include "PassDetail.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

/// `tensor`, which has an entry for each sequence, along the first of `sizes`.
static Value spread(ImplicitLocOpBuilder &b, Value tensor,
                    const MixedSizes &sizes) {
  tensor = buildCast(b, tensor, b.getI64Type());
  return buildBroadcastAlong(b, buildBroadcast(b, tensor, sizes[0]), {1, 2, 3},
                             sizes);
}

/// Whether the causal rule lets each query see each key, for the sequences from
/// `begins` to `ends`.
static Value buildBand(ImplicitLocOpBuilder &b, SdpaOp op, Value begins,
                       Value ends, const MixedSizes &sizes) {
  Value position = AddIOp::create(
      b, buildIota(b, 2, sizes),
      buildSplat(b, b.getI64IntegerAttr(op.getOffsetValue()), sizes));
  position = SubIOp::create(b, position,
                            spread(b, op.getFromEnd() ? ends : begins, sizes));
  if (op.getFromEnd())
    position =
        AddIOp::create(b, position,
                       op.getLengths() ? spread(b, op.getLengths(), sizes)
                                       : buildCount(b, sizes[3], sizes));
  // As an unsigned number, the distance to a later key exceeds every window.
  Value age = SubIOp::create(b, position, buildIota(b, 3, sizes));
  IntegerAttr window =
      op.getWindow() ? op.getWindowAttr() : b.getI64IntegerAttr(INT64_MAX);
  return CmpIOp::create(b, CmpIPredicate::ult, age,
                        buildSplat(b, window, sizes));
}

static Value combineMasks(ImplicitLocOpBuilder &b, Value band, Value mask,
                          const MixedSizes &sizes) {
  if (!mask)
    return band;
  band = buildBroadcast(b, band, sizes);
  mask = buildBroadcast(b, mask, sizes);
  if (tensorType(mask).getElementType().isInteger(1))
    return AndIOp::create(b, band, mask);
  return SelectOp::create(b, band, mask, buildLike(b, mask, -INFINITY));
}

SdpaOp raddle::unpackSdpa(RewriterBase &rewriter, SdpaOp op) {
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b = builderAt(rewriter, op);
  Type i64 = b.getI64Type();
  OpFoldResult one = b.getIndexAttr(1);
  MixedSizes query = buildSizes(b, op.getQuery());
  Value ends = buildCast(b, op.getEnds(), i64);
  OpFoldResult sequences = buildSizes(b, ends)[0], tokens = query[2];
  Value begins = buildSlice(b, buildZeroPad(b, ends, 1, 0), 0, sequences);
  Value isOrdered = CmpIOp::create(b, CmpIPredicate::ule, begins, ends);
  Value fits = CmpIOp::create(b, CmpIPredicate::ule, ends,
                              buildCount(b, tokens, sequences));
  ends = CheckOp::create(
      b, ends, AndIOp::create(b, isOrdered, fits),
      "'raddle.sdpa' op has an end that is out of range or out of order");

  query[0] = sequences;
  Value queries = buildBroadcast(b, op.getQuery(), query);
  Value mask = op.getMask();
  if (op.getCausal()) {
    MixedSizes scores = query;
    scores[3] = buildSizes(b, op.getKey())[2];
    Value band =
        buildBand(b, op, begins, ends, {sequences, one, tokens, scores[3]});
    mask = combineMasks(b, band, mask, scores);
  }
  SmallVector<int64_t> shape(op.getType().getShape());
  shape[0] = tensorType(queries).getDimSize(0);
  auto plain = cast<SdpaOp>(b.clone(*op));
  plain.getResult().setType(op.getType().clone(shape));
  plain.getEndsMutable().clear();
  plain.getQueryMutable().set(queries);
  if (mask)
    plain.getMaskMutable().assign(mask);
  plain.setCausal(false);
  plain.setFromEnd(false);
  plain.removeOffsetAttr();
  plain.removeWindowAttr();

  // One more sequence stands for the queries after the last end.
  MixedSizes padded = buildSizes(b, plain);
  padded[0] = buildSizes(b, buildZeroPad(b, ends, 0, 1))[0];
  Value all = buildPad(b, plain, {0, 0, 0, 0}, padded,
                       b.getFloatAttr(op.getType().getElementType(),
                                      op.getLogSumExp() ? -INFINITY : 0));
  Value positions = buildIota(b, 0, tokens);
  Value own =
      SearchOp::create(b, positions.getType(), ends, positions, /*right=*/true);
  Value result = GatherOp::create(b, op.getType(), all,
                                  buildReshape(b, own, {one, one, tokens, one}),
                                  ArrayRef<int64_t>{0});
  rewriter.replaceOp(op, result);
  return plain;
}
