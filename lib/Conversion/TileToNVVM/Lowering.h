// The state of lowering one kernel, and the rules for each group of ops.

#pragma once

#include "ScalarBuilder.h"

#include "raddle/Dialect/Tile/Layouts.h"
#include "raddle/Target/Chip.h"

namespace raddle::tile {

/// One element of a tile in one thread. The last step of computing it is
/// deferred, because its user can often skip it: a constant `offset` joins an
/// address, and the `part`s of a vector go on as one word.
struct Register {
  /// Null for a constant index.
  mlir::Value value;
  int64_t offset = 0;
  std::optional<uint8_t> part;
};
using Registers = llvm::SmallVector<Register, 1>;

class Lowering : public ScalarBuilder {
public:
  Lowering(mlir::Location loc, mlir::Block *entry, const Chip &chip,
           mlir::Type indexType, Value sharedMemory);

  const Chip &chip;
  const mlir::Type indexType;
  /// Whether the kernel may start while an earlier launch writes its inputs.
  bool startsEarly = false;
  /// Once this is set, no more ops are lowered, and their results have no
  /// registers.
  bool hasFailed = false;

  mlir::InFlightDiagnostic refuse(mlir::Operation *op) {
    hasFailed = true;
    return op->emitOpError();
  }

  /// The LLVM type of one element of `type`; fp8 is held as i8.
  mlir::Type scalarType(mlir::Type type);

  const Registers &registersOf(Value source) const {
    return lowered.at(source);
  }
  Values valuesOf(Value source);
  Value valueOf(Value scalar) { return read(registersOf(scalar).front()); }
  /// An unsigned scalar as an i32.
  Value wordOf(Value scalar) {
    return resize(valueOf(scalar), getI32Type(), /*isSigned=*/false);
  }
  Value read(Register reg);
  /// Whether any of this thread's elements of an i1 tile is true.
  Value anyOf(Value source);
  void define(Value source, Registers registers);
  void define(Value source, mlir::ValueRange values);

  /// Joins elements of the LLVM type `element` into 32-bit words, or into one
  /// narrower word. 64-bit elements are words of their own.
  Values pack(llvm::ArrayRef<Register> registers, mlir::Type element);
  Registers unpack(mlir::ValueRange words, mlir::Type element);
  /// The type of the words that `count` elements make, and how many they are.
  std::pair<mlir::Type, int64_t> wordsFor(mlir::Type element, int64_t count);
  /// A plain vector access of `count` elements.
  Values loadWords(Value address, mlir::Type element, int64_t count,
                   bool invariant);
  void storeWords(Value address, mlir::ValueRange words);

  Value threadId() { return thread; }
  Value isFirstThread();
  /// Runs `build` in one thread of a warp whose threads all get here. ptxas
  /// then keeps the operands in uniform registers.
  void elect(llvm::function_ref<void()> build);
  /// Waits for the threads of the block, or those of a consumer or the
  /// producer.
  void barrier();
  /// Lowers `block` for a part of the threads, which are numbered `number` and
  /// synchronise at the named barrier `barrierId`.
  void lowerRole(mlir::Block &block, Value number, Value barrierId);
  /// Where along `axis` the registers of this thread start, as an i32 or null
  /// for 0. Thread digits that start below `fromThread` are left out.
  Value originOf(const Distribution &distribution, int64_t axis,
                 int64_t fromThread = 1);
  /// Whether this is the first of the threads that hold the same elements; null
  /// if there are no copies.
  Value isFirstCopy(const Distribution &distribution);
  /// `bytes`, an i32 or null, plus `constantBytes` into shared memory.
  Value sharedAddress(Value bytes, int64_t constantBytes);
  /// The 32-bit address `constantBytes` past the index `offset`.
  Value sharedWord(Value offset, int64_t constantBytes = 0);
  /// The same as a word, and the text that names it as operand `number` of an
  /// instruction, whose immediate takes the constant part.
  std::pair<Value, std::string> sharedOperand(Value offset, size_t number);
  /// Where the shared `word` lies in block `rank` of the cluster.
  Value inBlock(Value word, Value rank);
  Value advance(Value address, Value bytes, int64_t constantBytes);

