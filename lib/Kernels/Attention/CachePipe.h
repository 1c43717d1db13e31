// The way of the keys or the values to the consumers of warp-specialized
// attention. Products read them from shared memory in 16 bits, so 8-bit numbers
// take two steps: TMA brings them into a pipe of their own, and the helper
// warps widen them into the consumers' pipe.

#pragma once

#include "TmaCache.h"

namespace raddle {

class CachePipe {
public:
  /// The tensor cores read tiles of `shape` in `element`. The filling `warps`
  /// are the helpers that widen.
  CachePipe(KernelBuilder &k, const CacheView &view, Point shape,
            mlir::Type element, Pipe::Warps warps);

  /// The tile that the consumers read.
  Val at(Val position) const { return k.shared(type, pipe.stage(position)); }
  /// For the producer. Keys from `length` on arrive as anything, and such
  /// values as zeros.
  void load(Val position, Val firstKey, Val length) const;
  /// For each helper. It does nothing unless the cache is narrow.
  void widen(Val position, Val helper, Val firstKey, Val length) const;

private:
  KernelBuilder &k;
  CacheView view;
  int64_t helpers;
  tile::SharedType type;
  TmaCache cache;
  std::optional<Pipe> narrowPipe;

public:
  const Pipe pipe;
};

} // namespace raddle
