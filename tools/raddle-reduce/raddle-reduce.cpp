// mlir-reduce with Raddle's dialects, and a pass that can shrink a graph.

#include "Everything.h"
#include "Shrink.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Reducer/Tester.h"
#include "mlir/Tools/mlir-reduce/MlirReduceMain.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;

namespace {

struct Shrink : PassWrapper<Shrink, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Shrink)

  Shrink() = default;
  Shrink(const Shrink &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "shrink"; }
  StringRef getDescription() const override {
    return "Take out the functions and ops that a failure does not need";
  }
  void runOnOperation() override {
    Location nowhere = UnknownLoc::get(&getContext());
    if (!llvm::sys::fs::can_execute(test)) {
      emitError(nowhere) << "the test '" << test << "' is not an executable";
      return signalPassFailure();
    }
    Tester tester(test, arguments);
    auto fails = [&](ModuleOp module) {
      return tester.isInteresting(module).first ==
             Tester::Interestingness::True;
    };
    if (!fails(getOperation())) {
      emitError(nowhere) << "the test gives status 0 for the whole file, so "
                            "there is no failure to keep";
      return signalPassFailure();
    }
    raddle::shrink(getOperation(), fails);
  }

  Option<std::string> test{
      *this, "test",
      llvm::cl::desc("A program whose status is not 0 if a file still fails")};
  ListOption<std::string> arguments{
      *this, "test-arg", llvm::cl::desc("Its arguments before the file")};
};

} // namespace

int main(int argc, char **argv) {
  DialectRegistry registry;
  raddle::registerEveryDialect(registry);
  raddle::registerEveryPass();
  PassRegistration<Shrink>();
  MLIRContext context(registry);
  return failed(mlirReduceMain(argc, argv, context));
}
