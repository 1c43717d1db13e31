#pragma once

#include "Emit/KernelBuilder.h"

namespace raddle {

/// Whether the softmax takes raw Q * K^T scores and scales them itself: there
/// is no score function or bias, and the scale is positive.
bool hasPlainScores(SdpaOp sdpa);

/// The type in which the weights multiply the values. Weights in fp8 would lose
/// too much, so such values are widened.
mlir::Type weightTypeOf(SdpaOp sdpa);
/// The same in a kernel, which multiplies in f16 if it widens fp8 values
/// itself.
mlir::Type weightTypeOf(Problem &problem);

/// The operands of the second GEMM. With `f32_weights` each weight is a sum of
/// halves, which are multiplied from the least to the greatest. f16 pieces are
/// scaled up ("lifted") to the top of the f16 range, and the output with them,
/// which keeps weights down to 2^-50.
struct WeightPieces {
  explicit WeightPieces(Problem &problem);

  /// The greatest piece comes first.
  Vals split(Val weights) const;
  /// Adds the products of all pieces but the first to `output`.
  Val addLow(const Vals &pieces, Val output,
             llvm::function_ref<Val(Val piece, Val output)> multiply) const;
  /// Prepares the finished result of `addLow` for the first piece.
  Val afterLow(Val output) const;
  /// Removes the lift, after the last tile.
  Val finish(Val output) const;

  mlir::Type element;
  int64_t count = 1;
  /// The factor of the first piece, and that of the others relative to it.
  double lift = 1, lowLift = 1;
};

/// The scale of the kernel's attention, times `unit`.
Val scaleOf(KernelBuilder &k, double unit);

/// The softmax of rows that arrive a tile at a time. A plain score costs a
/// maximum, an FMA, an `ex2` and an addition.
class OnlineSoftmax {
public:
  struct Step {
    /// The weights in f32. The second GEMM takes them as `WeightPieces`.
    Val weights;
    /// The factor with which `rescale` brings the earlier weights to the new
    /// top.
    Val factor;
  };

  /// For tiles of scores in `layout`. If their rows span warps, this takes
  /// shared memory, and a barrier must separate two steps.
  OnlineSoftmax(KernelBuilder &k, tile::LayoutAttr layout);

  /// The state that a loop carries from tile to tile.
  Vals start() const;
  /// Takes a tile that `Visibility` has adjusted.
  Step step(Val scores, Vals &state) const;
  /// Whether the `factor` changes any row of this warp.
  static Val hasMoved(Val factor);
  static Val rescale(Val output, Val factor);

  /// The result so far, as [output, top, total] in the layout of `output`.
  Vals partial(Val output, const Vals &state) const;
  /// The partial result of no keys, as scalars.
  Vals nothing() const;
  Vals merge(const Vals &a, const Vals &b) const;
  /// One for each root, in the shape of the output.
  Vals results(const Vals &partial) const;

private:
  /// The weighted means of the values.
  Val normalise(const Vals &partial) const;
  Val logSumExp(const Vals &partial) const;
  Vals topOf(Val greatestScore) const;
  Val excessOf(Val scores, const Vals &state) const;
  Val weigh(Val excess) const;
  Val forOutput(Val weights) const;

  KernelBuilder &k;
  tile::LayoutAttr layout, strip;
  mlir::Type weightType;
  bool zeroesNanRows;
  /// The scale in base-2 units, and a power of two that is at least as large.
  /// Both are null unless the scores are plain.
  Val scale, exactScale;
  std::optional<int64_t> maxScratch, sumScratch;
};

} // namespace raddle
