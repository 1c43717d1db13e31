#include "ExportPlan.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/File.h"
#include "raddle/Artifact/Format.h"
#include "raddle/Artifact/Variants.h"
#include "raddle/Compiler/Pipeline.h"
#include "raddle/Compiler/SourcePaths.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"
#include "raddle/Outline/Passes.h"
#include "raddle/Target/Ptx.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Threading.h"
#include "mlir/Support/Timing.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace raddle;

/// Writes the file `name` into the folder for dumps, if there is one.
static LogicalResult dump(Location loc, const CompileOptions &options,
                          const Twine &name,
                          function_ref<void(raw_ostream &)> write) {
  StringRef folder = options.dumpDir;
  if (folder.empty())
    return success();
  if (std::error_code error = llvm::sys::fs::create_directories(folder))
    return emitError(loc) << folder << ": cannot create: " << error.message();
  std::string text;
  llvm::raw_string_ostream stream(text);
  write(stream);
  try {
    std::vector<std::string> outputs = options.outputPaths;
    outputs.push_back((folder + "/" + name).str());
    checkOutputsAreDistinct(outputs, options.inputPaths);
    OutputFile file(outputs.back());
    file.write(text);
    file.commit();
  } catch (const Error &error) {
    return emitError(loc) << std::string(error.what());
  }
  return success();
}

LogicalResult raddle::runPasses(PassManager &pm, ModuleOp module,
                                const CompileOptions &options) {
  if (options.configurePasses && failed(options.configurePasses(pm)))
    return failure();
  if (options.timing)
    pm.enableTiming(*options.timing);
  return pm.run(module);
}

TimingScope raddle::timeCodeGeneration(const CompileOptions &options) {
  return options.timing ? options.timing->nest("PTX and cubins")
                        : TimingScope();
}

static LogicalResult importGraphs(ModuleOp module,
                                  const CompileOptions &options) {
  if (lookupChips(options.target, UnknownLoc::get(module.getContext())).empty())
    return failure();
  if (isLowered(graphModuleOf(module)))
    return success();
  // With no host to hand them to, the symbols that no function uses just go.
  if (!options.mixed)
    for (auto symbol : llvm::to_vector(module.getOps<SymbolOpInterface>()))
      if (!isa<func::FuncOp>(*symbol) && symbol.getNameAttr() &&
          symbol.symbolKnownUseEmpty(module))
        symbol.erase();
  PassManager pm(module.getContext());
  buildImportPipeline(pm, options);
  return runPasses(pm, module, options);
}

static LogicalResult lowerGraphs(ModuleOp module, CompileOptions options) {
  if (failed(resumeTarget(module, options)))
    return failure();
  const Chip *chip = lookupChip(options.target, module.getLoc());
  if (!chip)
    return failure();
  // So that a dump of any stage resumes for the same target.
  module->setAttr(plan::PlanDialect::kTargetAttr,
                  StringAttr::get(module.getContext(), chip->name));
  // An op fails in each kernel that holds a copy of it.
  std::optional<std::pair<Location, std::string>> last;
  ScopedDiagnosticHandler dropRepeats(module.getContext(), [&](Diagnostic &d) {
    auto before = std::exchange(last, std::pair(d.getLocation(), d.str()));
    return success(d.getSeverity() == DiagnosticSeverity::Error &&
                   before == last);
  });
  ArrayRef<Stage> stages = stagesLeftFor(module);
  size_t number = loweringStages().size() - stages.size();
  for (const Stage &stage : stages.drop_back(options.draftsKernels)) {
    PassManager pm(module.getContext());
    stage.build(pm, options);
    ++number;
    if (failed(runPasses(pm, module, options)) ||
        failed(dump(module.getLoc(), options,
                    Twine(number) + "-" + stage.name + ".mlir",
                    [&](raw_ostream &stream) { module.print(stream); })))
      return failure();
    if (options.onStage)
      options.onStage(stage.name, module);
  }
  return success();
}

static LogicalResult reportEmpty(ModuleOp module) {
  return emitError(module.getLoc(), "there is no public function to compile");
}

LogicalResult raddle::lowerToNVVM(ModuleOp module,
                                  const CompileOptions &options) {
  if (failed(importGraphs(module, options)))
    return failure();
  ModuleOp graphs = graphModuleOf(module);
  if (failed(lowerGraphs(graphs, options)))
    return failure();
  return graphs.getOps<plan::FuncOp>().empty() ? reportEmpty(module)
                                               : success();
}

