#include "raddle/Compiler/Pipeline.h"

#include "raddle/Conversion/RaddleToPlan/Passes.h"
#include "raddle/Conversion/RaddleToTile/Passes.h"
#include "raddle/Conversion/TileToNVVM/Passes.h"
#include "raddle/Dialect/Plan/Passes.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Dialect/Raddle/Transforms/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace raddle;

static void buildGraphStage(OpPassManager &pm, const CompileOptions &options) {
  pm.addPass(
      createInlinerPass({}, /*defaultPipelineBuilder=*/[](OpPassManager &) {}));
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createCountFlops());
  if (options.attention == AttentionMode::Decomposed)
    pm.addPass(createDecomposeSdpa());
  pm.addPass(createFitToChip({options.target}));
  pm.addPass(createFlattenFp8Batch());
  pm.addPass(createCSEPass());
  pm.addPass(createSplitReductions({.target = options.target}));
  pm.addPass(createCSEPass());
}

static void buildKernelStage(OpPassManager &pm, const CompileOptions &options) {
  pm.addPass(createFuse());
  pm.addPass(createChooseSchedules({options.target}));
}

static void buildTileStage(OpPassManager &pm, const CompileOptions &options) {
  pm.addPass(createConvertRaddleToPlan({options.target}));
  pm.addNestedPass<plan::FuncOp>(plan::createPackWorkspace());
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

void raddle::buildLowerToNVVMPipeline(OpPassManager &pm,
                                      const CompileOptions &options) {
  for (const Stage &stage : loweringStages())
    stage.build(pm, options);
}

namespace {

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("The chip, such as sm_80")};
  Option<AttentionMode> attention{
      *this, "attention", llvm::cl::desc("How to compute attention"),
      llvm::cl::init(AttentionMode::Fused),
      llvm::cl::values(
          clEnumValN(AttentionMode::Fused, "fused", "As one kernel"),
          clEnumValN(AttentionMode::Decomposed, "decomposed",
                     "As two products and a softmax"))};
};

} // namespace

void raddle::registerPipelines() {
  PassPipelineRegistration<PipelineOptions>(
      "raddle-lower-to-nvvm", "Lower graphs to launch plans and NVVM kernels",
      [](OpPassManager &pm, const PipelineOptions &options) {
        buildLowerToNVVMPipeline(pm, {options.target, options.attention});
      });
}
