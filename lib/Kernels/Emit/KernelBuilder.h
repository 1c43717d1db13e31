#pragma once

#include "Problem.h"
#include "TileBuilder.h"

namespace raddle {

constexpr int64_t kProducerRegisters = 24;

/// Writes one `gpu.func`, and records what the host must pass to it.
class KernelBuilder : public TileBuilder {
public:
  KernelBuilder(Problem &problem, llvm::StringRef algorithm,
                ScheduleAttr schedule);

  Problem &problem;
  const ScheduleAttr schedule;
  /// The number of threads that a register tile spans.
  int64_t threads;
  /// The group of the current tile, if the rows have groups; else all null.
  struct RowGroup {
    /// Its rows. The tile's rows end here too.
    Val begin, end;
    /// Whether the tile has rows, and whether they lie before the last end.
    Val exists, isReal;
  } rowGroup;

  /// Records which form the algorithm has taken, for reports.
  void nameForm(llvm::StringRef form) {
    kernel.algorithm += " (" + form.str() + ")";
  }
  /// Launches `blocks` blocks, and returns this block's index.
  Val grid(Expr blocks);
  /// Makes clusters of `blocks` neighbouring blocks, which must divide the
  /// grid.
  void cluster(int64_t blocks) { kernel.clusterSize = blocks; }
  /// Makes the kernel persistent, with up to `blocks` on each SM. Returns the
  /// total number of blocks.
  Val keepResident(int64_t blocks);
  /// Limits ptxas to about `count` registers per thread; the limit may round
  /// up.
  void limitRegisters(int64_t count);
  /// Lets the code before this overlap earlier launches, so that code must not
  /// touch global memory. Every block must get here. By default the wait is at
  /// the kernel's start.
  void awaitEarlierLaunches();
  /// An expression over sizes alone, which the host evaluates.
  Val size(Expr expr);
  /// The memory of a tensor that the kernel reads, or of one of its results.
  mlir::Value buffer(mlir::Value tensor);
  mlir::Value tensorMap(mlir::Value tensor, const TensorMap &map);
  mlir::Value scratch(Expr elements, mlir::Type element);
  mlir::Value counters(Expr count);
  /// Fails the call with `message`, about `op`, if `condition` holds.
  void report(Val condition, mlir::Operation *op, llvm::StringRef message);

  /// Allocates `bytes` of shared memory, and returns their offset.
  int64_t allocateShared(int64_t bytes);
  /// Allocates `count` mbarriers, and returns their offset. All mbarriers lie
  /// in one 1024-byte area, so that the tiles around them stay aligned.
  int64_t allocateBarriers(int64_t count);
  /// Frees all shared memory, after every thread is done with it, and returns
  /// its size.
  int64_t releaseShared();

  /// Ends a persistent kernel with a producer and `consumers` warpgroups, of
  /// which each thread needs about `registers`. As many blocks as fit are
  /// resident.
  struct Roles {
    int64_t consumers, registers;
    /// The largest N of a wgmma, or twice the registers of another instruction.
    int64_t widest;
    int64_t producerRegisters = kProducerRegisters;
    int64_t mostResident = 4;

    /// Whether that and the registers allow so many blocks on an SM.
    bool fit(int64_t resident) const;
  };
  void specialize(Roles roles, llvm::function_ref<void()> produce,
                  llvm::function_ref<void(Val group)> consume,
                  llvm::function_ref<void(Val helper)> help = nullptr);

  /// Gives `variable` a value for the rest of the kernel.
  void bind(Expr variable, Val value);
  Val lookup(Expr variable) const { return bindings.lookup(variable.id()); }

  /// Reports that `op` cannot be written, and makes `finish` fail.
  mlir::InFlightDiagnostic refuse(mlir::Operation *op);
  mlir::FailureOr<TileKernel> finish();

private:
  mlir::Value addParameter(KernelParameter parameter, mlir::Type type);
  void holdOffsetsOf(mlir::Value tensor);
  int64_t chooseIndexBits();

  TileKernel kernel;
  int64_t sharedInUse;
  std::optional<int64_t> nextBarrier;
  llvm::DenseMap<unsigned, Val> bindings;
  /// Sizes that the kernel's indices must be able to hold.
  Exprs held;
  bool hasFailed = false;
};

} // namespace raddle
