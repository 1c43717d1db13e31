// The text of the pipeline says all that the pipeline does.

// DEFINE: %{lower} = --raddle-lower-to-nvvm='target=sm_80 attention=decomposed mixed=false'
// RUN: raddle-opt %s %{lower} --dump-pass-pipeline -o %t.first 2> %t.pipeline
// RUN: FileCheck %s < %t.pipeline
// RUN: tail -n +2 %t.pipeline | tr -d '\n' | sed 's/.*/"--pass-pipeline=&"/' > %t.flags
// RUN: raddle-opt %s @%t.flags | diff %t.first -
// CHECK: raddle-lower-graphs{attention=decomposed batch-invariant=false target=sm_80

// RUN: raddle-opt %s %{lower} --mlir-generate-reproducer=%t.reproducer -o /dev/null
// RUN: raddle-opt %t.reproducer --run-reproducer | sed '/^{-#/,$d' | grep . > %t.second
// RUN: grep . %t.first | diff - %t.second

// A failure comes back from its reproducer, which has the target.
// RUN: sed s/f16/f8E4M3FN/g %s | sed 's/-> !heads/-> tensor<2x32x32xf32>/; s/%%y : !heads/%%y : tensor<2x32x32xf32>/' > %t.fp8
// RUN: not raddle-opt %t.fp8 %{lower} --mlir-pass-pipeline-crash-reproducer=%t.crash 2>&1 | FileCheck %s --check-prefix=FAILS
// RUN: not raddle-opt %t.crash --run-reproducer 2>&1 | FileCheck %s --check-prefix=FAILS
// RUN: not raddle-compile %t.fp8 --target=sm_80 --emit=ptx --mlir-pass-pipeline-crash-reproducer=%t.stage 2> /dev/null
// RUN: not raddle-opt %t.stage --run-reproducer 2>&1 | FileCheck %s --check-prefix=FAILS
// FAILS: needs fp8 tensor cores, which sm_80 lacks

!heads = tensor<2x32x32xf16>
func.func private @attend(%x: !heads) -> !heads {
  %y = raddle.sdpa %x, %x, %x : (!heads, !heads, !heads) -> !heads
  return %y : !heads
}
func.func @main(%x: !heads) -> !heads {
  %y = call @attend(%x) : (!heads) -> !heads
  return %y : !heads
}
