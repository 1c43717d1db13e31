// Upstream's interfaces for the graph ops. They are external models, so a host
// that wants only the graph passes need not link what they need.

#pragma once

#include "mlir/IR/DialectRegistry.h"

namespace raddle {

/// `ReifyRankedShapedTypeOpInterface` and `ValueBoundsOpInterface`. The latter
/// is also attached to `func.func`, where it gives what `raddle.assume` states.
void registerShapeModels(mlir::DialectRegistry &registry);

/// `TilingInterface`, for GEMMs, convolutions, attention, softmax,
/// quantisation, reductions and scans. It needs the shape models.
void registerTilingModels(mlir::DialectRegistry &registry);

/// `BufferizableOpInterface`, which turns an op into linalg on buffers.
void registerBufferizationModels(mlir::DialectRegistry &registry);

} // namespace raddle
