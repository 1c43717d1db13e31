#pragma once

#include "GraphEditor.h"

namespace raddle {

/// Whether `op` casts between f32 and `type`.
bool castsWithin(mlir::Operation *op, mlir::Type type);

/// Matches a softmax backwards from its result, as the op or spelled out. Every
/// tensor on the way has the same rows, whatever its shape.
class SoftmaxMatch {
public:
  /// For rows along `dim` of `weights`.
  SoftmaxMatch(GraphEditor &editor, mlir::Value weights, int64_t dim);

  /// Gives the input of the softmax that `weights` are, or null.
  mlir::Value matchWeights(mlir::Value weights);
  /// Likewise for a softmax of rows that end in one more score, the `sink`,
  /// whose weight is dropped.
  mlir::Value matchWeightsWithSink(mlir::Value weights);
  /// Gives the log-sum-exp that the graph takes of the rows `input`, or null.
  mlir::Value findLogSumExp(mlir::Value input);
  /// Whether `op` is a view with the same rows in the same order.
  bool keepsRows(mlir::Operation *op);

  /// The ops that were stepped over.
  llvm::SetVector<mlir::Operation *> matched;
  bool zeroesMaskedRows = false;
  mlir::Value sink;

protected:
  GraphEditor &editor;
  SizeAnalysis &sizes;
  /// The length of a row.
  Expr keys;
  /// Whether the match may take in a select that makes rows of NaN zero, and
  /// whether it has.
  bool mayZeroNanRows = false, zeroesNanRows = false;

private:
  template <typename OpType>
  OpType take(mlir::Value value) {
    auto op = value ? value.getDefiningOp<OpType>() : nullptr;
    if (op)
      matched.insert(op);
    return op;
  }

  bool runsAlong(mlir::Value tensor, int64_t dim);
  mlir::Value skipWhile(mlir::Value value,
                        llvm::function_ref<bool(mlir::Operation *)> skips);
  mlir::Value skipExact(mlir::Value rows);
  mlir::Value skipRounding(mlir::Value rows);
  mlir::Value skipReshapes(mlir::Value tensor);
  mlir::Value skipNanFilter(mlir::Value rows);
  mlir::Value perRow(mlir::Value rows);
  mlir::Value reduced(mlir::Value value, ReduceKind kind);
  std::optional<double> takeFloor(mlir::Value &value, bool skipsNan);
  mlir::Value matchExpandedSoftmax(mlir::Value weights);
  bool findsMaskedRows(mlir::Value flags, mlir::Value input);
  bool isLogSumExp(mlir::arith::AddFOp sum, mlir::Value input);
  bool takeShift(mlir::Value shift, mlir::Value input);
  bool findsNans(mlir::arith::SelectOp choice);

  /// How far the elements of a row are apart.
  Expr inner;
  /// The type that the weights end up in.
  mlir::Type rounded;
};

} // namespace raddle
