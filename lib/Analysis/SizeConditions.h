#ifndef RADDLE_LIB_ANALYSIS_SIZECONDITIONS_H
#define RADDLE_LIB_ANALYSIS_SIZECONDITIONS_H

#include "raddle/Analysis/Sizes.h"

namespace raddle {

/// Records what one op needs of sizes, and lets the analysis rely on that.
class SizeAnalysis::Conditions {
protected:
  using Relation = SizeCheck::Relation;

  Conditions(SizeAnalysis &analysis, mlir::Operation *op)
      : analysis(analysis), op(op) {}

  Expr constant(int64_t value) { return analysis.exprs.constant(value); }

  /// `{0}`, `{1}`, ... in `message` stand for `values`.
  void check(Expr lhs, Relation relation, Expr rhs, const llvm::Twine &message,
             Exprs values);
  void equal(Expr a, Expr b, const llvm::Twine &what);
  void equal(llvm::ArrayRef<Expr> a, llvm::ArrayRef<Expr> b,
             const llvm::Twine &what);
  void atMost(Expr a, Expr b, const llvm::Twine &message);
  void divides(Expr divisor, Expr size, const llvm::Twine &message);
  /// Narrows what is known of `size`, if that is a symbol, after its checks.
  void learn(Expr size, Interval bounds, int64_t divisor = 1);

  SizeAnalysis &analysis;
  mlir::Operation *op;

private:
  bool speaksFor(Expr size);
};

} // namespace raddle

#endif // RADDLE_LIB_ANALYSIS_SIZECONDITIONS_H
