#pragma once

#include "raddle/Dialect/Tile/TileOps.h"

#include "mlir/IR/Builders.h"

namespace raddle::tile {

/// The layout with these digits, less those of extent 1.
LayoutAttr makeLayout(mlir::MLIRContext *context,
                      llvm::ArrayRef<Digit> registers,
                      llvm::ArrayRef<Digit> threads);

/// The layout for coalesced access: a thread holds runs of `width` along
/// `axis`, and neighbouring threads hold neighbouring runs. `width` shrinks
/// until it divides the tile.
LayoutAttr blockedLayout(mlir::MLIRContext *context, Point shape, int64_t axis,
                         int64_t width, int64_t threads);

/// The layout in which no row lies in two warps. Lanes hold neighbouring runs
/// of `width` along a row, as many lanes as the rows leave over.
LayoutAttr warpRowLayout(mlir::MLIRContext *context, Point shape, int64_t width,
                         int64_t threads);

/// The layouts of one MMA step. The accumulator's sizes are multiples of a
/// granule times the warps.
struct MmaLayouts {
  LayoutAttr lhs, rhs, accumulator;
};

/// The accumulator tile of one `mma.sync`.
constexpr Point kMmaGranule = {16, 8};
/// The accumulator tile of one warp in an FMA-based GEMM, before repetition.
constexpr Point kFmaGranule = {4, 32};
constexpr int64_t kFmaK = 4;
/// The warps that issue one wgmma together.
constexpr int64_t kWarpgroup = 4;
constexpr int64_t kWgmmaRows = kWarpgroup * kMmaGranule[kRows];
/// The widest shared panel, which wgmma reads fastest.
constexpr int64_t kWgmmaPanelBytes = 128;
/// The alignment of the shared tiles that wgmma or TMA use.
constexpr int64_t kSwizzleAlignment = 1024;
constexpr int64_t kWgmmaMostCols = 256;
/// Those of tensor memory.
constexpr int64_t kLanes = 128;

/// Whether wgmma and `tcgen05.mma` can read such an operand.
bool suitsTensorCore(SharedType type, int64_t axisOfK);
bool canMultiply(mlir::Type lhs, mlir::Type rhs);

/// The K of one `mma.sync`.
inline int64_t mmaK(mlir::Type element) { return 32 / bytesOf(element); }

/// The type in which tensor cores sum products of `element`.
inline mlir::Type sumTypeOf(mlir::Type element) {
  mlir::Builder b(element.getContext());
  return element.isInteger() ? mlir::Type(b.getI32Type()) : b.getF32Type();
}

MmaLayouts mmaLayouts(mlir::Type element, Point shape, Point warps);
/// The accumulator of `warps` warps that divide `axis`.
LayoutAttr wgmmaLayout(mlir::MLIRContext *context, Point shape, int64_t axis,
                       int64_t warps = kWarpgroup);
/// The words of scales for the rows and for the columns of `tile.scaled_mma`.
std::pair<LayoutAttr, LayoutAttr> scaleLayouts(mlir::MLIRContext *context,
                                               Point shape);
/// Each thread has one lane of tensor memory, and the lanes lie along `axis`.
LayoutAttr laneLayout(mlir::MLIRContext *context, Point shape, int64_t axis);
/// Each warp has the same lanes, as two 16-bit fragments of `mma.sync`.
LayoutAttr laneFragmentLayout(mlir::MLIRContext *context, Point shape,
                              int64_t axis);
MmaLayouts fmaLayouts(mlir::MLIRContext *context, Point shape, Point warps);

/// A value's layout, once the axes of size 1 have collapsed. A scalar is one
/// register that all threads share.
class Distribution {
public:
  explicit Distribution(mlir::Type type);

  /// Where each register lies, for thread 0.
  llvm::ArrayRef<Point> registers() const { return points; }
  llvm::ArrayRef<Digit> threads() const { return threadDigits; }
  /// How far from thread 0's the registers of `thread` lie.
  Point originOf(int64_t thread) const;
  /// The register at `point`, ignoring collapsed axes.
  std::optional<size_t> find(Point point) const;
  /// Whether each thread has the same origin along `axis` in both.
  bool sharesThreads(const Distribution &other, int64_t axis) const;
  /// For each register of `part`, laid at `offset`, the one that holds its
  /// element here. Fails if some thread lacks an element.
  std::optional<llvm::SmallVector<size_t>> locate(const Distribution &part,
                                                  Point offset) const;
  /// The registers in runs of `width` along `axis`, one run after another.
  llvm::SmallVector<size_t> inRuns(int64_t axis, int64_t width) const;

private:
  Point shape = {1, 1};
  llvm::SmallVector<Point> points;
  llvm::SmallVector<Digit> threadDigits;
  llvm::DenseMap<std::pair<int64_t, int64_t>, size_t> numbers;
};

/// Null for a scalar.
LayoutAttr layoutOf(mlir::Type type);

} // namespace raddle::tile