  void lowerBlock(mlir::Block &block);

private:
  Value sharedMemory;
  Value thread, roleBarrier;
  bool isInRole = false;
  llvm::DenseMap<Value, Registers> lowered;
};

/// Some of `all`, in the order of `numbers`.
inline Registers pick(llvm::ArrayRef<Register> all,
                      llvm::ArrayRef<size_t> numbers) {
  return llvm::map_to_vector<1>(numbers, [&](size_t n) { return all[n]; });
}

/// How inline PTX names the vector of `count` operands from `$first` on.
std::string operandList(size_t first, size_t count);

// Elementwise.cpp
mlir::LogicalResult lowerElementwise(Lowering &l, mlir::Operation *op);

// Casts.cpp: between f32 and the float type `element` of the tile dialect.
Values widen(Lowering &l, llvm::ArrayRef<Register> registers,
             mlir::Type element);
Registers narrow(Lowering &l, mlir::ValueRange values, mlir::Type element);
/// fp8 as f16.
Registers widenFp8(Lowering &l, llvm::ArrayRef<Register> registers,
                   mlir::Type element);
/// An integer or f64 as the f32 that `narrow` rounds to the nearest `element`.
mlir::Value approach(Lowering &l, mlir::Value number, bool isSigned,
                     mlir::Type element);

// Math.cpp: a `math` op or `arith.remf`; null if there is no rule for it.
mlir::Value lowerMath(ScalarBuilder &b, mlir::Operation *op,
                      mlir::ValueRange operands);
void lower(Lowering &l, ReciprocalOp op);

// Dequantize.cpp
void lower(Lowering &l, DequantizeOp op);

// GlobalMemory.cpp
mlir::Value globalAddress(Lowering &l, mlir::Value buffer, Register offset);
void lower(Lowering &l, LoadOp op);
void lower(Lowering &l, StoreOp op);
void lower(Lowering &l, FetchAddOp op);
void lower(Lowering &l, ArriveOp op);
void lower(Lowering &l, ReportOp op);

// SharedMemory.cpp
void lower(Lowering &l, CopyAsyncOp op);
void lower(Lowering &l, ReadOp op);
void lower(Lowering &l, WriteOp op);

// Roles.cpp
int64_t leastBlocksOf(mlir::Operation *kernel);
void lower(Lowering &l, SpecializeOp op);
void lower(Lowering &l, PingPongWaitOp op);
void lower(Lowering &l, PingPongSignalOp op);
void lower(Lowering &l, NextWorkItemOp op);
void lower(Lowering &l, PostOp op);
void lower(Lowering &l, CollectOp op);
void lower(Lowering &l, MBarrierInitOp op);
void lower(Lowering &l, MBarrierExpectOp op);
void lower(Lowering &l, MBarrierArriveOp op);
void lower(Lowering &l, CopyArriveOp op);
void lower(Lowering &l, MBarrierWaitOp op);

// Tma.cpp
void prefetchTensorMaps(Lowering &l, mlir::ValueRange maps);
void lower(Lowering &l, TmaLoadOp op);
void lower(Lowering &l, TmaPrefetchOp op);
void lower(Lowering &l, TmaStoreOp op);
void lower(Lowering &l, TmaStoreWaitOp op);

// Warpgroups.cpp
void lower(Lowering &l, FenceOp op);
void lower(Lowering &l, WgmmaOp op);
void lower(Lowering &l, WgmmaWaitOp op);

// TensorMemory.cpp
void lower(Lowering &l, TmemAllocOp op);
void lower(Lowering &l, TmemFreeOp op);
void lower(Lowering &l, TmemLoadOp op);
void lower(Lowering &l, TmemStoreOp op);
void lower(Lowering &l, TmemMmaOp op);
void lower(Lowering &l, TmemCopyOp op);
void lower(Lowering &l, TmemCommitOp op);
void lower(Lowering &l, TmemFenceOp op);

// Clusters.cpp
void lower(Lowering &l, AwaitLaunchesOp op);
void lower(Lowering &l, ClusterBarrierOp op);
void lower(Lowering &l, ClusterExchangeInitOp op);
void lower(Lowering &l, ClusterGatherOp op);

// Collectives.cpp
mlir::Value shuffleXor(Lowering &l, mlir::Value value, int64_t lanes);
void lower(Lowering &l, MmaOp op);
void lower(Lowering &l, ScaledMmaOp op);
void lower(Lowering &l, FmaOp op);
void lower(Lowering &l, VoteOp op);
void lower(Lowering &l, WarpReduceOp op);
void lower(Lowering &l, ReduceOp op);
void lower(Lowering &l, ScanOp op);

// Sort.cpp
void lower(Lowering &l, SortOp op);

} // namespace raddle::tile
