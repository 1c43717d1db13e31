#include "Tiny.h"

#include "raddle/Dialect/Raddle/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;
using namespace tiny;

static LogicalResult lowerLinear(LinearOp op, PatternRewriter &rewriter) {
  auto quantize = [&](TypedValue<RankedTensorType> tensor) {
    RankedTensorType type = tensor.getType();
    return raddle::QuantizeFp8RowwiseOp::create(
        rewriter, op.getLoc(), type.clone(rewriter.getType<Float8E4M3FNType>()),
        type.clone(type.getShape().drop_back()), tensor, /*bound=*/Value());
  };
  auto input = quantize(op.getInput());
  auto weight = quantize(op.getWeight());
  rewriter.replaceOpWithNewOp<raddle::Fp8RowwiseMmOp>(
      op, op.getType(), input.getQuantized(), weight.getQuantized(),
      input.getScale(), weight.getScale(), /*bias=*/Value());
  return success();
}

static LogicalResult lowerAttend(AttendOp op, PatternRewriter &rewriter) {
  Value x = op.getInput();
  rewriter.replaceOpWithNewOp<raddle::SdpaOp>(op, op.getType(), x, x, x,
                                              /*mask=*/Value(), /*causal=*/true,
                                              /*scale=*/FloatAttr());
  return success();
}

/// The blocks are the diagonal of a sparse matrix over all tokens.
static LogicalResult lowerMix(MixOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  auto reshape = [&](Value tensor, Type type) -> Value {
    return raddle::ReshapeOp::create(rewriter, loc, type, tensor, ValueRange());
  };
  auto indices = [&](int32_t count) -> Value {
    auto values = llvm::to_vector(llvm::seq(count));
    return arith::ConstantOp::create(rewriter, loc,
                                     rewriter.getI32TensorAttr(values));
  };
  ArrayRef<int64_t> shape = op.getType().getShape();
  Type matrix = op.getType().clone({shape[0] * shape[1], shape[2]});
  Value rows = reshape(op.getInput(), matrix);
  int64_t blocks = op.getBlocks().getType().getDimSize(0);
  Value crow = indices(blocks + 1);
  Value col = indices(blocks);
  Value mixed = raddle::AddmmBsrOp::create(
      rewriter, loc, matrix, ValueRange{rows, crow, col, op.getBlocks(), rows});
  rewriter.replaceOp(op, reshape(mixed, op.getType()));
  return success();
}

static LogicalResult lowerEnergy(EnergyOp op, PatternRewriter &rewriter) {
  Value x = op.getInput();
  Value squares = arith::MulFOp::create(rewriter, op.getLoc(), x, x);
  rewriter.replaceOpWithNewOp<raddle::ReduceOp>(
      op, raddle::ReduceKind::Sum, squares, ArrayRef<int64_t>{0, 1, 2});
  return success();
}

namespace {

struct ConvertTinyToRaddle : PassWrapper<ConvertTinyToRaddle, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ConvertTinyToRaddle)

  StringRef getArgument() const override { return "convert-tiny-to-raddle"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, raddle::RaddleDialect>();
  }

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(lowerLinear).add(lowerAttend).add(lowerMix).add(lowerEnergy);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};

} // namespace

void tiny::registerDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, func::FuncDialect, raddle::RaddleDialect,
                  TinyDialect>();
  raddle::registerFlopModels(registry);
}

void tiny::buildPipeline(OpPassManager &pm) {
  OpPassManager &functions = pm.nestAny();
  functions.addPass(std::make_unique<ConvertTinyToRaddle>());
  functions.addPass(raddle::createDecomposeSdpa());
  functions.addPass(raddle::createFlattenFp8Batch());
  functions.addPass(
      raddle::createSplitReductions({.target = "sm_89", .threshold = 1024}));
}

void tiny::registerPasses() {
  PassRegistration<ConvertTinyToRaddle>();
  PassPipelineRegistration<>("tiny-pipeline", "Lower and prepare a model",
                             buildPipeline);
}
