#ifndef RADDLE_COMPILER_PIPELINE_H
#define RADDLE_COMPILER_PIPELINE_H

#include "raddle/Compiler/Compiler.h"

#include "mlir/Pass/PassManager.h"

namespace raddle {

/// A part of the pipeline, after which the IR is worth reading.
struct Stage {
  llvm::StringLiteral name;
  void (*build)(mlir::OpPassManager &, const CompileOptions &);
};

llvm::ArrayRef<Stage> loweringStages();

/// All stages, on a module: from graphs to plans and NVVM kernels.
void buildLowerToNVVMPipeline(mlir::OpPassManager &pm,
                              const CompileOptions &options);

/// Registers that as `--raddle-lower-to-nvvm`.
void registerPipelines();

} // namespace raddle

#endif // RADDLE_COMPILER_PIPELINE_H
