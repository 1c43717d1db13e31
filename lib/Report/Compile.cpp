#include "Trace.h"

#include "raddle/Outline/Passes.h"
#include "raddle/Target/Chip.h"

#include <mutex>

using namespace mlir;
using namespace raddle;
using namespace raddle::report;

/// Many ops may come from one line.
static void tellOpsApart(ModuleOp graph) {
  graph.walk(
      [](Operation *op) { op->setLoc(OpaqueLoc::get(op, op->getLoc())); });
}

FailureOr<Compiled> report::compile(ModuleOp module, CompileOptions options,
                                    const Call &call) {
  if (isLowered(graphModuleOf(module)))
    return emitError(
        module.getLoc(),
        "a report needs the graph, and this module has only plans");
  if (!lookupChip(options.target, UnknownLoc::get(module.getContext())))
    return failure();
  Trace trace;
  options.onStage = [&](StringRef stage, ModuleOp lowered) {
    if (stage == "graph") {
      tellOpsApart(lowered);
      trace.graph = lowered.clone();
    } else if (stage == "kernels") {
      trace.kernels = lowered.clone();
    }
  };
  std::mutex turn;
  options.onAssembled = [&](StringRef kernel, StringRef log) {
    std::scoped_lock lock(turn);
    trace.ptxasLogs[kernel] = log;
  };
  ScopedDiagnosticHandler keepRemarks(module.getContext(), [&](Diagnostic &d) {
    if (d.getSeverity() != DiagnosticSeverity::Remark)
      return failure();
    trace.remarks.emplace_back(d.getLocation(), d.str());
    return success();
  });
  FailureOr<artifact::Program> program = raddle::compile(module, options);
  if (failed(program))
    return failure();
  FailureOr<Report> report = describe(*program, trace, call);
  if (failed(report))
    return failure();
  return Compiled{std::move(*program), std::move(*report)};
}
