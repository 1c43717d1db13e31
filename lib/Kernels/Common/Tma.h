#pragma once

#include "Operands.h"

namespace raddle {

/// A matrix in global memory that TMA can follow: contiguous along `axis`, with
/// a fixed, aligned stride between its contiguous rows.
struct TmaView {
  /// Adds the conditions that TMA needs to the guard.
  static std::optional<TmaView> of(Problem &problem, const Access &access,
                                   std::array<Dimension, 2> dimensions,
                                   Problem::Assume assume);
  /// The view of an operand, which wgmma must be able to read as it arrives.
  static std::optional<TmaView> of(Problem &problem,
                                   const StreamedOperand &operand);
  /// The view of their words.
  static std::optional<TmaView> of(Problem &problem,
                                   const QuantizedWeights &weights);
  static std::optional<TmaView> ofResult(Problem &problem, size_t number);

  mlir::Value tensor;
  std::array<Dimension, 2> dimensions;
  int64_t axis;
  Expr offset, stride;
  /// What batches and other variables add to the offset.
  Expr outer;
};

/// Whether threads copy the left operand of a GEMM with `tma`, because its rows
/// are looked up or, with tensor memory, are the windows of a convolution.
bool copiesRows(Problem problem);

/// Whether the kernel's chip and operands allow a schedule with `tma`. Leaves
/// the guard as it is.
bool allowsTma(Problem &problem);

/// For a kernel without TMA, gives a remark on the first operand that is loaded
/// slowly, or whose layout is what rules TMA out.
void remarkOnLoads(Problem &problem);

struct TmaOptions {
  /// Each load is multicast to so many blocks of a cluster.
  int64_t blocks = 1;
  bool roundsToTf32 = false;
  /// Whether a load signals the first block of a pair.
  bool isPaired = false;
  /// If not, the tile is not for `tile.read` or for products.
  bool isSwizzled = true;
};

/// Moves tiles of one shape between a view and shared memory.
class TmaTile {
public:
  TmaTile(KernelBuilder &k, const TmaView &view, Point shape,
          TmaOptions options = {});

  /// The part of a tile at `offset` that has this shape.
  Val at(Val offset, Point shape) const;
  Val at(Val offset) const { return k.shared(type, offset); }
  int64_t bytes() const { return type.getBytes(); }
  /// The bytes that the tile takes in a stage.
  int64_t room() const { return roundUp(bytes(), tile::kSwizzleAlignment); }

  /// A step that is not active loads zeros.
  void load(Val offset, Val row, Val col, Val barrier,
            const StepSource &source = {}) const;
  /// Only brings the tile into L2.
  void prefetch(Val row, Val col) const;
  void store(Val offset, Val row, Val col) const;

private:
  llvm::SmallVector<mlir::Value> locate(Val row, Val col,
                                        const StepSource &source) const;

  KernelBuilder &k;
  TmaView view;
  tile::SharedType type;
  TmaOptions options;
  mlir::Value map;
};

} // namespace raddle
