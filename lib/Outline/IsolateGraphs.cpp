#include "Ownership.h"

#include "raddle/Outline/Passes.h"

namespace raddle {
#define GEN_PASS_DEF_ISOLATEGRAPHS
#include "raddle/Outline/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

bool raddle::isLowered(ModuleOp module) {
  // By name, so that outlining links no part of the GPU lowering.
  return llvm::any_of(module.getOps(), [](Operation &op) {
    return op.getName().getStringRef() == "plan.func";
  });
}

ModuleOp raddle::graphModuleOf(ModuleOp module) {
  for (auto nested : module.getOps<ModuleOp>())
    if (nested->hasAttr(kGraphModuleAttr))
      return nested;
  return module;
}

static LogicalResult checkOutlined(Operation *host) {
  WalkResult walk = host->walk([](Operation *op) -> WalkResult {
    if (!isRaddleOp(op))
      return success();
    return op->emitOpError()
           << "cannot be compiled here; --raddle-outline must move it to a "
              "function of the module being compiled";
  });
  return failure(walk.wasInterrupted());
}

FailureOr<ModuleOp> raddle::isolateGraphs(ModuleOp module) {
  if (ModuleOp graphs = graphModuleOf(module); graphs != module)
    return graphs;
  if (isLowered(module))
    return module.emitOpError() << "holds plans, and no host's code";
  Ownership ownership(module);
  for (Operation &op : module.getOps())
    if (ownership.isHosts(&op) && failed(checkOutlined(&op)))
      return failure();

  auto mark = UnitAttr::get(module.getContext());
  auto graphs = ModuleOp::create(module.getLoc(), "raddle");
  graphs->setAttr(kGraphModuleAttr, mark);
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if (!ownership.hasGraphBody(function))
      continue;
    // Even the host's own, since a graph may call them too.
    func::FuncOp copy = function.clone();
    graphs.push_back(copy);
    copy.setPrivate();
    if (ownership.isEntry(function)) {
      copy.setPublic();
      if (function.isPublic())
        function->setAttr(kPublicAttr, mark);
      function.eraseBody();
      function.setPrivate();
      function->setAttr(kCompiledAttr, mark);
    } else if (!ownership.isHosts(function)) {
      function.erase();
    }
  }
  SymbolTable(module).insert(graphs);
  return graphs;
}

namespace {

struct IsolateGraphsPass : raddle::impl::IsolateGraphsBase<IsolateGraphsPass> {
  void runOnOperation() override {
    if (!isLowered(getOperation()) && !Ownership(getOperation()).isPure() &&
        failed(isolateGraphs(getOperation())))
      signalPassFailure();
  }
};

} // namespace
