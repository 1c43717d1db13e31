#pragma once

#include "raddle/Artifact/Artifact.h"
#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/File.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"

namespace raddle {

/// What a tool throws once MLIR's diagnostics have said what is wrong.
struct Diagnosed {};

inline void orThrow(mlir::LogicalResult result) {
  if (failed(result))
    throw Diagnosed();
}

template <typename T>
T orThrow(mlir::FailureOr<T> result) {
  orThrow(mlir::LogicalResult(result));
  return std::move(*result);
}

template <typename T>
T orThrow(llvm::Expected<T> result) {
  if (!result)
    throw Error(toString(result.takeError()));
  return std::move(*result);
}

/// What MLIR's parser takes for `file`, which must outlive it. Throws `Error`
/// for text that is nested too deeply.
std::unique_ptr<llvm::MemoryBuffer> makeSourceBuffer(const InputFile &file);

/// A parsed module. While it lives, the diagnostics of its context go to
/// `log` with their source lines.
class Source {
public:
  /// Parses MLIR text or bytecode.
  explicit Source(InputFile file, llvm::raw_ostream &log = llvm::errs(),
                  bool allowsUnregistered = false);
  /// Parses the graph that `program` was compiled from. It borrows the weights.
  explicit Source(const artifact::Program &program);

  mlir::ModuleOp getModule() const { return *module; }

  /// Gives each `dense_resource` the data of the weight of its name.
  void borrow(std::span<const artifact::Weight> weights);

private:
  InputFile file;
  mlir::MLIRContext context;
  std::shared_ptr<llvm::SourceMgr> sources;
  mlir::SourceMgrDiagnosticHandler handler;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

} // namespace raddle
