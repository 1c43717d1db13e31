#pragma once

#include "GraphEditor.h"

namespace raddle {

// Each of these three takes a round of its own, in this order.

/// What a mask adds to a score that it hides.
constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

/// Recognises GQA: takes keys and values from before their heads were repeated.
void shareHeads(GraphEditor &editor, SdpaOp op);
/// Gathers the pages of a narrow cache before it widens them, so that the rest
/// of the pool is not touched.
void gatherBeforeWidening(SdpaOp op);
/// Makes what a float mask hides an i1 mask, and the rest of it a score input.
void splitMask(GraphEditor &editor, SdpaOp op);
/// Turns the terms of an i1 mask that are a band or the lengths into the op's
/// own, and drops those that always hold.
void absorbBand(GraphEditor &editor, SdpaOp op);

/// Whether each element of `mask` is 0 or at most `most`.
bool onlyHides(mlir::Value mask, double most);
/// A score of `type` up to this is taken to vanish beside one that is not
/// masked.
inline double highestFill(mlir::Type type) {
  return type.isF16() ? -65504 : -1e9;
}
/// Whether each row of the i1 tensor `flags` is known to have the value
/// `wanted`.
bool isInEveryRow(GraphEditor &editor, mlir::Value flags, bool wanted);

} // namespace raddle
