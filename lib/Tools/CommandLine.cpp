#include "raddle/Tools/CommandLine.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Format.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/InitAll.h"
#include "raddle/Outline/Passes.h"
#include "raddle/Runtime/Device.h"
#include "raddle/Support/PassReports.h"
#include "raddle/Target/Chip.h"
#include "raddle/Target/Ptx.h"
#include "raddle/Tools/Source.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "mlir/Support/ToolUtilities.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/WithColor.h"

#include <csignal>
#include <new>

using namespace raddle;
namespace cl = llvm::cl;

static llvm::StringRef describeTargets() {
  static const std::string text =
      "The chip: " + listChips([](const Chip &) { return true; }) +
      ".\nThe default is the GPU that is present, else sm_90a.\nAn artifact "
      "may have several, between commas";
  return text;
}

/// The best target for the first GPU that has one; else the compiler's default.
static std::string findPresentTarget() {
  for (int capability : runtime::listGpus())
    if (const Chip *chip = bestChipFor(capability))
      return chip->name.str();
  return "";
}

CommonFlags::CommonFlags()
    : category("Raddle options"),
      path(cl::Positional, cl::desc("FILE"), cl::init("-"), cl::cat(category)),
      target("target", cl::desc(describeTargets()), cl::value_desc("chip"),
             cl::cat(category)),
      attention("attention", cl::desc("How raddle.sdpa is compiled"),
                cl::values(clEnumValN(AttentionMode::Fused, "fused",
                                      "As one kernel (the default)"),
                           clEnumValN(AttentionMode::Decomposed, "decomposed",
                                      "As two GEMMs and a softmax")),
                cl::init(AttentionMode::Fused), cl::cat(category)),
      batchInvariant("batch-invariant",
                     cl::desc("Give each row the same bits in every batch"),
                     cl::cat(category)),
      dumpDir("dump-dir", cl::desc("Write the IR after each stage here"),
              cl::value_desc("folder"), cl::cat(category)),
      tuning("tuning",
             cl::desc("Use the schedules that raddle-run --tune wrote"),
             cl::value_desc("file"), cl::cat(category)),
      splitsInput(
          "split-input-file",
          cl::desc("Take each part between lines of // ----- by itself"),
          cl::cat(category)),
      allowsUnregistered(
          "allow-unregistered-dialect",
          cl::desc("Parse ops and attributes of unknown dialects"),
          cl::cat(category)) {}

static std::string toolName;

void raddle::reportCurrentError() {
  auto report = [](const char *message) {
    llvm::outs().flush();
    llvm::WithColor::error(llvm::errs(), toolName) << message << "\n";
  };
  try {
    throw;
  } catch (const Diagnosed &) {
    llvm::outs().flush();
  } catch (const std::bad_alloc &) {
    report("out of host memory");
  } catch (const std::exception &error) {
    report(error.what());
  }
}

bool raddle::wantsStatistics() {
  cl::Option *flag = cl::getRegisteredOptions().lookup("mlir-pass-statistics");
  return flag && static_cast<cl::opt<bool> *>(flag)->getValue();
}

void CommonFlags::forEachPart(llvm::function_ref<void(InputFile)> body) const {
  if (!path.getNumOccurrences() && llvm::sys::Process::StandardInIsUserInput())
    throw Error("no input file; --help shows the usage");
  if (splitsInput && !dumpDir.empty())
    throw Error("--split-input-file cannot go with --dump-dir");
  InputFile file = readFile(path);
  if (!splitsInput || artifact::isArtifact(file) ||
      mlir::isBytecode({file.text(), file.name}))
    return body(std::move(file));
  bool hasFailed = false;
  size_t line = 0;
  for (llvm::StringRef part :
       llvm::split(file.text(), mlir::kDefaultSplitMarker)) {
    // Each part keeps its line numbers, and drops the rest of the marker's
    // line.
    std::string text = std::string(line, '\n') +
                       (part.data() == file.text().data() ? "" : "//") +
                       part.str();
    line += part.count('\n');
    try {
      body({file.name, std::as_bytes(std::span(text))});
    } catch (...) {
      reportCurrentError();
      hasFailed = true;
    }
  }
  orThrow(mlir::failure(hasFailed));
}

static mlir::LogicalResult applyMlirFlags(mlir::PassManager &pm) {
  if (wantsStatistics())
    printStatisticsOf(pm);
  return mlir::applyPassManagerCLOptions(pm);
}

CompileOptions CommonFlags::getCompileOptions(mlir::ModuleOp module,
                                              bool readsTuning) const {
  bool isSettled = !target.empty() || graphModuleOf(module)->hasAttr(
                                          plan::PlanDialect::kTargetAttr);
  return {.target = isSettled ? target.getValue() : findPresentTarget(),
          .attention = attention,
          .batchInvariant = batchInvariant,
          .dumpDir = dumpDir,
          .tuning = readsTuning && tuning.getNumOccurrences()
                        ? orThrow(Tuning::read(tuning))
                        : Tuning(),
          .configurePasses = applyMlirFlags,
          .timing = timing};
}

int raddle::runTool(int argc, char **argv, CommonFlags &flags,
                    const char *overview, llvm::function_ref<void()> body) {
  llvm::InitLLVM init(argc, argv);
  llvm::setBugReportMsg("Raddle crashed. Please report this with the input.\n");
  // LLVM takes these two for crashes, but they only mean too large a request.
  std::set_new_handler(nullptr);
  std::signal(SIGXFSZ, SIG_IGN);
  // Some of MLIR's flags name passes.
  registerPasses();
  mlir::registerAsmPrinterCLOptions();
  mlir::registerDefaultTimingManagerCLOptions();
  mlir::registerMLIRContextCLOptions();
  mlir::registerPassManagerCLOptions();
  cl::HideUnrelatedOptions(flags.category);
  cl::SetVersionPrinter([](llvm::raw_ostream &out) {
    out << "Raddle " RADDLE_VERSION "\n";
    if (std::optional<std::string> ptxas = findPtxas())
      out << "ptxas: " << *ptxas << "\n";
  });
  cl::ParseCommandLineOptions(argc, argv, overview);

  toolName = llvm::sys::path::filename(argv[0]);
  mlir::DefaultTimingManager timer;
  mlir::applyDefaultTimingManagerCLOptions(timer);
  mlir::TimingScope timing = timer.getRootScope();
  llvm::SaveAndRestore timed(flags.timing,
                             timer.isEnabled() ? &timing : nullptr);
  try {
    body();
    return 0;
  } catch (...) {
    reportCurrentError();
    return 1;
  }
}
