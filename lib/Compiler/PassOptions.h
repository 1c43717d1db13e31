#pragma once

#include "raddle/Compiler/Compiler.h"

#include "mlir/Pass/Pass.h"

namespace raddle {

/// The options that the passes and the pipeline of the whole lowering share.
/// `Owner` is a pass or a pipeline's options.
template <typename Owner>
struct LoweringFlags {
  template <typename T>
  using Option = typename Owner::template Option<T>;

  explicit LoweringFlags(Owner &owner)
      : target(owner, "target", llvm::cl::desc("The chip, such as sm_80")),
        attention(
            owner, "attention", llvm::cl::desc("How to compute attention"),
            llvm::cl::init(AttentionMode::Fused),
            llvm::cl::values(
                clEnumValN(AttentionMode::Fused, "fused", "As one kernel"),
                clEnumValN(AttentionMode::Decomposed, "decomposed",
                           "As two GEMMs and a softmax"))),
        batchInvariant(
            owner, "batch-invariant",
            llvm::cl::desc("Give each row the same bits in every batch")),
        tuning(owner, "tuning",
               llvm::cl::desc("A file from raddle-run --tune")) {}

  void show(const CompileOptions &options) {
    target = options.target;
    attention = options.attention;
    batchInvariant = options.batchInvariant;
    tuning = options.tuning.path;
  }

  llvm::Error applyTo(CompileOptions &options) const {
    options.target = target;
    options.attention = attention;
    options.batchInvariant = batchInvariant;
    if (tuning == options.tuning.path)
      return llvm::Error::success();
    return Tuning::read(tuning).moveInto(options.tuning);
  }

  Option<std::string> target;
  Option<AttentionMode> attention;
  Option<bool> batchInvariant;
  Option<std::string> tuning;
};

/// A pass on a module that takes `CompileOptions`. It prints those that its
/// flags can state, so that its pipeline can be parsed again.
template <typename Derived>
class LoweringPass
    : public mlir::PassWrapper<Derived, mlir::OperationPass<mlir::ModuleOp>> {
public:
  using mlir::Pass::Option;

  mlir::LogicalResult
  initializeOptions(llvm::StringRef text,
                    llvm::function_ref<mlir::LogicalResult(const llvm::Twine &)>
                        refuse) override {
    if (failed(mlir::Pass::initializeOptions(text, refuse)))
      return mlir::failure();
    if (llvm::Error error = flags.applyTo(options))
      return refuse(toString(std::move(error)));
    return mlir::success();
  }

private:
  friend Derived;
  explicit LoweringPass(CompileOptions given = {}) : options(std::move(given)) {
    flags.show(options);
  }
  LoweringPass(const LoweringPass &other) : LoweringPass(other.options) {}

  CompileOptions options;
  LoweringFlags<LoweringPass> flags{*this};
};

} // namespace raddle
