#pragma once

#include "KernelBuilder.h"

#include <map>

namespace raddle {

/// The range of a dimension that one axis of a tile covers.
struct Span {
  Dimension dimension;
  /// A multiple of the tile's size along this axis.
  Val start;
  /// The tile needs no bound if this divides the extent; 0 if it always does.
  int64_t granule = 0;
};

/// The elementwise emitter of all families: one tile of the kernel's space, at
/// which it computes any value of the graph. Views become index arithmetic, and
/// loads are as wide as the layout and the addresses allow.
class ElementwiseEmitter {
public:
  /// A single point, at which values are scalars.
  explicit ElementwiseEmitter(KernelBuilder &k) : k(k) {}
  /// A tile of unrelated points, which only `bind` places.
  ElementwiseEmitter(KernelBuilder &k, tile::LayoutAttr layout);
  ElementwiseEmitter(
      KernelBuilder &k, tile::LayoutAttr layout, Span rows, Span cols,
      Problem::Assume assume = Problem::Assume::AlignmentAndSizes);

  void bind(Expr variable, Val value) {
    indices[variable.id()] = value;
    rebound.insert(variable.id());
  }
  /// Makes every access depend on `condition`: a scalar, or a tile in which it
  /// holds from the start of each run.
  void restrictTo(Val condition) { active = active & condition; }
  /// Supplies the result of a root.
  void define(mlir::Value root, Val value);
  void define(mlir::Value tensor, llvm::ArrayRef<Expr> index, Val value) {
    values[keyOf(tensor, index)] = value;
  }
  /// Supplies what `load` would give.
  void supply(const Access &access, Val value) {
    supplied[{access.tensor, access.offset.id()}] = value;
  }

  Val emit(Expr expr);
  Val load(const Access &access);
  Val evaluate(mlir::Value tensor, llvm::ArrayRef<Expr> index);
  /// The mask of elements that are in bounds along `axis`; null if all are.
  Val inBounds(int64_t axis);

  /// Computes the kernel's result `number` at `index` and writes it. A result
  /// `perRow` has no columns.
  void storeResult(size_t number, llvm::ArrayRef<Expr> index,
                   bool perRow = false);
  /// Stores a result at the index that `KernelSpace` gives it.
  void storeResult(size_t number);
  /// Puts the tile of `tensor` into `shared`, with zeros where it is out of
  /// bounds. `asyncWidth` is the length of an asynchronous copy, or 0 for none.
  void fetch(mlir::Value tensor, llvm::ArrayRef<Expr> index, Val shared,
             int64_t asyncWidth);
  using Lookups = llvm::SmallVector<std::pair<Expr, Val>>;
  /// The indices that `source` reads from memory. An emitter that binds them
  /// does not read them again.
  Lookups lookUp(const Copy &source);
  /// Like `fetch`, for elements that are in memory. The copy is asynchronous.
  void copy(const Copy &source, Val shared, int64_t width);

  KernelBuilder &k;
  const tile::LayoutAttr layout;

private:
  struct Vector {
    int64_t axis = kCols;
    int64_t width = 1;
    bool ragged = false;
    bool repeat = false;
  };

  bool isGrouped(int64_t axis) const {
    return axis == kRows && spans[axis].dimension.variable &&
           k.problem.startsAnywhere(spans[axis].dimension.variable);
  }
  bool needsBound(int64_t axis) const;
  Val emitAtom(const Atom &atom);
  Val emitTerm(const Term &term);
  Val emitCompared(Expr index, Expr limit);
  Val holds(llvm::ArrayRef<Bound> bounds);
  /// Binds the lookups of a gather or a scatter for `entry`, and reports those
  /// out of range. Returns the bounds within which the entry's indices are
  /// valid.
  llvm::SmallVector<Bound> bindLookups(mlir::Operation *op,
                                       llvm::ArrayRef<Expr> entry);
  llvm::SmallVector<Bound> boundsAlong(llvm::ArrayRef<int64_t> axes) const;
  Vector chooseVector(const Access &access, llvm::ArrayRef<Bound> bounds,
                      bool mayRepeat);

  Val compute(mlir::Operation *op, llvm::ArrayRef<Expr> index);
  Val computePointwise(mlir::Operation *op, llvm::ArrayRef<Expr> index);
  Val computeCheck(CheckOp check, llvm::ArrayRef<Expr> index);
  Val computeGather(GatherOp gather, llvm::ArrayRef<Expr> index);
  /// The element of `input`, an operand of a pad or a concat, if the result's
  /// `index` falls within it. A null `otherwise` stands for any value.
  Val computePiece(mlir::OpOperand &input, llvm::ArrayRef<Expr> index,
                   Val otherwise);
  /// Reads no memory outside `bounds`.
  Val evaluateWithin(llvm::ArrayRef<Bound> bounds, mlir::Value tensor,
                     llvm::ArrayRef<Expr> index);
  Val computeScalar(mlir::Value scalar);

  std::array<Span, 2> spans;
  Problem::Assume assume = Problem::Assume::Alignment;
  Val active;
  /// The bounds of the pads, concats and gathers that the value being computed
  /// lies under.
  llvm::SmallVector<Bound> padding;
  llvm::DenseMap<unsigned, Val> indices;
  /// The variables that `bind` has given values.
  llvm::SmallDenseSet<unsigned> rebound;
  std::map<ElementKey, Val> values;
  llvm::DenseMap<std::pair<mlir::Value, unsigned>, Val> supplied;
};

/// What attention adds to a score for an i1 or a float mask.
Val additive(Val mask);

} // namespace raddle
