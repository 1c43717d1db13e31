#include "raddle/Compiler/Pipeline.h"

#include "Limits.h"
#include "PassOptions.h"
#include "raddle/Conversion/LinalgToRaddle/Passes.h"
#include "raddle/Conversion/RaddleToPlan/Passes.h"
#include "raddle/Conversion/TileToNVVM/Passes.h"
#include "raddle/Dialect/Plan/Passes.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Dialect/Raddle/Transforms/Passes.h"
#include "raddle/Outline/Passes.h"
#include "raddle/Scheduling/Passes.h"
#include "raddle/Target/Chip.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Transforms/Inliner.h"
#include "mlir/Transforms/InliningUtils.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace raddle;

namespace {

/// A graph has no calls at run time, so `no_inline` cannot be followed.
/// Upstream's pass splits the caller's block at every call, which takes
/// quadratic time, so this one first inlines each callee of one block in a
/// block of its own.
struct InlineCalls : PassWrapper<InlineCalls, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(InlineCalls)

  StringRef getArgument() const override { return "raddle-inline-calls"; }
  StringRef getDescription() const override {
    return "Inline all calls, and change nothing else";
  }
  void runOnOperation() override {
    getOperation().walk([](func::FuncOp op) { op.setNoInline(false); });
    SmallVector<func::CallOp> pending;
    auto note = [&](func::CallOp call) {
      call.setNoInline(false);
      pending.push_back(call);
    };
    getOperation().walk(note);
    SymbolTableCollection symbols;
    InlinerInterface interface(&getContext());
    InlinerConfig config;
    while (!pending.empty()) {
      func::CallOp call = pending.pop_back_val();
      auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(
          call, call.getCalleeAttr());
      if (!callee || !callee.getBody().hasOneBlock())
        continue;
      Block *home = call->getBlock();
      Block::iterator next = std::next(call->getIterator());
      Block &alone = home->getParent()->emplaceBlock();
      call->moveBefore(&alone, alone.end());
      if (succeeded(inlineCall(interface, config.getCloneCallback(), call,
                               callee, &callee.getBody()))) {
        call.erase();
        alone.walk(note);
      }
      home->getOperations().splice(next, alone.getOperations());
      alone.erase();
    }
    // Its text could not say that it simplifies nothing, so it runs from here.
    OpPassManager upstream(ModuleOp::getOperationName());
    upstream.addPass(createInlinerPass(
        {}, /*defaultPipelineBuilder=*/[](OpPassManager &) {}));
    if (failed(runPipeline(upstream, getOperation())))
      signalPassFailure();
  }
};

struct ReportRefusals : PassWrapper<ReportRefusals, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReportRefusals)

  StringRef getArgument() const override { return "raddle-report-refusals"; }
  StringRef getDescription() const override {
    return "Say why the linalg ops that are left were not converted";
  }
  void runOnOperation() override {
    markAllAnalysesPreserved();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() && failed(reportRefusals(function)))
        signalPassFailure();
  }
};

struct MarkBatchInvariant
    : PassWrapper<MarkBatchInvariant, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(MarkBatchInvariant)

  StringRef getArgument() const override {
    return "raddle-mark-batch-invariant";
  }
  StringRef getDescription() const override {
    return "Give each function raddle.batch_invariant";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<RaddleDialect>();
  }
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      function->setAttr(RaddleDialect::kBatchInvariantAttr,
                        UnitAttr::get(&getContext()));
  }
};

} // namespace

static void buildInlining(OpPassManager &pm) {
  pm.addPass(std::make_unique<InlineCalls>());
  pm.addPass(createSymbolDCEPass());
}

static void buildGraphStage(OpPassManager &pm, const CompileOptions &options) {
  buildInlining(pm);
  pm.addPass(std::make_unique<ReportRefusals>());
  if (options.batchInvariant)
    pm.addPass(std::make_unique<MarkBatchInvariant>());
  pm.addPass(createCountFlops());
  if (options.attention == AttentionMode::Decomposed)
    pm.addPass(createDecomposeSdpa());
  else
    pm.addPass(createRecognizeSdpa());
  pm.addPass(createFitToChip({options.target}));
  pm.addPass(createFlattenFp8Batch());
  pm.addPass(createCSEPass());
  pm.addPass(createSplitReductions({.target = options.target}));
  pm.addPass(createCSEPass());
}

static void buildKernelStage(OpPassManager &pm, const CompileOptions &options) {
  pm.addPass(createFuse({options.target}));
  if (!options.tuning.chips.empty())
    pm.addPass(createApplyTuning(options.target, options.tuning));
  pm.addPass(createChooseSchedules({options.target}));
}

static void buildPacking(OpPassManager &pm, const CompileOptions &) {
  pm.addNestedPass<plan::FuncOp>(plan::createPackWorkspace());
}

static void buildTileStage(OpPassManager &pm, const CompileOptions &options) {
  pm.addPass(
      createConvertRaddleToPlan({options.target, options.joinsLaunches}));
  buildPacking(pm, options);
  pm.addPass(createCSEPass());
}

static void buildNVVMStage(OpPassManager &pm, const CompileOptions &) {
  pm.addNestedPass<gpu::GPUModuleOp>(createConvertTileToNVVM());
}

