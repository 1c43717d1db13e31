// Applies patterns to a file with the greedy driver, as another compiler might,
// and fails unless they reach a fixed point. They are the graph patterns, or
// with a second argument those of `from-linalg` or `to-linalg`.

#include "raddle/Conversion/LinalgToRaddle/Passes.h"
#include "raddle/Conversion/RaddleToLinalg/Passes.h"
#include "raddle/Dialect/Raddle/Transforms/Passes.h"
#include "raddle/InitAll.h"
#include "raddle/Target/Chip.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace raddle;

int main(int argc, char **argv) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.loadAllAvailableDialects();
  auto module =
      argc >= 2 ? parseSourceFile<ModuleOp>(argv[1], &context) : nullptr;
  if (!module)
    return 1;

  RewritePatternSet patterns(&context);
  StringRef set = argc > 2 ? argv[2] : "";
  if (set == "from-linalg") {
    populateLinalgToRaddlePatterns(patterns);
  } else if (set == "to-linalg") {
    populateRaddleToLinalgPatterns(patterns);
  } else {
    populateDecomposeSdpaPatterns(patterns);
    populateExpandCompositesPatterns(patterns);
    populateFlattenFp8BatchPatterns(patterns);
    populateSplitReductionsPatterns(patterns,
                                    *lookupChip("sm_89", module->getLoc()));
  }
  if (failed(applyPatternsGreedily(*module, std::move(patterns))) ||
      failed(verify(*module)))
    return 1;
  module->print(llvm::outs());
  return 0;
}
