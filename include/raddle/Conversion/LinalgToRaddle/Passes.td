#ifndef RADDLE_CONVERSION_LINALGTORADDLE_PASSES_TD
#define RADDLE_CONVERSION_LINALGTORADDLE_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertLinalgToRaddle : Pass<"convert-linalg-to-raddle"> {
  let summary = "Converts linalg on tensors to graphs";
  let description = [{
    The way in from other front ends. Products, reductions, softmax, elementwise
    ops and views become `raddle` ops, and `arith` and `math` on tensors. A
    structured op is known by its maps and its body, so a named op and its
    `linalg.generic` convert alike. An op that Raddle cannot express with the
    same meaning stays as it was.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect",
    "::raddle::RaddleDialect"
  ];
}

#endif // RADDLE_CONVERSION_LINALGTORADDLE_PASSES_TD