static const Chip *chipOf(ModuleOp lowered) {
  auto target =
      lowered->getAttrOfType<StringAttr>(plan::PlanDialect::kTargetAttr);
  return lookupChip(target ? target.getValue() : "", lowered.getLoc());
}

FailureOr<std::string> raddle::emitPtx(ModuleOp lowered) {
  lowered = graphModuleOf(lowered);
  const Chip *chip = chipOf(lowered);
  if (!chip)
    return failure();
  for (auto binary : lowered.getOps<gpu::BinaryOp>())
    return binary.emitOpError() << "is a binary already, and gives no PTX";
  OwningOpRef<ModuleOp> merged = ModuleOp::create(lowered.getLoc());
  llvm::StringSet<> names;
  for (auto module : lowered.getOps<gpu::GPUModuleOp>())
    for (auto symbol : module.getOps<SymbolOpInterface>())
      if (names.insert(symbol.getName()).second)
        merged->push_back(symbol->clone());
  shortenPaths(*merged);
  preparePtxTranslation(lowered.getContext());
  return translateToPtx(*merged, *chip);
}

FailureOr<std::string> raddle::emitCubin(ModuleOp lowered) {
  std::optional<std::string> ptxas = findPtxas();
  if (!ptxas)
    return emitError(UnknownLoc::get(lowered.getContext()))
           << "a cubin needs ptxas; " << kPtxasAdvice;
  FailureOr<std::string> ptx = emitPtx(lowered);
  if (failed(ptx))
    return failure();
  return assemble(*ptxas, *ptx, *chipOf(graphModuleOf(lowered)),
                  lowered.getLoc());
}

/// Makes a resource of each large weight that `module` spells out, so that the
/// artifact does not hold it a second time, as text.
static void nameWeights(ModuleOp module, artifact::Program &program) {
  constexpr size_t kLargeBytes = 1024;
  DenseMap<const void *, artifact::Weight *> unnamed;
  for (artifact::Weight &weight : program.weights)
    if (weight.name.empty() && weight.data.size() > kLargeBytes)
      unnamed[weight.data.data()] = &weight;
  auto &resources =
      DenseResourceElementsHandle::getManagerInterface(module.getContext());
  DenseMap<Attribute, DenseResourceElementsAttr> named;
  auto name = [&](TypedAttr value) -> TypedAttr {
    auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value);
    artifact::Weight *weight =
        dense ? unnamed.lookup(dense.getRawData().data()) : nullptr;
    if (!weight)
      return value;
    DenseResourceElementsAttr &resource = named[dense];
    if (!resource) {
      resource = DenseResourceElementsAttr::get(dense.getType(),
                                                resources.insert("constant"));
      weight->name = resource.getRawHandle().getKey();
    }
    return resource;
  };
  module.walk([&](arith::ConstantOp constant) {
    constant.setValueAttr(name(constant.getValue()));
  });
  constexpr StringLiteral kInitial = RaddleDialect::kInitialValueAttr;
  for (auto function : module.getOps<func::FuncOp>())
    for (unsigned number : llvm::seq(function.getNumArguments()))
      if (auto value = function.getArgAttrOfType<TypedAttr>(number, kInitial))
        function.setArgAttr(number, kInitial, name(value));
}

/// Gives `kernels` the PTX and the cubins of the modules in `lowered`.
static LogicalResult generateCode(ModuleOp lowered, const Chip &chip,
                                  const CompileOptions &options,
                                  MutableArrayRef<artifact::Kernel> kernels) {
  std::optional<std::string> ptxas =
      options.assemble ? findPtxas() : std::nullopt;
  auto modules = llvm::to_vector(lowered.getOps<gpu::GPUModuleOp>());
  auto generate = [&](size_t number) -> LogicalResult {
    artifact::Kernel &kernel = kernels[number];
    Location loc = modules[number].getLoc();
    shortenPaths(modules[number]);
    FailureOr<std::string> ptx = translateToPtx(modules[number], chip);
    if (failed(ptx) ||
        failed(dump(loc, options, kernel.name + ".ptx",
                    [&](raw_ostream &stream) { stream << *ptx; })))
      return failure();
    kernel.ptx = std::move(*ptx);
    std::string log;
    FailureOr<std::string> cubin =
        ptxas ? assemble(*ptxas, kernel.ptx, chip, loc,
                         options.onAssembled ? &log : nullptr)
              : std::string();
    kernel.cubin = cubin.value_or("");
    if (options.onAssembled)
      options.onAssembled(kernel.name, log);
    if (options.onKernel)
      options.onKernel(modules.size());
    return cubin;
  };
  TimingScope timing = timeCodeGeneration(options);
  preparePtxTranslation(lowered.getContext());
  return failableParallelForEachN(lowered.getContext(), 0, modules.size(),
                                  generate);
}

