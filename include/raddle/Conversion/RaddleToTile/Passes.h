#ifndef RADDLE_CONVERSION_RADDLETOTILE_PASSES_H
#define RADDLE_CONVERSION_RADDLETOTILE_PASSES_H

#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "raddle/Conversion/RaddleToTile/Passes.h.inc"

} // namespace raddle

#endif // RADDLE_CONVERSION_RADDLETOTILE_PASSES_H
