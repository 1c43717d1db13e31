#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <array>

namespace raddle::tile {

/// A row and a column, or the sizes along them.
using Point = std::array<int64_t, 2>;

constexpr int64_t kRows = 0;
constexpr int64_t kCols = 1;

/// One digit of a register's or a thread's number; see `LayoutAttr`.
struct Digit {
  int64_t extent = 1;
  int64_t axis = kRows;
  /// 0 for a digit that tells copies apart.
  int64_t stride = 0;

  bool operator==(const Digit &) const = default;
  bool movesAlong(int64_t wanted) const {
    return stride != 0 && axis == wanted;
  }
};

inline llvm::hash_code hash_value(const Digit &digit) { // NOLINT: LLVM's name
  return llvm::hash_combine(digit.extent, digit.axis, digit.stride);
}

inline Digit rows(int64_t extent, int64_t stride) {
  return {extent, kRows, stride};
}
inline Digit cols(int64_t extent, int64_t stride) {
  return {extent, kCols, stride};
}
inline Digit same(int64_t extent) { return {extent, kRows, 0}; }

/// Mark the ops that only some chips have.
template <typename Op>
struct NeedsTma : mlir::OpTrait::TraitBase<Op, NeedsTma> {};
template <typename Op>
struct NeedsTensorMemory : mlir::OpTrait::TraitBase<Op, NeedsTensorMemory> {};

/// Whether `type` is a tensor that fits the layout in its encoding.
bool isTile(mlir::Type type);

/// The registers that each thread of a specialised kernel starts with, when
/// `resident` blocks share an SM.
inline int64_t equalRegisters(int64_t consumers, int64_t resident) {
  return 512 / ((consumers + 1) * resident) / 8 * 8;
}

/// The registers of a consumer thread, once the producer has kept only `kept`.
inline int64_t consumerRegisters(int64_t consumers, int64_t resident,
                                 int64_t kept) {
  int64_t share = equalRegisters(consumers, resident);
  return std::min<int64_t>((share + (share - kept) / consumers) / 8 * 8, 240);
}

/// The size of an element in memory; an index counts as 64 bits.
int64_t bytesOf(mlir::Type element);

/// `type`, a scalar or a tile, with other elements.
mlir::Type withElement(mlir::Type type, mlir::Type element);

/// Whether `kernel` holds a `tile.await_launches`.
bool awaitsLaunches(mlir::Operation *kernel);
/// The width of the kernel's `index` values.
unsigned indexBitsOf(mlir::Operation *kernel);

} // namespace raddle::tile

#include "raddle/Dialect/Tile/TileDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "raddle/Dialect/Tile/TileAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "raddle/Dialect/Tile/TileTypes.h.inc"

#define GET_OP_CLASSES
#include "raddle/Dialect/Tile/TileOps.h.inc"
