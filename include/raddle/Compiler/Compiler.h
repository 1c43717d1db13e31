#pragma once

#include "raddle/Artifact/Artifact.h"
#include "raddle/Target/Tuning.h"

#include "mlir/IR/BuiltinOps.h"

#include <functional>
#include <string>

namespace mlir {
class PassManager;
class TimingScope;
} // namespace mlir

namespace raddle {

enum class AttentionMode : uint8_t { Fused, Decomposed };

struct CompileOptions {
  /// Empty for that of IR from an earlier stage, else for sm_90a, whatever GPU
  /// is present. `compile` also takes several, between commas.
  std::string target;
  AttentionMode attention = AttentionMode::Fused;
  /// Whether every function gets `raddle.batch_invariant`.
  bool batchInvariant = false;
  /// A folder that receives the IR after each stage; empty for none.
  std::string dumpDir;
  /// Whether to run ptxas, if there is one. The simulator needs only PTX.
  bool assemble = true;
  /// Whether an op that Raddle cannot compile is left to a host compiler. If
  /// not, it is an error.
  bool mixed = true;
  /// Whether Raddle takes the linalg ops that it knows.
  bool linalg = true;
  /// Schedules that replace the cost model's.
  Tuning tuning;
  /// Called, on any thread, for each finished kernel, with the number of all.
  std::function<void(size_t kernels)> onKernel;
  /// Called with the IR after each stage.
  std::function<void(llvm::StringRef stage, mlir::ModuleOp)> onStage;
  /// Called, on any thread, with what `ptxas --verbose` says of each kernel.
  std::function<void(llvm::StringRef kernel, llvm::StringRef log)> onAssembled;
  /// The files that the caller reads and writes, which no dump may replace.
  std::vector<std::string> inputPaths, outputPaths;
  /// Whether `compile` leaves each kernel as a draft, whose `ptx` is still its
  /// IR in the tile dialect. `finishKernels` makes code of those that are
  /// needed.
  bool draftsKernels = false;
  /// Whether several kernels may share a launch.
  bool joinsLaunches = true;
  /// Called with each pass manager before it runs.
  std::function<mlir::LogicalResult(mlir::PassManager &)> configurePasses;
  /// Receives the times of the passes and of code generation.
  mlir::TimingScope *timing = nullptr;
};

/// Lowers `module`, in place and from any stage, to a plan and NVVM kernels. If
/// it has a host's code too, they are in the nested module that `graphModuleOf`
/// finds.
mlir::LogicalResult lowerToNVVM(mlir::ModuleOp module,
                                const CompileOptions &options);

/// The kernels of a lowered module, as one PTX module.
mlir::FailureOr<std::string> emitPtx(mlir::ModuleOp lowered);

/// The kernels of a lowered module, as one cubin. Needs ptxas.
mlir::FailureOr<std::string> emitCubin(mlir::ModuleOp lowered);

/// Compiles the public graphs of `module`, and Raddle's parts of its other
/// functions, and leaves it unchanged. The program's weights may point into the
/// module's context. Without ptxas the kernels have no cubin. Failures are
/// reported as diagnostics. The program names source files as `shortenPath`
/// does.
mlir::FailureOr<artifact::Program> compile(mlir::ModuleOp module,
                                           const CompileOptions &options);

/// The bytes of an .rdl file. An invalid program gives an error at `loc`.
mlir::FailureOr<std::string> serialize(const artifact::Program &program,
                                       mlir::Location loc);

/// Runs `pm` with the instruments of `options`.
mlir::LogicalResult runPasses(mlir::PassManager &pm, mlir::ModuleOp module,
                              const CompileOptions &options);

mlir::TimingScope timeCodeGeneration(const CompileOptions &options);

/// The code of the drafts that `module` holds, in their order. Of each kernel
/// it gives only the name, the PTX and the cubin.
mlir::FailureOr<std::vector<artifact::Kernel>>
finishKernels(mlir::ModuleOp module, const CompileOptions &options);

/// Like `compile` with `mixed`, but also takes what it compiles out of
/// `module`. Each function of the program leaves a declaration of its name,
/// marked `plan.compiled`. There may be none. On failure `module` is unchanged.
mlir::FailureOr<artifact::Program> compileParts(mlir::ModuleOp module,
                                                CompileOptions options);

} // namespace raddle
