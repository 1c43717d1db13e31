#pragma once

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

namespace raddle {

/// The loops of an op that can be tiled, in the order of linalg's.
struct Loops {
  explicit Loops(mlir::Operation *op);

  /// The loop along which each dimension of a tensor runs.
  using Map = llvm::SmallVector<int64_t>;
  /// For a dimension that every tile needs whole.
  static constexpr int64_t kNone = -1;

  llvm::SmallVector<bool> reduces;
  llvm::SmallVector<Map> operands, results;
};

} // namespace raddle
