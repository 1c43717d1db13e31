#pragma once

#include "Emit/ElementwiseEmitter.h"

namespace raddle {

/// The operands of a kernel's roots, which are GEMMs or attention.
StreamedOperands operandsOf(Problem &problem);

/// How an operand gets from global to shared memory.
struct Transfer {
  Transfer(Problem &problem, const StreamedOperand &operand);

  /// The axis that is contiguous in both memories.
  int64_t axis;
  /// The elements that a thread moves together.
  int64_t width = 1;
  /// Whether the copy uses `cp.async` rather than registers.
  bool isAsync = false;
};

/// Whether `cp.async` can bring `operand` in whole vectors along K.
bool isCopiedInVectors(Problem &problem, const StreamedOperand &operand);
/// The same, for rows that are looked up.
bool isGathered(Problem &problem, const StreamedOperand &operand);

/// The 8-bit numbers from which attention computes its keys or its values.
struct NarrowSource {
  StreamedOperand source;
  /// Whether they are fp8, and are only widened.
  bool isCast;

  /// The tile of `operand` at [row, col] in `element`, from its `numbers`.
  Val widen(KernelBuilder &k, const StreamedOperand &operand, Val numbers,
            Val row, Val col, mlir::Type element) const;
};

/// Finds them if `cp.async` can bring them, and if the operand is otherwise the
/// same for all keys, as with a scale for each head.
std::optional<NarrowSource> findNarrowSource(Problem &problem,
                                             const StreamedOperand &operand,
                                             int64_t keyAxis);

/// The first operand that misses the fast path, and why; null if none does.
std::pair<mlir::Value, llvm::StringRef> findSlowOperand(Problem &problem);

/// Where one step of a pipeline finds its operands.
struct StepSource {
  /// Whether this step exists; null if it always does.
  Val active;
  llvm::SmallVector<std::pair<Expr, Val>> variables;
  /// Optional: where the operand ends along `endAxis`, short of its extent.
  /// What lies beyond arrives as zeros along K, and is undefined along other
  /// axes.
  Val end;
  int64_t endAxis = kRows;
};

/// Brings tiles of one operand into shared memory.
class OperandLoader {
public:
  /// The shared tiles hold `element`, by default the operand's own.
  OperandLoader(KernelBuilder &k, StreamedOperand operand, Point shape,
                mlir::Type element = {});

  tile::SharedType type() const { return sharedType; }
  /// The bytes that the tile takes in a stage.
  int64_t bytes() const { return roundUp(sharedType.getBytes(), 128); }
  /// For a left operand: reads the indices of the rows from `row` on, so that
  /// no step has to.
  void settle(Val row);
  /// Starts to load the tile at [row, col], which `source` must keep from lying
  /// wholly outside the operand.
  void fetch(Val shared, Val row, Val col, const StepSource &source = {}) const;

private:
  int64_t findSharedRun(int64_t rowsOfThread) const;
  ElementwiseEmitter::Lookups lookUp(Val start, const StepSource &source) const;

  KernelBuilder &k;
  StreamedOperand operand;
  Transfer transfer;
  tile::SharedType sharedType;
  tile::LayoutAttr layout;
  /// Set if the copies go through a gather whose indices are the same along
  /// each contiguous row.
  std::optional<Copy> gathered;
  ElementwiseEmitter::Lookups settled;
};

} // namespace raddle
