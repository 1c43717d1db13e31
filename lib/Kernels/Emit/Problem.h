#pragma once

#include "raddle/Analysis/IndexMaps.h"
#include "raddle/Analysis/KernelSpace.h"
#include "raddle/Analysis/QuantizedWeights.h"
#include "raddle/Kernels/TileKernel.h"

namespace raddle {

/// One variant of one `raddle.kernel`, before any code: its space, its accesses
/// and how wide they can be. Both choosing and writing a schedule start here.
class Problem {
public:
  Problem(KernelOp op, SizeAnalysis &sizes, const Chip &chip, Variant variant);

  /// Checks that the body is what fusion would have made.
  mlir::LogicalResult verify();

  ExprContext &exprs() const { return sizes.context(); }
  /// The value that the kernel writes for each result. For a scatter, that is
  /// the updates.
  llvm::ArrayRef<mlir::Value> results() const { return written; }
  /// Whether a scatter writes to the memory of `storage`.
  bool overwrites(mlir::Value storage);
  mlir::Operation *root() const { return space->roots().front(); }
  bool isTuned() const { return variant != Variant::General; }
  /// Whether the kernel has so few rows that it may need split-K or split-KV.
  bool hasFewRows() const {
    return variant == Variant::Short ||
           (isTuned() && space->row.extent.range().upper <= kFewRows);
  }
  static constexpr int64_t kFewRows = 64;
  /// Whether the kernel's sums must take their terms in an order that depends
  /// neither on the number of rows nor on the variant.
  bool fixesOrder() const;
  /// Whether a tile may start at any value of `variable`, so that no vector
  /// follows it.
  bool startsAnywhere(Expr variable) const {
    return space && space->group && variable == space->row.variable;
  }
  bool computes(mlir::Value value) const;
  /// Where a kernel with roots can store `value`: one that depends on them, or
  /// that leads to a reduction through pointwise ops. Null if it cannot.
  const TensorPlacement *placementOf(mlir::Value value) const;

  llvm::SmallVector<Access> loadsOf(mlir::Value tensor,
                                    llvm::ArrayRef<Expr> index) {
    return findLoads(sizes, op, tensor, index);
  }
  /// The write of the element at `index` of `results()[number]`.
  Access storeOf(size_t number, llvm::ArrayRef<Expr> index);
  /// The same at the index that `space` gives that result.
  Access storeOf(size_t number) {
    return storeOf(number, space->find(written[number])->index);
  }
  /// The number of elements from a tensor's first in memory to past its last.
  Expr spanOf(mlir::Value tensor);
  /// Those of `accesses` that are to the largest tensors.
  llvm::SmallVector<Access> largest(llvm::ArrayRef<Access> accesses);

  /// Whether a tuned kernel may add to its guard.
  enum class Assume : uint8_t { Alignment, AlignmentAndSizes };

  /// The widest vector, up to `most` elements, in which `access` can follow
  /// `variable`, with `uniform` sizes a multiple of it. Adds the conditions for
  /// that width to the guard.
  int64_t widthOf(const Access &access, Expr variable, int64_t most,
                  Assume assume = Assume::AlignmentAndSizes,
                  llvm::ArrayRef<Expr> uniform = {});
  /// The run of elements that a thread should take along `variable`: 16 bytes
  /// of the widest of `accesses`, if some access can use it.
  int64_t runFor(llvm::ArrayRef<Access> accesses, Expr variable,
                 Assume assume = Assume::AlignmentAndSizes);
  /// Whether the words can be copied in whole vectors, which adds to the guard.
  bool alignsWords(const QuantizedWeights &weights);
  /// Reasons about runs with what the guard holds so far.
  RunAnalysis runsOf(Expr variable, int64_t width) const {
    return {variable, width, guard.divisible, /*mayAssume=*/false};
  }

  KernelOp op;
  SizeAnalysis &sizes;
  const Chip &chip;
  Variant variant;
  Sharing sharing;
  llvm::SmallVector<mlir::Value> written;
  /// Empty for a pointwise kernel.
  std::optional<KernelSpace> space;
  Guard guard;
  /// One for each root, if all are GEMMs on quantised weights whose words can
  /// be copied in aligned vectors.
  llvm::SmallVector<QuantizedWeights, 0> quantized;

private:
  void findQuantizedWeights();

  llvm::DenseMap<mlir::Value, TensorPlacement> prologue;
  mlir::Operation *misfit = nullptr;
};

int64_t elementBytes(mlir::Value tensor);

inline int64_t roundUp(int64_t size, int64_t multiple) {
  return llvm::divideCeilSigned(size, multiple) * multiple;
}

inline int64_t roundDownToPowerOfTwo(int64_t size) {
  return static_cast<int64_t>(llvm::bit_floor<uint64_t>(size));
}

inline int64_t roundUpToPowerOfTwo(int64_t size) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(size));
}

} // namespace raddle
