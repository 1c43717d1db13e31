#include "Mixed.h"

#include "raddle/Compiler/Embed.h"
#include "raddle/Reference/Reference.h"
#include "raddle/Tools/Source.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;
using namespace raddle;

static RankedTensorType boxOf(Type scalar) {
  return RankedTensorType::get(
      {},
      scalar.isIndex() ? IntegerType::get(scalar.getContext(), 64) : scalar);
}

static void boxScalars(func::FuncOp function) {
  Block &body = function.front();
  auto b = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &body);
  auto convert = [&](Value scalar, Type type) -> Value {
    return scalar.getType() == type
               ? scalar
               : arith::IndexCastOp::create(b, type, scalar);
  };
  for (BlockArgument argument : body.getArguments()) {
    Type type = argument.getType();
    if (!type.isIntOrIndexOrFloat())
      continue;
    argument.setType(boxOf(type));
    auto element = tensor::ExtractOp::create(b, argument, ValueRange());
    argument.replaceAllUsesExcept(convert(element, type), element);
  }
  b.setInsertionPoint(&body.back());
  for (OpOperand &result : body.back().getOpOperands()) {
    if (!result.get().getType().isIntOrIndexOrFloat())
      continue;
    RankedTensorType box = boxOf(result.get().getType());
    result.set(tensor::FromElementsOp::create(
        b, box, convert(result.get(), box.getElementType())));
  }
  function.setType(b.getFunctionType(body.getArgumentTypes(),
                                     body.back().getOperandTypes()));
}

/// Structuring gives a loop poison for what its first trip does not read, and
/// bufferization needs a tensor there.
static void replacePoison(ub::PoisonOp op) {
  auto type = dyn_cast<RankedTensorType>(op.getType());
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value any;
  if (type)
    any = tensor::EmptyOp::create(
        b, type,
        SmallVector<Value>(type.getNumDynamicDims(),
                           arith::ConstantIndexOp::create(b, 0)));
  else if (TypedAttr zero = b.getZeroAttr(op.getType()))
    any = arith::ConstantOp::create(b, zero);
  if (any)
    IRRewriter(op).replaceOp(op, any);
}

void raddle::prepareMixed(func::FuncOp function) {
  auto module = function->getParentOfType<ModuleOp>();
  module.getContext()->loadDialect<tensor::TensorDialect>();
  PassManager passes(module.getContext());
  passes.addPass(createLowerAffinePass());
  passes.addPass(createLiftControlFlowToSCFPass());
  orThrow(passes.run(module));
  module.walk(replacePoison);
  if (function.getBody().hasOneBlock() &&
      SymbolTable::symbolKnownUseEmpty(function, module))
    boxScalars(function);
}

namespace {

/// Stands in for libraddle_runtime, to choose the device and see the launches.
struct Host {
  template <bool launches>
  static bool enter(void **, const std::byte *artifact, size_t bytes,
                    size_t function, int64_t *frame) try {
    std::optional<runtime::EmbeddedProgram> &program = current->program;
    if (!program)
      program.emplace(std::span(artifact, bytes), current->run.device);
    if constexpr (launches) {
      program->call(function, frame, current->run.placement);
      current->run.afterCall(program->getContext());
    } else {
      program->inferResults(function, frame);
    }
    return true;
  } catch (...) {
    // Generated code cannot be unwound.
    current->failure = std::current_exception();
    return false;
  }

  static inline Host *current = nullptr;
  const MixedRun &run;
  std::optional<runtime::EmbeddedProgram> program;
  std::exception_ptr failure;
};

} // namespace

std::vector<HostTensor> raddle::runMixed(func::FuncOp function,
                                         const CompileOptions &options,
                                         ArrayRef<HostTensor> arguments,
                                         const MixedRun &run) {
  OwningOpRef<ModuleOp> module = function->getParentOfType<ModuleOp>().clone();
  orThrow(embedProgram(*module, options));
  Host host = {run};
  Host::current = &host;
  llvm::scope_exit leave([] { Host::current = nullptr; });
  FailureOr<std::vector<HostTensor>> results = runOnHost(
      module->lookupSymbol<func::FuncOp>(function.getName()), arguments,
      {{"raddleEmbeddedInferResults",
        reinterpret_cast<void *>(&Host::enter<false>)},
       {"raddleEmbeddedCall", reinterpret_cast<void *>(&Host::enter<true>)}});
  if (host.failure)
    std::rethrow_exception(host.failure);
  return orThrow(std::move(results));
}
