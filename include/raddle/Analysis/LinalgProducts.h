// Recognises linalg's contractions and convolutions by their maps and bodies.

#ifndef RADDLE_ANALYSIS_LINALGPRODUCTS_H
#define RADDLE_ANALYSIS_LINALGPRODUCTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace raddle {

/// The binary op that alone reads the accumulator `init` and gives its next
/// value, or null.
mlir::Operation *findCombiner(mlir::linalg::LinalgOp op, mlir::OpOperand &init);

struct LinalgProduct {
  /// An operand of the multiplication, and the input that it comes from.
  struct Factor {
    mlir::Value value;
    mlir::OpOperand *operand;
  };
  Factor lhs, rhs;
};

/// Matches a sum of products of two inputs. Sums along the rows of an
/// elementwise product are a reduction instead, since they reuse no element.
std::optional<LinalgProduct> matchProduct(mlir::linalg::LinalgOp op);

} // namespace raddle

#endif // RADDLE_ANALYSIS_LINALGPRODUCTS_H
