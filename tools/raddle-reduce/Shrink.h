#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace raddle {

/// Makes `module` smaller for as long as it `stillFails`. That sees only valid
/// modules.
void shrink(mlir::ModuleOp module,
            llvm::function_ref<bool(mlir::ModuleOp)> stillFails);

} // namespace raddle
