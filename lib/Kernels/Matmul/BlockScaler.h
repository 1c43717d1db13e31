// The block scales of an fp8 GEMM multiply each step's sums, as those are added
// to the f32 accumulators.

#pragma once

#include "StepTables.h"

namespace raddle {

class BlockScaler {
public:
  /// For a result of `shape`. Without block scales it adds no tables.
  BlockScaler(KernelBuilder &k, StepTables &tables, Point shape);

  /// `earlier` plus the `fresh` sums of root `number`, which start at `corner`.
  Val add(Val earlier, Val fresh, size_t number, Point corner = {}) const;

private:
  KernelBuilder &k;
  const StepTables &tables;
  /// For each root, the tables of its rows and of its columns.
  llvm::SmallVector<std::array<size_t, 2>> numbers;
};

} // namespace raddle
