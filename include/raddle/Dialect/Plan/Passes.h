#ifndef RADDLE_DIALECT_PLAN_PASSES_H
#define RADDLE_DIALECT_PLAN_PASSES_H

#include "mlir/Pass/Pass.h"

namespace raddle::plan {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "raddle/Dialect/Plan/Passes.h.inc"

} // namespace raddle::plan

#endif // RADDLE_DIALECT_PLAN_PASSES_H
