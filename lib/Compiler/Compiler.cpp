#include "ExportPlan.h"

#include "raddle/Compiler/Pipeline.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Target/Ptx.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/Threading.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace raddle;

/// Writes the file `name` in `folder`, unless that is empty.
static LogicalResult dump(Location loc, StringRef folder, const Twine &name,
                          function_ref<void(raw_ostream &)> write) {
  if (folder.empty())
    return success();
  std::string path = (folder + "/" + name).str();
  llvm::Error error =
      llvm::errorCodeToError(llvm::sys::fs::create_directories(folder));
  if (!error)
    error = llvm::writeToOutput(path, [&](raw_ostream &stream) {
      write(stream);
      return llvm::Error::success();
    });
  if (error)
    return emitError(loc) << "cannot write " << path << ": "
                          << toString(std::move(error));
  return success();
}

LogicalResult raddle::lowerToNVVM(ModuleOp module,
                                  const CompileOptions &options) {
  if (!lookupChip(options.target, UnknownLoc::get(module.getContext())))
    return failure();
  // An op fails in each kernel that holds a copy of it.
  std::optional<std::pair<Location, std::string>> last;
  ScopedDiagnosticHandler dropRepeats(module.getContext(), [&](Diagnostic &d) {
    auto before = std::exchange(last, std::pair(d.getLocation(), d.str()));
    return success(d.getSeverity() == DiagnosticSeverity::Error &&
                   before == last);
  });
  for (auto [number, stage] : llvm::enumerate(loweringStages())) {
    PassManager pm(module.getContext());
    stage.build(pm, options);
    if (failed(pm.run(module)) ||
        failed(dump(module.getLoc(), options.dumpDir,
                    Twine(number + 1) + "-" + stage.name + ".mlir",
                    [&](raw_ostream &stream) { module.print(stream); })))
      return failure();
  }
  if (module.getOps<plan::FuncOp>().empty())
    return emitError(module.getLoc(), "there is no public function to compile");
  return success();
}

static const Chip *chipOf(ModuleOp lowered) {
  auto target =
      lowered->getAttrOfType<StringAttr>(plan::PlanDialect::kTargetAttr);
  return lookupChip(target ? target.getValue() : "", lowered.getLoc());
}

FailureOr<std::string> raddle::emitPtx(ModuleOp lowered) {
  const Chip *chip = chipOf(lowered);
  if (!chip)
    return failure();
  OwningOpRef<ModuleOp> merged = ModuleOp::create(lowered.getLoc());
  llvm::StringSet<> names;
  for (auto module : lowered.getOps<gpu::GPUModuleOp>())
    for (auto symbol : module.getOps<SymbolOpInterface>())
      if (names.insert(symbol.getName()).second)
        merged->push_back(symbol->clone());
  preparePtxTranslation(lowered.getContext());
  return translateToPtx(*merged, *chip);
}

FailureOr<std::string> raddle::emitCubin(ModuleOp lowered) {
  std::optional<std::string> ptxas = findPtxas();
  if (!ptxas)
    return emitError(UnknownLoc::get(lowered.getContext()))
           << "a cubin needs ptxas; put it on the PATH, or set CUDA_HOME or "
              "RADDLE_PTXAS";
  FailureOr<std::string> ptx = emitPtx(lowered);
  if (failed(ptx))
    return failure();
  return assemble(*ptxas, *ptx, *chipOf(lowered), lowered.getLoc());
}

FailureOr<artifact::Program> raddle::compile(ModuleOp module,
                                             const CompileOptions &options) {
  OwningOpRef<ModuleOp> lowered = module.clone();
  if (failed(lowerToNVVM(*lowered, options)))
    return failure();
  FailureOr<artifact::Program> program = exportPlan(*lowered);
  if (failed(program))
    return failure();

  const Chip &chip = *chipOf(*lowered);
  std::optional<std::string> ptxas =
      options.assemble ? findPtxas() : std::nullopt;
  auto modules = llvm::to_vector(lowered->getOps<gpu::GPUModuleOp>());
  auto generate = [&](size_t number) -> LogicalResult {
    artifact::Kernel &kernel = program->kernels[number];
    Location loc = modules[number].getLoc();
    FailureOr<std::string> ptx = translateToPtx(modules[number], chip);
    if (failed(ptx) ||
        failed(dump(loc, options.dumpDir, kernel.name + ".ptx",
                    [&](raw_ostream &stream) { stream << *ptx; })))
      return failure();
    kernel.ptx = std::move(*ptx);
    if (!ptxas)
      return success();
    FailureOr<std::string> cubin = assemble(*ptxas, kernel.ptx, chip, loc);
    kernel.cubin = cubin.value_or("");
    return cubin;
  };
  preparePtxTranslation(module.getContext());
  if (failed(failableParallelForEachN(module.getContext(), 0, modules.size(),
                                      generate)))
    return failure();

  llvm::raw_string_ostream source(program->source);
  module.print(source,
               OpPrintingFlags().enableDebugInfo().elideLargeResourceString(0));
  return program;
}
