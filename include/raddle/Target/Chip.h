// The one table of hardware figures.

#pragma once

#include "mlir/IR/Location.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace raddle {

constexpr int64_t kWarpSize = 32;
/// The widest memory access of one thread.
constexpr int64_t kVectorBytes = 16;

/// What the shared memory of an SM delivers.
constexpr int64_t kSharedBytesPerClock = 128;

/// What the driver adds to each block's shared memory.
constexpr int64_t kDriverSharedBytes = 1024;

/// The fastest tensor-core instruction that kernels use: `mma.sync`, wgmma or
/// `tcgen05.mma`.
enum class Mma : uint8_t { Warp, Warpgroup, TensorMemory };

/// A target, with the figures of its best-known data-centre card.
struct Chip {
  llvm::StringLiteral name;
  /// The oldest PTX ISA that has all the instructions we use, times ten.
  int ptxVersion;
  int64_t multiprocessors;
  int64_t threadsPerMultiprocessor;
  int64_t sharedBytesPerMultiprocessor;
  int64_t sharedBytesPerBlock;
  /// Dense half-precision `mma.sync` FLOPs per clock and multiprocessor.
  int64_t tensorFlopsPerClock;
  /// f32 FLOPs per clock and multiprocessor without tensor cores.
  int64_t fmaFlopsPerClock;
  /// What one multiprocessor gets from L2 while all of them read.
  int64_t l2BytesPerClock;
  /// fp8 products and conversions.
  bool hasFp8;
  Mma mma = Mma::Warp;
  /// As `tensorFlopsPerClock`, for the other two.
  int64_t asyncFlopsPerClock = 0;
  /// Whether kernels may use these.
  bool hasTma = false, hasStmatrix = false, hasScaledMma = false;
  /// The most blocks of a cluster, here and on every chip that runs this code.
  int64_t clusterBlocks = 1;
  /// Whether a launch can start before the one ahead of it has finished.
  bool hasDependentLaunch = false;
};

llvm::ArrayRef<Chip> allChips();

/// The chip called `name`, or the default one for an empty name. An unknown
/// name gives null, and an error at `loc` that lists the known ones.
const Chip *lookupChip(llvm::StringRef name, mlir::Location loc);
/// The same for names between commas, with each chip once. None after an error.
llvm::SmallVector<const Chip *> lookupChips(llvm::StringRef names,
                                            mlir::Location loc);

/// The latest chip whose code runs on a GPU of `capability`, such as 89; null
/// if there is none.
const Chip *bestChipFor(int capability);

/// The names of the chips that `filter` accepts, for a message.
std::string listChips(llvm::function_ref<bool(const Chip &)> filter);

} // namespace raddle
