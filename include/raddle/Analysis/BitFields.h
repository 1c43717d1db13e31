// Follows shifts and masks back to the bits in memory that an element holds,
// however a graph spells them.

#pragma once

#include "raddle/Analysis/IndexMaps.h"

namespace raddle {

/// Whether a tensor lies in memory. An analysis stops there.
using IsInMemory = llvm::function_ref<bool(mlir::Value)>;

/// Moves an element to the tensor under its views, but not out of memory.
void skipViews(SizeAnalysis &sizes, TensorElement &element,
               IsInMemory isInMemory);

/// An integer that consists of neighbouring bits of a word in memory.
struct BitField {
  /// What the integer has above those bits.
  enum class Above : uint8_t { Zeros, Sign, Other };

  Access word;
  int64_t low, width;
  Above above = Above::Other;
};

/// The place in a word must be a constant at this element.
std::optional<BitField> findBitField(SizeAnalysis &sizes,
                                     const TensorElement &element,
                                     IsInMemory isInMemory);

/// Bounds on the elements of an integer tensor of up to 32 bits or of small
/// numbers, read as signed or as unsigned.
Interval rangeOfElements(mlir::Value tensor, bool isSigned);

} // namespace raddle
