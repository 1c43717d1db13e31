#pragma once

#include "raddle/Compiler/Compiler.h"

#include "mlir/Pass/PassManager.h"

namespace raddle {

/// A part of the pipeline, after which the IR is worth reading.
struct Stage {
  llvm::StringLiteral name;
  void (*build)(mlir::OpPassManager &, const CompileOptions &);
};

/// The stages, for a module of nothing but graphs.
llvm::ArrayRef<Stage> loweringStages();

/// The stages that are left for a module of graphs, or of plans and kernels.
llvm::ArrayRef<Stage> stagesLeftFor(mlir::ModuleOp graphs);

/// Gives `options` the target that an earlier run has noted on `graphs`, if
/// they name none. Fails if the kernels are written for another than they name.
mlir::LogicalResult resumeTarget(mlir::ModuleOp graphs,
                                 CompileOptions &options);

/// On a module: converts linalg, and parts the graphs from the host's code.
void buildImportPipeline(mlir::OpPassManager &pm,
                         const CompileOptions &options);

/// On a module of graphs: the stages up to kernels that have no schedules yet.
void buildFusionPipeline(mlir::OpPassManager &pm,
                         const CompileOptions &options);

/// On a module: the import, then all stages from graphs to plans and NVVM
/// kernels.
void buildLowerToNVVMPipeline(mlir::OpPassManager &pm,
                              const CompileOptions &options);

/// Registers that as `--raddle-lower-to-nvvm`, and the passes that only it
/// uses.
void registerPipelines();

/// Reads the options of that pipeline, such as "target=sm_80".
llvm::Expected<CompileOptions> parseCompileOptions(llvm::StringRef text);

/// Makes MLIR's `canonicalize`, `sccp` and `inline` keep a graph's meaning, and
/// the limits on calls, wherever `pm` runs them.
void guardUpstreamPasses(mlir::PassManager &pm);

} // namespace raddle
