// The upstream steps from linalg on tensors to the LLVM dialect. None of them
// canonicalises: start-up time matters more than the last bit of speed.

#include "HostProgram.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToFuncs/MathToFuncs.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/FuncBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Dialect/SCF/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace raddle;

/// Frees each buffer of the function's own block after its last use. Whoever
/// runs the program frees the rest.
static void freeDeadBuffers(func::FuncOp function) {
  Block &body = function.front();
  BufferViewFlowAnalysis aliases(function);
  for (memref::AllocOp alloc : body.getOps<memref::AllocOp>()) {
    Operation *last = alloc;
    for (Value alias : aliases.resolve(alloc))
      for (Operation *user : alias.getUsers())
        if (Operation *top = body.findAncestorOpInBlock(*user);
            last->isBeforeInBlock(top))
          last = top;
    if (Operation *next = last->getNextNode()) {
      OpBuilder b(next);
      memref::DeallocOp::create(b, alloc.getLoc(), alloc);
    }
  }
}

LogicalResult reference::bufferize(ModuleOp module) {
  DialectRegistry registry;
  arith::registerBufferizableOpInterfaceExternalModels(registry);
  bufferization::func_ext::registerBufferizableOpInterfaceExternalModels(
      registry);
  linalg::registerBufferizableOpInterfaceExternalModels(registry);
  scf::registerBufferizableOpInterfaceExternalModels(registry);
  tensor::registerBufferizableOpInterfaceExternalModels(registry);
  MLIRContext *context = module.getContext();
  context->appendDialectRegistry(registry);
  context->loadDialect<bufferization::BufferizationDialect,
                       memref::MemRefDialect>();

  bufferization::OneShotBufferizationOptions options;
  options.allowReturnAllocsFromLoops = true;
  options.bufferAlignment = 0;
  options.bufferizeFunctionBoundaries = true;
  options.setFunctionBoundaryTypeConversion(
      bufferization::LayoutMapOption::IdentityLayoutMap);
  // A strided memref.copy would need MLIR's run-time library.
  options.memCpyFn = [](OpBuilder &b, Location loc, Value from, Value to) {
    linalg::CopyOp::create(b, loc, from, to);
    return success();
  };
  bufferization::BufferizationState state;
  if (failed(bufferization::runOneShotModuleBufferize(module, options, state)))
    return failure();
  freeDeadBuffers(module.lookupSymbol<func::FuncOp>(HostProgram::kEntry));
  return success();
}

/// Gives each nest of loops a function of its own, since LLVM's time grows with
/// the square of the loops in one.
static void outlineLoops(func::FuncOp entry) {
  int64_t count = 0;
  for (Operation &op : llvm::make_early_inc_range(entry.front())) {
    if (op.getNumRegions() == 0 || op.getNumResults() != 0)
      continue;
    llvm::SetVector<Value> needed(llvm::from_range, op.getOperands());
    getUsedValuesDefinedAbove(op.getRegions(), needed);
    SmallVector<Value> constants, arguments;
    for (Value value : needed)
      (matchPattern(value, m_Constant()) ? constants : arguments)
          .push_back(value);

    ImplicitLocOpBuilder b(op.getLoc(), entry);
    auto nest = func::FuncOp::create(
        b, "raddle_nest" + std::to_string(count++),
        b.getFunctionType(ValueRange(arguments).getTypes(), {}));
    nest.setPrivate();
    nest->setAttr("llvm.linkage", LLVM::LinkageAttr::get(
                                      b.getContext(), LLVM::Linkage::Internal));
    b.setInsertionPointToEnd(nest.addEntryBlock());
    IRMapping copies;
    copies.map(arguments, nest.getArguments());
    for (Value constant : constants)
      b.clone(*constant.getDefiningOp(), copies);
    b.clone(op, copies);
    func::ReturnOp::create(b);
    b.setInsertionPoint(&op);
    func::CallOp::create(b, nest, arguments);
    op.erase();
  }
}

LogicalResult reference::lowerToLLVM(ModuleOp module) {
  MLIRContext *context = module.getContext();
  context->loadDialect<LLVM::LLVMDialect>();
  outlineLoops(module.lookupSymbol<func::FuncOp>(HostProgram::kEntry));
  PassManager passes(context);
  passes.enableVerifier(false);
  passes.addPass(createConvertLinalgToLoopsPass());
  passes.addPass(memref::createExpandStridedMetadataPass());
  // Not every libm has rsqrt.
  passes.addPass(math::createMathExpandOpsPass({.opMnemonics = {"rsqrt"}}));
  passes.addPass(createConvertMathToFuncs());
  passes.addPass(createCSEPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(createSCFToControlFlowPass());
  if (failed(passes.run(module)))
    return failure();

  LowerToLLVMOptions options(context);
  options.useGenericFunctions = true;
  LLVMTypeConverter converter(context, options);
  converter.addConversion([](FloatType type) -> std::optional<Type> {
    if (type.getWidth() == 16)
      return IntegerType::get(type.getContext(), 16);
    return std::nullopt;
  });
  RewritePatternSet patterns(context);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
  populateFuncToLLVMConversionPatterns(converter, patterns);
  // libm comes first: the other patterns compute log1p as log(1 + x).
  populateMathToLibmConversionPatterns(patterns, /*benefit=*/2);
  populateMathToLLVMConversionPatterns(converter, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();
  passes.clear();
  passes.addPass(createReconcileUnrealizedCastsPass());
  return passes.run(module);
}
