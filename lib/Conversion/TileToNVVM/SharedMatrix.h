#pragma once

#include "Lowering.h"

namespace raddle::tile {

/// An operand that the tensor core reads from shared memory. A *line* is one
/// index along M or N.
class SharedMatrix {
public:
  SharedMatrix(Lowering &l, mlir::Value shared, int64_t axisOfK)
      : l(l), shared(shared), type(mlir::cast<SharedType>(shared.getType())),
        axisOfK(axisOfK) {}

  mlir::Type element() const { return type.getElement(); }
  bool isTransposed() const { return type.getAxis() != axisOfK; }

  /// How many bytes into the tile an element lies, before the swizzle.
  int64_t offsetOf(int64_t line, int64_t depth) const;
  /// The descriptor of the part at `line` and at K index `depth`, moved by
  /// `bytes`.
  mlir::Value describe(int64_t line, int64_t depth,
                       mlir::Value bytes = {}) const;

private:
  int64_t panelSize() const {
    return type.getShape()[1 - type.getAxis()] * type.getPanelBytes();
  }

  Lowering &l;
  mlir::Value shared;
  SharedType type;
  int64_t axisOfK;
};

} // namespace raddle::tile
