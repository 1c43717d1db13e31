// MLIR's general passes, for a tool that promises a graph's meaning and limits.

#include "Limits.h"

#include "raddle/Compiler/Pipeline.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassInstrumentation.h"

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

static constexpr StringLiteral kVeilAttr = "veil";

/// Passes the operands that folds must not see through a cast that none undoes.
static void veilOperands(Operation *root) {
  root->walk([](Operation *op) {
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

static void unveilOperands(Operation *root) {
  root->walk([](UnrealizedConversionCastOp veil) {
    if (!veil->hasAttr(kVeilAttr) || veil.getNumOperands() != 1 ||
        veil.getNumResults() != 2 || !veil.getResult(1).use_empty())
      return;
    veil.getResult(0).replaceAllUsesWith(veil.getOperand(0));
    veil.erase();
  });
}

namespace {

struct Guard : PassInstrumentation {
  static bool folds(Pass *pass) {
    return llvm::is_contained({"canonicalize", "sccp"}, pass->getArgument());
  }

  void runBeforePass(Pass *pass, Operation *op) override {
    if (folds(pass))
      veilOperands(op);
    else if (pass->getArgument() == "inline" && failed(checkInlining(op)))
      signalPassFailure(pass);
  }
  void runAfterPass(Pass *pass, Operation *op) override {
    if (folds(pass))
      unveilOperands(op);
  }
  void runAfterPassFailed(Pass *pass, Operation *op) override {
    runAfterPass(pass, op);
  }
};

} // namespace

void raddle::guardUpstreamPasses(PassManager &pm) {
  pm.addInstrumentation(std::make_unique<Guard>());
}
