#pragma once

#include "Pipe.h"

namespace raddle {

/// Assigns numbered work items to the clusters of a persistent kernel, whose
/// producer and consumers take the same items in the same order. Which block
/// processes an item never changes its result.
class WorkQueue {
public:
  /// Work items of equal cost go to the clusters round-robin. For uneven ones,
  /// a producer that has started its last load fetches the next item from a
  /// counter and posts it to its consumers, which needs clusters of one block.
  enum class Items : uint8_t { Even, Uneven };
  WorkQueue(KernelBuilder &k, Expr count, Items items, Pipe::Warps warps,
            int64_t clusterSize = 1);

  /// Readies the queue and all pipes. Call it just before the warps specialize.
  void open();

  using Work = llvm::function_ref<Vals(Val item, Vals carried)>;
  Vals produce(const Vals &initial, Work work);
  Vals consume(const Vals &initial, Work work);

  /// This block's place in its cluster.
  Val rank;
  /// This cluster's first work item, and the number of clusters.
  Val first, clusters;

private:
  Vals forEach(const Vals &initial, Work work,
               llvm::function_ref<Val(Val position)> next);

  KernelBuilder &k;
  Expr count;
  int64_t clusterSize;
  std::optional<Pipe> fetched;
};

} // namespace raddle