static void printDrafts(ModuleOp lowered,
                        MutableArrayRef<artifact::Kernel> kernels) {
  for (auto [module, kernel] : llvm::zip_equal(
           llvm::to_vector(lowered.getOps<gpu::GPUModuleOp>()), kernels)) {
    shortenPaths(module);
    // With a local scope it has no aliases, so drafts can be joined as text.
    llvm::raw_string_ostream stream(kernel.ptx);
    module->print(
        stream,
        OpPrintingFlags().enableDebugInfo().assumeVerified().useLocalScope());
  }
}

FailureOr<std::vector<artifact::Kernel>>
raddle::finishKernels(ModuleOp module, const CompileOptions &options) {
  std::vector<artifact::Kernel> kernels;
  for (auto draft : module.getOps<gpu::GPUModuleOp>())
    kernels.push_back({.name = draft.getName().str()});
  PassManager pm(module.getContext());
  loweringStages().back().build(pm, options);
  const Chip *chip = lookupChip(options.target, module.getLoc());
  if (!chip || failed(pm.run(module)) ||
      failed(generateCode(module, *chip, options, kernels)))
    return failure();
  return kernels;
}

static FailureOr<artifact::Program>
compileForOneTarget(ModuleOp module, const CompileOptions &options) {
  OwningOpRef<ModuleOp> lowered = module.clone();
  if (failed(lowerGraphs(*lowered, options)))
    return failure();
  FailureOr<artifact::Program> program = exportPlan(*lowered);
  if (failed(program))
    return failure();

  if (options.draftsKernels)
    printDrafts(*lowered, program->kernels);
  else if (failed(generateCode(*lowered, *chipOf(*lowered), options,
                               program->kernels)))
    return failure();
  return program;
}

static FailureOr<artifact::Program>
compileForEachTarget(ModuleOp module, const CompileOptions &options) {
  if (!StringRef(options.target).contains(','))
    return compileForOneTarget(module, options);
  FailureOr<artifact::Program> all = failure();
  for (const Chip *chip : lookupChips(options.target, module.getLoc())) {
    CompileOptions own = options;
    own.target = chip->name;
    if (!own.dumpDir.empty())
      own.dumpDir += "/" + own.target;
    FailureOr<artifact::Program> program = compileForOneTarget(module, own);
    if (failed(program))
      return failure();
    if (failed(all))
      all = std::move(program);
    else
      artifact::addVariant(*all, std::move(*program));
  }
  return all;
}

static FailureOr<artifact::Program>
compileGraphs(ModuleOp module, const CompileOptions &options) {
  FailureOr<artifact::Program> program = compileForEachTarget(module, options);
  if (failed(program) || isLowered(module))
    return program;
  nameWeights(module, *program);
  shortenPaths(module);
  llvm::raw_string_ostream source(program->source);
  module.print(source,
               OpPrintingFlags().enableDebugInfo().elideLargeResourceString(0));
  return program;
}

FailureOr<std::string> raddle::serialize(const artifact::Program &program,
                                         Location loc) try {
  return artifact::toBytes(program);
} catch (const Error &error) {
  return emitError(loc) << std::string(error.what());
}

/// Takes `graphs` out of its parent, since only a root is printed with its
/// resources.
static OwningOpRef<ModuleOp> detach(ModuleOp graphs) {
  graphs->remove();
  graphs->removeAttr(kGraphModuleAttr);
  return graphs;
}

FailureOr<artifact::Program> raddle::compile(ModuleOp module,
                                             const CompileOptions &options) {
  OwningOpRef<ModuleOp> copy = module.clone();
  if (failed(importGraphs(*copy, options)))
    return failure();
  if (ModuleOp graphs = graphModuleOf(*copy); graphs != *copy)
    copy = detach(graphs);
  FailureOr<artifact::Program> program = compileGraphs(*copy, options);
  if (succeeded(program) && program->functions.empty())
    return reportEmpty(module);
  return program;
}

FailureOr<artifact::Program> raddle::compileParts(ModuleOp module,
                                                  CompileOptions options) {
  options.mixed = true;
  OwningOpRef<ModuleOp> host = module.clone();
  if (failed(importGraphs(*host, options)))
    return failure();
  FailureOr<ModuleOp> graphs = isolateGraphs(*host);
  if (failed(graphs))
    return failure();
  FailureOr<artifact::Program> program =
      compileGraphs(*detach(*graphs), options);
  if (succeeded(program))
    module.getBodyRegion().takeBody(host->getBodyRegion());
  return program;
}
