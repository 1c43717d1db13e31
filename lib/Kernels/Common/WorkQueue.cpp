#include "WorkQueue.h"

using namespace mlir;
using namespace raddle;

WorkQueue::WorkQueue(KernelBuilder &k, Expr count, Items items,
                     Pipe::Warps warps, int64_t clusterSize)
    : k(k), count(count), clusterSize(clusterSize) {
  k.cluster(clusterSize);
  Val block = k.grid(count * clusterSize);
  Val size = k.index(clusterSize);
  rank = block % size;
  first = block / size;
  clusters = k.wrap(gpu::GridDimOp::create(k, gpu::Dimension::x)) / size;
  if (items == Items::Uneven)
    fetched.emplace(k, /*stages=*/4, /*stageBytes=*/sizeof(int32_t), warps);
}

void WorkQueue::open() {
  if (clusterSize > 1)
    tile::ClusterBarrierOp::create(k, /*relaxed=*/true);
  else
    k.barrier();
  k.awaitEarlierLaunches();
}

Vals WorkQueue::forEach(const Vals &initial, Work work,
                        function_ref<Val(Val)> next) {
  Val total = k.size(count);
  if (!fetched)
    return k.loop(first, total, clusters, initial, work);
  Vals state = {first, fetched->start()};
  state.append(initial);
  state = k.repeatWhile(state, [&](const Vals &carried) {
    Vals after = work(carried[0], Vals(llvm::drop_begin(carried, 2)));
    Val item = next(carried[1]);
    after.insert(after.begin(),
                 {item < total, item, fetched->after(carried[1])});
    return after;
  });
  return Vals(llvm::drop_begin(state, 2));
}

Vals WorkQueue::produce(const Vals &initial, Work work) {
  return forEach(initial, work, [&](Val position) {
    // A fetch follows each work item, so the last fetch resets the counter.
    Value counter = k.counters(k.problem.exprs().constant(1));
    Val item =
        clusters +
        k.wrap(tile::NextWorkItemOp::create(k, counter, k.size(count).value));
    fetched->post(position, item);
    return item;
  });
}

Vals WorkQueue::consume(const Vals &initial, Work work) {
  return forEach(initial, work,
                 [&](Val position) { return fetched->collect(position); });
}
