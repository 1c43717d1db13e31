#include "TensorMemory.h"

using namespace mlir;
using namespace raddle;

TensorMemory::TensorMemory(KernelBuilder &k, int64_t columns, bool isPair)
    : k(k), columns(roomFor(columns)), isPair(isPair),
      slot(k.allocateBarriers(1)) {
  // The other block must have started.
  if (isPair)
    tile::ClusterBarrierOp::create(k, /*relaxed=*/true);
  tile::TmemAllocOp::create(k, this->columns, k.index(slot).value, isPair);
  // The barrier that opens a pair's pipes does not order the address.
  if (isPair)
    k.barrier();
}

void TensorMemory::open() {
  start = k.wrap(tile::CollectOp::create(k, k.index(slot).value));
}

void TensorMemory::close() const {
  tile::TmemFreeOp::create(k, columns, start.value, isPair);
}

Val TensorMemory::load(Val place, tile::LayoutAttr layout) const {
  return k.wrap(tile::TmemLoadOp::create(
      k, RankedTensorType::get(layout.getShape(), k.getF32Type(), layout),
      (start + place).value));
}

void TensorMemory::store(Val value, Val place) const {
  tile::TmemStoreOp::create(k, value.value, (start + place).value);
}

void TensorMemory::multiply(Val lhs, Val rhs, Val place, Val adds, int64_t axis,
                            ArrayRef<Val> scales) const {
  for (Val *operand : {&lhs, &rhs})
    if (operand->value.getType().isIndex())
      *operand = start + *operand;
  IntegerAttr count;
  if (auto scaled = dyn_cast<MxMmOp>(k.problem.root()))
    count =
        k.getI64IntegerAttr(32 * scaled.codesPerByte() / scaled.getBlockSize());
  tile::TmemMmaOp::create(
      k, lhs.value, rhs.value, (start + place).value, adds.value,
      llvm::map_to_vector(scales, [](Val scale) { return scale.value; }), axis,
      isPair, count);
}

void TensorMemory::await(const Pipe &pipe, Val position) const {
  pipe.await(position);
  tile::TmemFenceOp::create(k, /*after=*/true);
}

void TensorMemory::awaitEmpty(const Pipe &pipe, Val position) const {
  pipe.awaitEmpty(position);
  tile::TmemFenceOp::create(k, /*after=*/true);
}

void TensorMemory::signal(const Pipe &pipe, Val position) const {
  tile::TmemFenceOp::create(k, /*after=*/false);
  pipe.signal(position);
}

void TensorMemory::release(const Pipe &pipe, Val position) const {
  tile::TmemFenceOp::create(k, /*after=*/false);
  pipe.release(position);
}

void TensorMemory::signalAfterProducts(const Pipe &pipe, Val position) const {
  tile::TmemCommitOp::create(k, pipe.fullBarrier(position).value, isPair);
}

void TensorMemory::releaseAfterProducts(const Pipe &pipe, Val position) const {
  tile::TmemCommitOp::create(k, pipe.emptyBarrier(position).value, isPair);
}
