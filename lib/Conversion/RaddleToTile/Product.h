#ifndef RADDLE_LIB_CONVERSION_RADDLETOTILE_PRODUCT_H
#define RADDLE_LIB_CONVERSION_RADDLETOTILE_PRODUCT_H

#include "Operands.h"
#include "Split.h"

namespace raddle {

/// How the warps of a block multiply: on tensor cores, or by FMA in true f32.
struct Multiplier {
  /// The one for the kernel's root, with all warps in `warps`.
  static Multiplier of(Problem &problem, Point warps);

  /// The accumulator's sizes are multiples of this.
  Point granule() const;
  /// How many elements one step contracts.
  int64_t depth() const;
  tile::ProductLayouts layouts(Point shape) const;

  Val zeros(TileBuilder &b, Point shape) const;
  /// The fragments of the step that starts at `from` in a shared tile.
  Val readLhs(Val shared, Point shape, Val from) const;
  Val readRhs(Val shared, Point shape, Val from) const;
  Val multiply(Val lhs, Val rhs, Val accumulator) const;
  /// `accumulator` plus the product of two whole shared tiles.
  Val multiplyShared(Val lhs, Val rhs, Val accumulator) const;

  /// The type of the fragments.
  mlir::Type element;
  bool usesTensorCores;
  Point warps;
};

/// Whether the kernel stores f32 results of fp8 products, which would show that
/// wgmma sums in 14 bits even within a step.
bool showsNarrowSums(Problem &problem);

/// Whether a product's operands and chip allow wgmma.
bool allowsWarpgroups(Problem &problem);
/// Whether such a product then uses wgmma with this schedule.
bool suitsWarpgroups(ScheduleAttr schedule, int64_t elementBytes);

/// The position of a block's tile in the [batch, row, col] space.
struct TileOrigin {
  Val row, col;
};

Expr countTiles(const KernelSpace &space, Point tile);

/// Whether a kernel has so few rows that blocks may have to share its tiles.
bool hasFewRows(const Problem &problem);
/// The number of rows to plan for.
int64_t estimateRows(const Problem &problem);
/// Leaves a dynamic number of rows, when it is few, to a kernel of its own.
void leaveFewRowsOut(Problem &problem, Expr depth);

/// How many blocks share a tile of a dense product.
Expr countDepthParts(Problem &problem, ScheduleAttr schedule, Expr depth);

/// Finds tile `number` and binds its batch. Blocks that run together take a
/// compact patch of tiles, so that they share their operands in L2.
TileOrigin locateTile(KernelBuilder &k, Point tile, Val number);

/// The steps of a product's main loop. Replacing this replaces the operand
/// loader: a step may take its tiles from anywhere.
struct Steps {
  Val count;
  /// Optional: starts a load whose result `locate` needs. It runs a step early,
  /// so that the copies never wait for it.
  std::function<Val(Val step)> lookUp;
  /// Where the step's tiles are, and where they start along the depth.
  std::function<std::pair<StepSource, Val>(Val step, Val lookedUp)> locate;
};

/// Completes a root's value, before it is rounded to its type.
using FinishRoot =
    llvm::function_ref<Val(Frame &, mlir::Operation *root, Val sums)>;

/// What sets one kind of product apart from another.
struct ProductKind {
  /// The steps of a block's part of its tile, whose batch is bound.
  Steps (*stepsOf)(KernelBuilder &, const Operands &, const Split &);
  Val (*finish)(Frame &, mlir::Operation *root, Val sums);
};

/// Writes a whole kernel, with or without `tma`.
void emitProduct(KernelBuilder &k, ProductKind kind);

/// Whether each step's sums leave the tensor core to be added in f32, because
/// its own sums of fp8 products are narrow.
bool promotesSums(const Problem &problem);

} // namespace raddle

#endif // RADDLE_LIB_CONVERSION_RADDLETOTILE_PRODUCT_H
