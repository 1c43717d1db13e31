#include "Pipe.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kBarrierBytes = 8;

Pipe::Pipe(KernelBuilder &k, int64_t stages, int64_t stageBytes, Warps warps,
           int64_t blocks, bool hasWords)
    : k(k), stages(stages), stageBytes(stageBytes), blocks(blocks),
      lapBit(roundUpToPowerOfTwo(stages * kBarrierBytes)),
      full(k.allocateBarriers(stages)), empty(k.allocateBarriers(stages)),
      words(hasWords ? k.allocateBarriers(stages) : 0),
      first(stageBytes <= kBarrierBytes
                ? k.allocateBarriers(stages)
                : k.allocateShared(stages * stageBytes)) {
  tile::MBarrierInitOp::create(k, full, stages, warps.filling);
  tile::MBarrierInitOp::create(k, empty, stages, warps.reading * blocks);
}

Val Pipe::after(Val position) const {
  Val next = position + kBarrierBytes;
  if (lapBit == stages * kBarrierBytes)
    return next & k.index(2 * lapBit - 1);
  Val isLast = equal(slot(position), k.index((stages - 1) * kBarrierBytes));
  Val nextLap = k.map<arith::XOrIOp>(
      position, k.index(lapBit + (stages - 1) * kBarrierBytes));
  return k.select(isLast, nextLap, next);
}

Val Pipe::after(Val position, Val steps) const {
  Val count = k.index(stages);
  Val reached = number(position) + steps;
  Val lap = (position + reached / count * lapBit) & k.index(lapBit);
  return lap + reached % count * kBarrierBytes;
}

Val Pipe::number(Val position) const {
  return slot(position) / k.index(kBarrierBytes);
}

Val Pipe::isSecondLap(Val position) const {
  Val lap = k.map<arith::ShRUIOp>(position, k.index(llvm::Log2_64(lapBit)));
  return k.convert(lap, k.getI1Type());
}

Val Pipe::slot(Val position) const {
  return shift ? shift : position & k.index(lapBit - 1);
}

Val Pipe::stage(Val position) const {
  return slot(position) * llvm::divideCeilSigned(stageBytes, kBarrierBytes) +
         first;
}

void Pipe::awaitEmpty(Val position) const {
  // A new mbarrier acts as if its phase of parity 1 had completed.
  Val barrier = emptyBarrier(position);
  tile::MBarrierWaitOp::create(k, barrier.value,
                               negate(isSecondLap(position)).value);
}

Val Pipe::acquire(Val position, int64_t bytes) const {
  awaitEmpty(position);
  Val barrier = fullBarrier(position);
  tile::MBarrierExpectOp::create(k, barrier.value, bytes);
  return barrier;
}

Val Pipe::acquire(Val position, int64_t bytes, Val expects) const {
  awaitEmpty(position);
  Val barrier = fullBarrier(position);
  tile::MBarrierArriveOp::create(k, barrier.value, expects.value,
                                 k.index(bytes).value);
  return barrier;
}

Val Pipe::acquireWith(Val position, Val word, Val bytes) const {
  awaitEmpty(position);
  Val barrier = fullBarrier(position);
  tile::PostOp::create(k, word.value, (slot(position) + words).value);
  tile::MBarrierArriveOp::create(k, barrier.value, Value(), bytes.value);
  return barrier;
}

Val Pipe::awaitWord(Val position) const {
  await(position);
  return k.wrap(tile::CollectOp::create(k, (slot(position) + words).value));
}

void Pipe::post(Val position, Val number) const {
  awaitEmpty(position);
  tile::PostOp::create(k, number.value, stage(position).value);
  signal(position);
}

void Pipe::signal(Val position) const {
  Val barrier = fullBarrier(position);
  tile::MBarrierArriveOp::create(k, barrier.value, Value(), Value());
}

Val Pipe::collect(Val position) const {
  await(position);
  Val posted = k.wrap(tile::CollectOp::create(k, stage(position).value));
  release(position);
  return posted;
}

void Pipe::drain(Val position) const {
  if (blocks == 1)
    return;
  k.repeat(k.index(stages), {position}, [&](Val, const Vals &at) -> Vals {
    awaitEmpty(at[0]);
    return {after(at[0])};
  });
}

void Pipe::await(Val position) const {
  Val barrier = fullBarrier(position);
  tile::MBarrierWaitOp::create(k, barrier.value, isSecondLap(position).value);
}

void Pipe::release(Val position, Val condition) const {
  Val barrier = emptyBarrier(position);
  tile::MBarrierArriveOp::create(k, barrier.value, condition.value, Value(),
                                 blocks);
}

Pipe PipeRow::operator[](Val number) const {
  Pipe one = all;
  one.stages = 1;
  one.lapBit = kBarrierBytes;
  one.shift = number * kBarrierBytes;
  return one;
}
