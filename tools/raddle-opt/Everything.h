// For the tools that read any MLIR file.

#pragma once

#include "mlir/IR/DialectRegistry.h"

namespace raddle {

/// Raddle's and upstream's dialects, with their extensions and translations.
void registerEveryDialect(mlir::DialectRegistry &registry);
void registerEveryPass();

} // namespace raddle
