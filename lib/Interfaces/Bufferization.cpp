// An op bufferizes by becoming linalg, whose ops the driver then takes.

#include "Attach.h"

#include "raddle/Conversion/RaddleToLinalg/Passes.h"
#include "raddle/Interfaces/Interfaces.h"

#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/Transforms.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace raddle;

/// The driver's analysis is over, so the new ops get one of their own, in a
/// function whose arguments they may neither write nor return.
static LogicalResult bufferizeAsLinalg(Operation *op, RewriterBase &rewriter) {
  ImplicitLocOpBuilder b(op->getLoc(), op->getContext());
  OwningOpRef<func::FuncOp> draft = func::FuncOp::create(
      b, "draft",
      b.getFunctionType(op->getOperandTypes(), op->getResultTypes()));
  Block *body = draft->addEntryBlock();
  b.setInsertionPointToEnd(body);
  Operation *copy = b.clone(*op);
  copy->setOperands(body->getArguments());
  auto end = func::ReturnOp::create(b, copy->getResults());
  RewritePatternSet patterns(op->getContext());
  populateRaddleToLinalgPatterns(patterns);
  walkAndApplyPatterns(*draft, std::move(patterns));
  if (!draft->getOps<ShapeRuleOpInterface>().empty())
    return failure();
  b.setInsertionPoint(end);
  for (OpOperand &result : end->getOpOperands())
    if (Value tensor = result.get(); !tensor.getDefiningOp<linalg::LinalgOp>())
      result.set(
          AllocTensorOp::create(b, tensorType(tensor), ValueRange(), tensor));
  OneShotBufferizationOptions options;
  options.allowUnknownOps = true;
  if (failed(insertTensorCopies(*draft, options, BufferizationState())))
    return failure();

  IRMapping values;
  values.map(body->getArguments(), op->getOperands());
  b.setInsertionPoint(op);
  // The driver needs to hear of a loop's body before it hears of the loop.
  for (Operation &built : body->without_terminator())
    b.clone(built, values)->walk([&](Operation *each) {
      if (OpBuilder::Listener *driver = rewriter.getListener())
        driver->notifyOperationInserted(each, /*previous=*/{});
    });
  rewriter.replaceOp(op, llvm::map_to_vector(end.getOperands(), [&](Value v) {
                       return values.lookup(v);
                     }));
  return success();
}

namespace {

template <typename Op>
struct Bufferization
    : BufferizableOpInterface::ExternalModel<Bufferization<Op>, Op> {
  bool bufferizesToAllocation(Operation *, Value) const { return true; }
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &,
                          BufferizationState &) const {
    return bufferizeAsLinalg(op, rewriter);
  }
};

} // namespace

void raddle::registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(
      +[](MLIRContext *context, RaddleDialect *, BufferizationDialect *) {
        attachToAll<Bufferization>(*context);
        context->loadDialect<cf::ControlFlowDialect, func::FuncDialect,
                             linalg::LinalgDialect, math::MathDialect,
                             scf::SCFDialect>();
      });
}
