#include "GatheredRows.h"

using namespace mlir;
using namespace raddle;

// The previous step's wgmmas are still in flight at the next barrier, so the
// stage to fill is the one before theirs.
GatheredRows::GatheredRows(KernelBuilder &k, const StreamedOperand &operand,
                           Point shape, Val first, Val row, const Steps &steps)
    : k(k), loader(k, operand, shape),
      ring(k, 0, stageBytes(shape, elementBytes(operand.tensor)),
           k.schedule.getStages() - 2),
      first(first), row(row), steps(steps) {
  loader.settle(row);
}

void GatheredRows::fill(Val step, Val stage) const {
  auto [source, from] = steps.locate(step, step);
  loader.fetch(k.shared(loader.type(), first + stage), row, from, source);
  k.commit();
}

Vals GatheredRows::start() const {
  ring.start([&](int64_t step, Val stage) { fill(k.index(step), stage); });
  return ring.firstStages();
}

Val GatheredRows::await(ArrayRef<Val> carried) const {
  ring.wait();
  tile::FenceOp::create(k);
  k.barrier();
  return first + carried[0];
}

Vals GatheredRows::advance(Val step, ArrayRef<Val> carried) const {
  fill(step + ring.ahead, carried[1]);
  return {ring.after(carried[0]), ring.after(carried[1])};
}
