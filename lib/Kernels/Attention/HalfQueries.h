// fp8 becomes f16 in one instruction, but bf16 only through f32. So bf16
// queries meet fp8 keys as f16, from a copy in shared memory. Where f16 cannot
// hold a query exactly, the copy has a NaN, and a warp that then sees a NaN
// among its scores computes them again in bf16.

#pragma once

#include "CacheReader.h"

namespace raddle {

class HalfQueries {
public:
  /// `queries` is the shared tile in bf16, which must have arrived. The copy is
  /// ready after the next barrier.
  HalfQueries(KernelBuilder &k, TiledMma mma, const StreamedOperand &keys,
              Val queries);

  /// The scores of `shape` with a shared tile of keys. `inBf16` computes the
  /// same.
  Val score(Val keys, Point shape, llvm::function_ref<Val()> inBf16) const;

private:
  KernelBuilder &k;
  TiledMma mma;
  CacheReader reader;
  Val copy;
};

} // namespace raddle
