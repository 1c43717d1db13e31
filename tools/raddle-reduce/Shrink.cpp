// Delta debugging for dataflow. MLIR's own reducer erases only ops that nothing
// uses, and in a graph the results use them all.

#include "Shrink.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

using Operations = SmallVector<Operation *>;

/// The functions whose signature may change.
static SmallVector<FunctionOpInterface> entriesOf(ModuleOp module) {
  return llvm::filter_to_vector(
      module.getOps<FunctionOpInterface>(), [&](FunctionOpInterface function) {
        return function.getFunctionBody().hasOneBlock() &&
               function.front().back().hasTrait<OpTrait::ReturnLike>() &&
               SymbolTable::symbolKnownUseEmpty(function, module);
      });
}

/// Erases what the results do not need, and makes the signature fit.
static void tidy(FunctionOpInterface function) {
  Block &body = function.front();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (isOpTriviallyDead(&op))
      op.erase();
  BitVector unused(body.getNumArguments());
  for (BlockArgument argument : body.getArguments())
    unused[argument.getArgNumber()] = argument.use_empty();
  // A result may name its argument by number.
  if (!function.getAllResultAttrs())
    (void)function.eraseArguments(unused);
}

/// Changes the signature to the body's. The results lose their attributes.
static void retype(FunctionOpInterface function) {
  Block &body = function.front();
  function.removeResAttrsAttr();
  function.setType(function.cloneTypeWith(body.getArgumentTypes(),
                                          body.back().getOperandTypes()));
}

/// Takes `op` out. What it gave becomes arguments, and the tensors that only it
/// used become results.
static void cut(Operation *op) {
  auto function = dyn_cast<FunctionOpInterface>(op->getParentOp());
  if (!function)
    return op->erase();
  Operation *end = &function.front().back();
  for (Value result : op->getResults()) {
    for (OpOperand &use :
         llvm::make_early_inc_range(llvm::reverse(end->getOpOperands())))
      if (use.get() == result)
        end->eraseOperand(use.getOperandNumber());
    result.replaceAllUsesWith(
        function.front().addArgument(result.getType(), op->getLoc()));
  }
  llvm::SetVector<Value> inputs(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  op->erase();
  for (Value input : inputs)
    if (input.use_empty() && input.getDefiningOp() &&
        isa<TensorType>(input.getType()))
      end->insertOperands(end->getNumOperands(), input);
  retype(function);
}

/// The symbols, or else the ops of the entries that give tensors or nothing.
/// Tools take no other values as arguments.
static Operations candidatesOf(ModuleOp module, bool takesSymbols) {
  Operations ops;
  if (takesSymbols) {
    for (auto symbol : module.getOps<SymbolOpInterface>())
      ops.push_back(symbol);
    return ops;
  }
  for (FunctionOpInterface function : entriesOf(module))
    for (Operation &op : function.front().without_terminator())
      if (llvm::all_of(op.getResultTypes(), llvm::IsaPred<TensorType>))
        ops.push_back(&op);
  return ops;
}

void raddle::shrink(ModuleOp module, function_ref<bool(ModuleOp)> stillFails) {
  ScopedDiagnosticHandler quiet(module.getContext(),
                                [](Diagnostic &) { return success(); });
  auto tryCutting = [&](bool takesSymbols, size_t first, size_t count) {
    OwningOpRef<ModuleOp> trial = module.clone();
    Operations ops = candidatesOf(*trial, takesSymbols);
    for (Operation *op :
         llvm::reverse(ArrayRef(ops).drop_front(first).take_front(count)))
      cut(op);
    llvm::for_each(entriesOf(*trial), tidy);
    if (failed(verify(*trial)) || !stillFails(*trial))
      return false;
    module.getBodyRegion().takeBody(trial->getBodyRegion());
    return true;
  };
  for (bool hasShrunk = true; std::exchange(hasShrunk, false);) {
    for (bool takesSymbols : {true, false}) {
      auto left = [&] { return candidatesOf(module, takesSymbols).size(); };
      for (size_t count = llvm::bit_floor(left()); count > 0; count /= 2) {
        for (size_t first = 0; first < left();) {
          if (tryCutting(takesSymbols, first, count))
            hasShrunk = true;
          else
            first += count;
        }
      }
    }
  }
}
