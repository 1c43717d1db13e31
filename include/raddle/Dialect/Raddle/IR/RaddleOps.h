#pragma once

#include "raddle/Dialect/Raddle/IR/KernelRoot.h"
#include "raddle/Dialect/Raddle/IR/ShapeRules.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "raddle/Dialect/Raddle/IR/RaddleDialect.h.inc"
#include "raddle/Dialect/Raddle/IR/RaddleEnums.h.inc"
#include "raddle/Dialect/Raddle/IR/RaddleInterfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "raddle/Dialect/Raddle/IR/RaddleAttrs.h.inc"

namespace raddle {

mlir::LogicalResult verifyNoStrayAttributes(mlir::Operation *op);

/// Optional attributes carry meaning, so a misspelt one must not pass for a
/// host's own. Those start with the name of a dialect, or with an underscore.
template <typename Op>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as all of MLIR's.
struct RefusesStrayAttributes
    : mlir::OpTrait::TraitBase<Op, RefusesStrayAttributes> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return verifyNoStrayAttributes(op);
  }
};

/// An op that fails a call for some values of its operands.
template <typename Op>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as all of MLIR's.
struct ChecksData : mlir::OpTrait::TraitBase<Op, ChecksData> {};

} // namespace raddle

#define GET_OP_CLASSES
#include "raddle/Dialect/Raddle/IR/RaddleOps.h.inc"

namespace raddle {

/// As `RaddleMaxRank` of the C API.
constexpr int64_t kMaxRank = 16;

inline mlir::RankedTensorType tensorType(mlir::Value tensor) {
  return llvm::cast<mlir::RankedTensorType>(tensor.getType());
}

inline bool isTensor(mlir::Value value) {
  return llvm::isa<mlir::TensorType>(value.getType());
}

/// Whether `op` comes with a schedule for its kernel.
inline bool isPinned(mlir::Operation *op) {
  return op->hasAttr(RaddleDialect::kScheduleAttr);
}

/// Whether `op` combines its updates in a way that atomic instructions can,
/// with the same result in any order.
inline bool isAtomic(ScatterOp op) {
  mlir::Type element = op.getType().getElementType();
  return (op.getAccumulate() || op.getMaximum()) &&
         (element.isInteger(32) || element.isInteger(64));
}

/// The operand whose elements end the groups of a root's rows, or null.
mlir::Value endsOf(mlir::Operation *op);

/// The side of the blocks that have a scale in an fp8 GEMM.
constexpr int64_t kScaleBlock = 128;

/// The block scales of an fp8 GEMM.
struct BlockScales {
  /// Nothing for any other op.
  static std::optional<BlockScales> of(mlir::Operation *op);

  mlir::Value lhs, rhs;
  /// The columns of the result that share a scale: 1 or `kScaleBlock`.
  int64_t columns;
};

/// Whether `op` lies in a function with `raddle.batch_invariant`.
bool isBatchInvariant(mlir::Operation *op);

inline bool isFp8(mlir::Type type) {
  return llvm::isa<mlir::Float8E4M3FNType, mlir::Float8E5M2Type>(type);
}

/// Whether a graph's arguments and results may have elements of `type`.
bool isElementType(mlir::Type type);

/// Whether `op` maps tensors element by element: a `raddle.check`, or an op of
/// `arith` or `math`.
bool isPointwise(mlir::Operation *op);

/// The family of a *root*, which is an op that gives a kernel its loops.
inline std::optional<Family> familyOfRoot(mlir::Operation *op) {
  auto root = llvm::dyn_cast<KernelRootOpInterface>(op);
  return root ? std::optional(root.getFamily()) : std::nullopt;
}

/// The factors of a product; none for any other op.
inline mlir::OperandRange factorsOf(mlir::Operation *op) {
  auto product = llvm::dyn_cast<ProductOpInterface>(op);
  return product ? product.getFactors() : op->getOperands().take_front(0);
}

} // namespace raddle