ArrayRef<Stage> raddle::loweringStages() {
  static constexpr Stage kStages[] = {{"graph", buildGraphStage},
                                      {"kernels", buildKernelStage},
                                      {"tiles", buildTileStage},
                                      {"nvvm", buildNVVMStage}};
  return kStages;
}

ArrayRef<Stage> raddle::stagesLeftFor(ModuleOp graphs) {
  // The first two stages leave alone what they have made.
  static constexpr Stage kAfterPlans[] = {{"tiles", buildPacking},
                                          {"nvvm", buildNVVMStage}};
  return isLowered(graphs) ? kAfterPlans : loweringStages();
}

LogicalResult raddle::resumeTarget(ModuleOp graphs, CompileOptions &options) {
  auto noted =
      graphs->getAttrOfType<StringAttr>(plan::PlanDialect::kTargetAttr);
  if (noted && options.target.empty())
    options.target = noted.str();
  if (!isLowered(graphs))
    return success();
  if (!noted)
    return graphs.emitOpError() << "has plans, so it needs the attribute "
                                << plan::PlanDialect::kTargetAttr;
  if (noted != options.target)
    return emitError(graphs.getLoc())
           << "the kernels are written for " << noted.strref() << ", not for "
           << options.target;
  return success(lookupChip(noted, graphs.getLoc()) != nullptr);
}

void raddle::buildFusionPipeline(OpPassManager &pm,
                                 const CompileOptions &options) {
  buildGraphStage(pm, options);
  pm.addPass(createFuse({options.target}));
}

void raddle::buildImportPipeline(OpPassManager &pm,
                                 const CompileOptions &options) {
  // Front ends put parts of a softmax or a norm into functions of their own.
  if (options.linalg && !options.mixed) {
    pm.addPass(createCheckLimits());
    buildInlining(pm);
  }
  if (options.linalg)
    pm.addPass(createConvertLinalgToRaddle());
  if (options.mixed) {
    pm.addPass(createOutline());
    pm.addPass(createIsolateGraphs());
  }
  pm.addPass(createCheckLimits());
}

namespace {

/// Runs the stages on the graphs alone, whether or not they are nested.
struct LowerGraphs : LoweringPass<LowerGraphs> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerGraphs)

  explicit LowerGraphs(const CompileOptions &given = {})
      : LoweringPass(given) {}

  StringRef getArgument() const override { return "raddle-lower-graphs"; }
  StringRef getDescription() const override {
    return "Run the stages that are left on the module of graphs";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    build(loweringStages(), options).getDependentDialects(registry);
  }
  void runOnOperation() override {
    ModuleOp graphs = graphModuleOf(getOperation());
    CompileOptions resumed = options;
    if (failed(resumeTarget(graphs, resumed)))
      return signalPassFailure();
    OpPassManager stages = build(stagesLeftFor(graphs), resumed);
    if (failed(runPipeline(stages, graphs)))
      signalPassFailure();
  }

  static OpPassManager build(ArrayRef<Stage> stages,
                             const CompileOptions &options) {
    OpPassManager pm(ModuleOp::getOperationName());
    for (const Stage &stage : stages)
      stage.build(pm, options);
    return pm;
  }
};

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  LoweringFlags<PipelineOptions> flags{*this};
  Option<bool> mixed{*this, "mixed", llvm::cl::init(true),
                     llvm::cl::desc("Leave unknown ops to a host compiler")};
  Option<bool> linalg{*this, "linalg", llvm::cl::init(true),
                      llvm::cl::desc("Take the linalg ops that Raddle knows")};
};

} // namespace

void raddle::buildLowerToNVVMPipeline(OpPassManager &pm,
                                      const CompileOptions &options) {
  buildImportPipeline(pm, options);
  pm.addPass(std::make_unique<LowerGraphs>(options));
}

llvm::Expected<CompileOptions> raddle::parseCompileOptions(StringRef text) {
  PipelineOptions given;
  std::string why;
  llvm::raw_string_ostream errors(why);
  if (failed(given.parseFromString(text, errors)))
    return llvm::createStringError("cannot parse the options '" + text + "' " +
                                   StringRef(why).trim());
  CompileOptions options = {.mixed = given.mixed, .linalg = given.linalg};
  if (llvm::Error error = given.flags.applyTo(options))
    return error;
  return options;
}

static LogicalResult
buildFromText(OpPassManager &pm, StringRef text,
              function_ref<LogicalResult(const Twine &)> refuse) {
  llvm::Expected<CompileOptions> options = parseCompileOptions(text);
  if (!options)
    return refuse(toString(options.takeError()));
  buildLowerToNVVMPipeline(pm, *options);
  return success();
}

void raddle::registerPipelines() {
  registerPass(createCheckLimits);
  PassRegistration<InlineCalls>();
  PassRegistration<ReportRefusals>();
  PassRegistration<MarkBatchInvariant>();
  PassRegistration<LowerGraphs>();
  // The pipeline's text names these too.
  registerCSEPass();
  registerSymbolDCEPass();
  registerPassPipeline(
      "raddle-lower-to-nvvm", "Lower graphs to launch plans and NVVM kernels",
      buildFromText, [](auto describe) { describe(PipelineOptions()); });
}
