#pragma once

#include "mlir/Pass/Pass.h"

namespace raddle {

/// Refuses graphs past the limits of docs/reference/limits.md, before any pass
/// spends time or memory on them. It leaves a host compiler's code alone.
std::unique_ptr<mlir::Pass> createCheckLimits();

/// Checks only what inlining would make of any function, and allows recursion.
mlir::LogicalResult checkInlining(mlir::Operation *root);

} // namespace raddle
