#ifndef RADDLE_OUTLINE_PASSES_TD
#define RADDLE_OUTLINE_PASSES_TD

include "mlir/Pass/PassBase.td"

def Outline : Pass<"raddle-outline", "::mlir::ModuleOp"> {
  let summary = "Move Raddle's parts of mixed functions into functions";
  let description = [{
    In each block of a function that is not wholly a graph, the graph ops move
    into private functions named `NAME_partN`, and calls take their place. A
    part ends where another dialect's op needs one of its results. The other ops
    keep their order.

    Constants, views and sizes are repeated in each part that uses them. Any
    other scalar is passed as a tensor of rank 0, and any other `index` as the
    first size of a `tensor<?x0xi8>`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::tensor::TensorDialect", "::raddle::RaddleDialect"
  ];
}

def IsolateGraphs : Pass<"raddle-isolate-graphs", "::mlir::ModuleOp"> {
  let summary = "Move the graphs of a mixed module into a module of their own";
  let description = [{
    Runs after `--raddle-outline`. The functions that are wholly graphs move
    into a nested module marked `plan.module`, where passes can run without
    touching the host's code. A function that was public, or that the host refers
    to, leaves behind a declaration of the same name, marked `plan.compiled`,
    and `plan.public` too if the function was public. A module that holds only
    graphs stays as it is.
  }];
}

#endif // RADDLE_OUTLINE_PASSES_TD
