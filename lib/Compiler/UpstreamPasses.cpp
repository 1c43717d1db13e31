// MLIR's general passes, for a tool that promises a graph's meaning and limits.

#include "Limits.h"

#include "raddle/Compiler/Pipeline.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace raddle;

/// Whether upstream's folds could change `op`, given its operands. They make a
/// NaN of what overflows e4m3, where Raddle saturates, and a constant of
/// integers that cancel, which cannot have a dynamic size.
static bool foldsWrongly(Operation *op) {
  if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
          op->getDialect()) ||
      op->getNumOperands() == 0 || isa<arith::SelectOp>(op))
    return false;
  auto tensor = dyn_cast<TensorType>(op->getOperand(0).getType());
  return isa<Float8E4M3FNType>(getElementTypeOrSelf(op->getResult(0))) ||
         (tensor && !tensor.hasStaticShape() &&
          tensor.getElementType().isIntOrIndex());
}

/// Upstream merges this rounding with the next.
static bool roundsInteger(Operation *op) {
  return isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op) &&
         isa<TensorType>(op->getResult(0).getType()) &&
         !matchPattern(op->getOperand(0), m_Constant());
}

namespace {

constexpr StringLiteral kVeilAttr = "veil";

/// Passes the operands that folds must not see through a cast that none undoes.
struct VeilOperands : PassWrapper<VeilOperands, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VeilOperands)

  StringRef getArgument() const override { return "raddle-veil-operands"; }
  StringRef getDescription() const override {
    return "Hide operands from the folds that would change a graph";
  }
  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      for (OpOperand &operand : op->getOpOperands()) {
        Value value = operand.get();
        if (!foldsWrongly(op) && !roundsInteger(value.getDefiningOp()))
          continue;
        OpBuilder b(op);
        auto veil = UnrealizedConversionCastOp::create(
            b, op->getLoc(), {value.getType(), b.getNoneType()}, value);
        veil->setAttr(kVeilAttr, b.getUnitAttr());
        operand.set(veil.getResult(0));
      }
    });
  }
};

struct UnveilOperands : PassWrapper<UnveilOperands, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UnveilOperands)

  StringRef getArgument() const override { return "raddle-unveil-operands"; }
  StringRef getDescription() const override {
    return "Undo raddle-veil-operands";
  }
  void runOnOperation() override {
    getOperation()->walk([](UnrealizedConversionCastOp veil) {
      if (!veil->hasAttr(kVeilAttr) || veil.getNumOperands() != 1 ||
          veil.getNumResults() != 2 || !veil.getResult(1).use_empty())
        return;
      veil.getResult(0).replaceAllUsesWith(veil.getOperand(0));
      veil.erase();
    });
  }
};

using PassFactory = std::unique_ptr<Pass> (*)();

} // namespace

/// Gives the name of a pass to a pipeline of it between two others.
static void registerBetween(PassFactory before, PassFactory create,
                            PassFactory after = nullptr) {
  std::unique_ptr<Pass> sample = create();
  auto build = [=](OpPassManager &pm, StringRef options,
                   function_ref<LogicalResult(const Twine &)> refuse) {
    std::unique_ptr<Pass> pass = create();
    if (failed(pass->initializeOptions(options, refuse)))
      return failure();
    pm.addPass(before());
    pm.addPass(std::move(pass));
    if (after)
      pm.addPass(after());
    return success();
  };
  registerPassPipeline(sample->getArgument(), sample->getDescription(), build,
                       [](auto) {});
}

template <typename PassType>
static std::unique_ptr<Pass> create() {
  return std::make_unique<PassType>();
}

void raddle::registerUpstreamPasses() {
  for (PassFactory own :
       {create<VeilOperands>, create<UnveilOperands>, createCheckInlining})
    registerPass(own);
  registerBetween(create<VeilOperands>, createCanonicalizerPass,
                  create<UnveilOperands>);
  registerBetween(create<VeilOperands>, createSCCPPass, create<UnveilOperands>);
  registerBetween(createCheckInlining, createInlinerPass);
  for (auto registerOther :
       {registerBubbleDownMemorySpaceCastsPass, registerCSEPass,
        registerGenerateRuntimeVerificationPass, registerMem2RegPass,
        registerSROAPass, registerCompositeFixedPointPassPass,
        registerControlFlowSinkPass, registerLocationSnapshotPass,
        registerLoopInvariantCodeMotionPass,
        registerLoopInvariantSubsetHoistingPass, registerPrintIRPassPass,
        registerPrintOpStatsPass, registerRemoveDeadValuesPass,
        registerStripDebugInfoPass, registerSymbolDCEPass,
        registerSymbolPrivatizePass, registerTopologicalSortPass,
        registerViewOpGraphPass})
    registerOther();
}
