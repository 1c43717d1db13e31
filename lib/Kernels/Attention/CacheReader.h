// A KV cache of 8-bit numbers stays narrow in shared memory, and is widened in
// registers. `ldmatrix` then gives each thread other columns than an MMA
// expects. No data moves to mend that: the queries' columns are permuted as the
// keys' are, and the output's columns are relabelled at the end.

#pragma once

#include "Common/Operands.h"
#include "Common/TiledMma.h"

namespace raddle {

/// Reads shared tiles of the keys or the values as right operands of `mma`.
class CacheReader {
public:
  CacheReader(KernelBuilder &k, const TiledMma &mma, StreamedOperand operand,
              int64_t keyAxis);

  /// What the shared tiles hold.
  const StreamedOperand &stored() const {
    return narrow ? narrow->source : operand;
  }
  /// The left operand, with its K in the order of this one's fragments.
  StreamedOperand matching(StreamedOperand lhs) const;
  /// Adds the product with the whole tile. `lhs` gives the fragments from a K
  /// on.
  Val multiply(llvm::function_ref<Val(int64_t)> lhs, Val shared,
               Val accumulator) const;
  /// The finished accumulator under its true coordinates.
  Val finish(Val accumulator) const;

private:
  Val readNarrow(Val shared, Point shape, int64_t from) const;

  KernelBuilder &k;
  TiledMma mma;
  StreamedOperand operand;
  int64_t keyAxis;
  std::optional<NarrowSource> narrow;
};

} // namespace raddle
