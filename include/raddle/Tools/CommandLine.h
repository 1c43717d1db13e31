// What raddle-compile and raddle-run share of their command lines.

#pragma once

#include "raddle/Artifact/File.h"
#include "raddle/Compiler/Compiler.h"

#include "llvm/Support/CommandLine.h"

namespace raddle {

struct CommonFlags {
  CommonFlags();

  /// Calls `body` with the input, or with each of its parts. A part that fails
  /// does not keep the rest from their turn.
  void forEachPart(llvm::function_ref<void(InputFile)> body) const;
  /// Without the tuning file's entries, unless `readsTuning`.
  CompileOptions getCompileOptions(mlir::ModuleOp module,
                                   bool readsTuning = true) const;

  /// `--help` lists the options of this category alone.
  llvm::cl::OptionCategory category;
  llvm::cl::opt<std::string> path;
  llvm::cl::opt<std::string> target;
  llvm::cl::opt<AttentionMode> attention;
  llvm::cl::opt<bool> batchInvariant;
  llvm::cl::opt<std::string> dumpDir;
  llvm::cl::opt<std::string> tuning;
  llvm::cl::opt<bool> splitsInput;
  llvm::cl::opt<bool> allowsUnregistered;
  /// Set while the tool's body runs.
  mlir::TimingScope *timing = nullptr;
};

/// Whether the command line has `--mlir-pass-statistics`.
bool wantsStatistics();

/// Prints the error that is being handled, unless diagnostics have.
void reportCurrentError();

/// Parses the command line and calls `body`. Returns the exit status, which is
/// 1 if `body` throws.
int runTool(int argc, char **argv, CommonFlags &flags, const char *overview,
            llvm::function_ref<void()> body);

} // namespace raddle
