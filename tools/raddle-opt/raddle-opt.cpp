// mlir-opt with Raddle's passes, which reads and writes files as the other
// tools do.

#include "Everything.h"

#include "raddle/Compiler/Pipeline.h"
#include "raddle/Support/PassReports.h"
#include "raddle/Tools/CommandLine.h"
#include "raddle/Tools/Source.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

#include <csignal>

using namespace raddle;

int main(int argc, char **argv) try {
  llvm::InitLLVM init(argc, argv);
  std::signal(SIGXFSZ, SIG_IGN);
  mlir::DialectRegistry registry;
  registerEveryDialect(registry);
  registerEveryPass();
  auto [from, to] = mlir::registerAndParseCLIOptions(
      argc, argv, "Runs Raddle's and MLIR's passes on an .mlir file\n",
      registry);
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  config.setPassPipelineSetupFn([given = config](mlir::PassManager &pm) {
    guardUpstreamPasses(pm);
    if (wantsStatistics())
      printStatisticsOf(pm);
    return given.setupPassPipeline(pm);
  });
  if (config.shouldShowDialects() || config.shouldListPasses())
    from = "/dev/null";

  InputFile input = readFile(from);
  std::string text;
  llvm::raw_string_ostream stream(text);
  bool hasPassed = succeeded(
      mlir::MlirOptMain(stream, makeSourceBuffer(input), registry, config));
  // The good parts of a split input are still of use on standard output.
  if (hasPassed || to == "-") {
    OutputFile output(to);
    output.write(text);
    output.commit();
  }
  return hasPassed ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception &error) {
  llvm::WithColor::error(llvm::errs(), "raddle-opt") << error.what() << "\n";
  return EXIT_FAILURE;
}
