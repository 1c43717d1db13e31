#pragma once

#include "Emit/KernelBuilder.h"

namespace raddle {

/// A ring of shared stages that a producer fills by TMA for its consumers. Each
/// stage has one mbarrier for "full" and one for "empty". Each side carries a
/// *position*: the offset of the stage's mbarriers, and a bit above it for the
/// phase parity.
class Pipe {
public:
  /// How many warps read a stage, and how many fill it.
  struct Warps {
    int64_t reading, filling = 1;

    static Warps ofConsumers(int64_t count) {
      return {count * tile::kWarpgroup};
    }
  };
  /// The readers of all `blocks` of a cluster read what one producer loads.
  /// The pipe is ready after a barrier of all of them.
  Pipe(KernelBuilder &k, int64_t stages, int64_t stageBytes, Warps warps,
       int64_t blocks = 1, bool hasWords = false);

  Val start() const { return k.index(0); }
  Val after(Val position) const;
  Val after(Val position, Val steps) const;
  /// The offset of the stage in shared memory.
  Val stage(Val position) const;
  /// For stages of no bytes, which lie elsewhere.
  Val number(Val position) const;

  /// Waits until the stage is empty, and returns the mbarrier that `bytes` of
  /// loads must signal.
  Val acquire(Val position, int64_t bytes) const;
  /// The same, where only a block for which `expects` holds counts the bytes.
  Val acquire(Val position, int64_t bytes, Val expects) const;
  /// The two halves of `acquire`, for a producer that signals the stage itself.
  void awaitEmpty(Val position) const;
  Val fullBarrier(Val position) const { return slot(position) + full; }
  Val emptyBarrier(Val position) const { return slot(position) + empty; }
  /// Passes on a stage that this warp has written itself.
  void signal(Val position) const;
  /// `acquire` in a pipe that `hasWords`: a number that goes with each stage.
  Val acquireWith(Val position, Val word, Val bytes) const;
  /// Fills the stage with one number instead of a tile.
  void post(Val position, Val number) const;
  /// Keeps the producer, and so its block, until other blocks are done with its
  /// shared memory.
  void drain(Val position) const;

  void await(Val position) const;
  Val awaitWord(Val position) const;
  void release(Val position, Val condition = {}) const;
  /// Waits for a posted number, reads it and releases its stage.
  Val collect(Val position) const;

private:
  friend class PipeRow;

  Val isSecondLap(Val position) const;
  Val slot(Val position) const;

  KernelBuilder &k;
  int64_t stages, stageBytes, blocks, lapBit;
  int64_t full, empty, words, first;
  /// Which mbarriers of a `PipeRow` are this pipe's; else null.
  Val shift;
};

/// Pipes that have one stage of no bytes, of which a run-time number picks one.
class PipeRow {
public:
  PipeRow(KernelBuilder &k, int64_t count, Pipe::Warps warps)
      : all(k, count, 0, warps) {}
  Pipe operator[](Val number) const;

private:
  Pipe all;
};

} // namespace raddle
