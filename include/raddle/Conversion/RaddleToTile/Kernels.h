#ifndef RADDLE_CONVERSION_RADDLETOTILE_KERNELS_H
#define RADDLE_CONVERSION_RADDLETOTILE_KERNELS_H

#include "raddle/Analysis/Contiguity.h"
#include "raddle/Analysis/Sizes.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"
#include "raddle/Target/Chip.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace raddle {

/// What the host passes for one parameter of a kernel.
struct KernelParameter {
  enum class Kind : uint8_t {
    Tensor,     ///< The buffer of `tensor`, which the kernel reads or yields.
    Size,       ///< The value of `size`.
    Scratch,    ///< A temporary of `size` bytes.
    Counters,   ///< `size` bytes of counters.
    Status,     ///< The status word.
    StatusCode, ///< The code that stands for `message`.
  };
  Kind kind;
  mlir::Value tensor;
  Expr size;
  std::string message;
};

/// What a kernel takes for granted. All of it must hold for a launch.
struct Guard {
  /// The largest offset or size that a kernel may hold in 32 bits, with room
  /// for the masked elements of its last tile.
  static constexpr int64_t kSmall = (int64_t{1} << 31) - (1 << 26);

  llvm::SmallVector<Divisibility> divisible;
  llvm::MapVector<mlir::Value, int64_t> aligned;
  /// Sizes of at most `kSmall`.
  Exprs small;

  bool empty() const {
    return divisible.empty() && aligned.empty() && small.empty();
  }
};

/// One way to run a `raddle.kernel`.
struct TileKernel {
  mlir::OwningOpRef<mlir::gpu::GPUFuncOp> function;
  llvm::SmallVector<KernelParameter> parameters;
  Expr blocks;
  int64_t sharedBytes = 0;
  Guard guard;
};

enum class Variant : uint8_t {
  /// Assumes the alignment and divisibility that make it fast.
  Tuned,
  /// Has an empty guard, and is small so that it compiles quickly.
  General,
};

/// Writes `kernel` in the tile dialect.
mlir::FailureOr<TileKernel> buildTileKernel(KernelOp kernel,
                                            SizeAnalysis &sizes,
                                            const Chip &chip, Variant variant);

} // namespace raddle

#endif // RADDLE_CONVERSION_RADDLETOTILE_KERNELS_H
