#pragma once

#include "Pipe.h"

namespace raddle {

/// A kernel's tensor memory, in which places count columns from its start. One
/// warp, the *issuer*, starts all products, and the consumers read them.
class TensorMemory {
public:
  static constexpr int64_t kColumns = 512;
  /// What is allocated for that many columns.
  static int64_t roomFor(int64_t columns) {
    return std::max<int64_t>(roundUpToPowerOfTwo(columns), 32);
  }

  /// With `isPair`, the two blocks of a cluster multiply together.
  TensorMemory(KernelBuilder &k, int64_t columns, bool isPair = false);
  /// Call this after a barrier, and before the warps specialize.
  void open();
  /// Ends the kernel.
  void close() const;

  Val addressOf(Val place) const { return start + place; }
  Val load(Val place, tile::LayoutAttr layout) const;
  void store(Val value, Val place) const;
  /// Starts a product whose result has its `axis` along the lanes. An operand
  /// is a shared tile, or else a place. The `scales` are two addresses.
  void multiply(Val lhs, Val rhs, Val place, Val adds, int64_t axis,
                llvm::ArrayRef<Val> scales = {}) const;

  // The steps of a pipe whose stages lie in tensor memory, or feed products.

  void await(const Pipe &pipe, Val position) const;
  void awaitEmpty(const Pipe &pipe, Val position) const;
  /// For a consumer, whose loads or stores have ended.
  void signal(const Pipe &pipe, Val position) const;
  void release(const Pipe &pipe, Val position) const;
  /// For the issuer. They take effect when its products so far are done.
  void signalAfterProducts(const Pipe &pipe, Val position) const;
  void releaseAfterProducts(const Pipe &pipe, Val position) const;

private:
  KernelBuilder &k;
  int64_t columns;
  bool isPair;
  int64_t slot;
  Val start;
};

} // namespace raddle
