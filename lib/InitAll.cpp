#include "raddle/InitAll.h"

#include "raddle/Analysis/Flops.h"
#include "raddle/Compiler/Pipeline.h"
#include "raddle/Conversion/LinalgToRaddle/Passes.h"
#include "raddle/Conversion/RaddleToLinalg/Passes.h"
#include "raddle/Conversion/RaddleToPlan/Passes.h"
#include "raddle/Conversion/TileToNVVM/Passes.h"
#include "raddle/Dialect/Plan/Passes.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"
#include "raddle/Dialect/Raddle/Transforms/Passes.h"
#include "raddle/Dialect/Tile/TileOps.h"
#include "raddle/Interfaces/Interfaces.h"
#include "raddle/Outline/Passes.h"
#include "raddle/Scheduling/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

void raddle::registerDialects(DialectRegistry &registry) {
  registry.insert<plan::PlanDialect, RaddleDialect, tile::TileDialect>();
  registry.insert<affine::AffineDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, func::FuncDialect, gpu::GPUDialect,
                  linalg::LinalgDialect, LLVM::LLVMDialect, math::MathDialect,
                  NVVM::NVVMDialect, scf::SCFDialect, tensor::TensorDialect>();
  // torch-mlir may declare a seed that nothing uses.
  registry.insert<ml_program::MLProgramDialect>();
  registerBufferizationModels(registry);
  registerFlopModels(registry);
  registerShapeModels(registry);
  registerTilingModels(registry);
  registerTosa(registry);
  func::registerInlinerExtension(registry);
}

void raddle::registerPasses() {
  registerGraphPasses();
  registerLinalgToRaddlePasses();
  registerOutlinePasses();
  registerRaddleToLinalgPasses();
  registerRaddleToPlanPasses();
  registerSchedulingPasses();
  registerTileToNVVMPasses();
  plan::registerPlanPasses();
  registerPipelines();
}
