#ifndef RADDLE_CONVERSION_TILETONVVM_PASSES_H
#define RADDLE_CONVERSION_TILETONVVM_PASSES_H

#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "raddle/Conversion/TileToNVVM/Passes.h.inc"

} // namespace raddle

#endif // RADDLE_CONVERSION_TILETONVVM_PASSES_H
