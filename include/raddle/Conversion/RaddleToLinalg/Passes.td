#ifndef RADDLE_CONVERSION_RADDLETOLINALG_PASSES_TD
#define RADDLE_CONVERSION_RADDLETOLINALG_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertRaddleToLinalg : Pass<"convert-raddle-to-linalg"> {
  let summary = "Converts graphs to linalg on tensors";
  let description = [{
    The way out to any other back end, and the meaning that kernels are checked
    against. It converts every `raddle` op, and `arith` and `math` on tensors,
    without the help of another pass. The ops of other dialects stay.

    - Sums are f64 and rounded once; `tf32` is ignored.
    - A `math` function, and any op on f16, bf16 or fp8, computes in f64 and
      rounds its result.
    - Casts to and from fp8 become integer ops. One to e4m3 saturates.
    - An integer tensor divided by 0 gives 0, and so does the remainder.
    - Conditions on dynamic sizes and on sparse indices become `cf.assert`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

#endif // RADDLE_CONVERSION_RADDLETOLINALG_PASSES_TD
