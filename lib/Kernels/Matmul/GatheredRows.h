#pragma once

#include "Common/StageRing.h"
#include "Gemm.h"

namespace raddle {

/// The left operand of a warp-specialized GEMM whose rows are looked up, which
/// TMA cannot do. Each consumer copies its own rows into a ring of its own.
class GatheredRows {
public:
  /// The ring lies at `first`. The consumer's rows start at `row`.
  GatheredRows(KernelBuilder &k, const StreamedOperand &operand, Point shape,
               Val first, Val row, const Steps &steps);

  static int64_t stageBytes(Point shape, int64_t elementBytes) {
    return roundUp(shape[kRows] * shape[kCols] * elementBytes,
                   tile::kSwizzleAlignment);
  }

  /// Starts the first steps, and returns what a loop must carry.
  Vals start() const;
  /// Waits until wgmma may read the step's tile, and returns its offset.
  Val await(llvm::ArrayRef<Val> carried) const;
  /// Starts one more step, and returns what to carry from `step` to the next.
  Vals advance(Val step, llvm::ArrayRef<Val> carried) const;
  static constexpr size_t kCarried = 2;

private:
  void fill(Val step, Val stage) const;

  KernelBuilder &k;
  OperandLoader loader;
  StageRing ring;
  Val first, row;
  const Steps &steps;
};

} // namespace raddle
