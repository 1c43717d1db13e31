#ifndef RADDLE_SCHEDULING_PASSES_TD
#define RADDLE_SCHEDULING_PASSES_TD

include "mlir/Pass/PassBase.td"

class ChipPass<string name> : Pass<name> {
  let options = [
    Option<"target", "target", "std::string", /*default=*/"\"\"",
           "The target, such as sm_80">
  ];
}

def FitToChip : ChipPass<"raddle-fit-to-chip"> {
  let summary = "Leave only ops for which the target has kernels";
  let description = [{
    Refuses fp8 GEMMs on a target without fp8 tensor cores. If an attention op's
    head size has no bound or is too large for one kernel, the pass decomposes
    the op and emits a remark. On a target without block-scaled tensor cores,
    `raddle.mx_mm` becomes a `raddle.quantized_mm` in bf16.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def ApplyTuning : Pass<"raddle-apply-tuning"> {
  let summary = "Give kernels the schedules of a tuning file";
  let description = [{
    Each `raddle.kernel` without a schedule gets the schedule that the file
    lists for the target and the kernel's fingerprint. If the kernel cannot use
    that entry, the pass ignores it and emits a remark.
  }];
  let options = [
    Option<"target", "target", "std::string", /*default=*/"\"\"",
           "The target, such as sm_80">,
    Option<"file", "file", "std::string", /*default=*/"\"\"",
           "What raddle-run --tune wrote">
  ];
}

def ChooseSchedules : ChipPass<"raddle-choose-schedules"> {
  let summary = "Give each kernel a schedule";
  let description = [{
    A cost model picks the schedule of each `raddle.kernel` that has none, from
    the properties of the target. A pinned schedule is checked and kept. A GEMM
    or attention op that cannot load an operand in 16-byte pieces gets a remark.
  }];
}

#endif // RADDLE_SCHEDULING_PASSES_TD
