// RUN: raddle-opt %s --convert-linalg-to-raddle --raddle-fuse --verify-diagnostics | FileCheck %s

!t = tensor<64x512xf32>
#rows = #raddle.schedule<tile = [2, 512], warps = [2]>
#flat = #raddle.schedule<tile = [1, 512], warps = [2]>

// CHECK-LABEL: @softmax
// CHECK: raddle.kernel reduction schedule<tile = [2, 512], warps = [2]>
func.func @softmax(%x: !t) -> !t {
  %init = tensor.empty() : !t
  %y = linalg.softmax {raddle.schedule = #rows} dimension(1) ins(%x : !t) outs(%init : !t) -> !t
  return %y : !t
}

// CHECK-LABEL: @elementwise
// CHECK: raddle.kernel pointwise schedule<tile = [1, 512], warps = [2]>
func.func @elementwise(%x: !t) -> !t {
  %init = tensor.empty() : !t
  %y = linalg.exp {raddle.schedule = #flat} ins(%x : !t) outs(%init : !t) -> !t
  return %y : !t
}

func.func @view(%x: !t) -> tensor<32768xf32> {
  // expected-warning @below {{the schedule is ignored, because this op did not become one that decides a kernel}}
  %y = tensor.collapse_shape %x [[0, 1]] {raddle.schedule = #flat} : !t into tensor<32768xf32>
  return %y : tensor<32768xf32>
}

func.func @epilogue(%x: !t, %w: tensor<512x512xf32>) -> !t {
  %h = raddle.matmul %x, %w : (!t, tensor<512x512xf32>) -> !t
  // expected-warning @below {{the schedule is ignored, because another op decides this op's kernel}}
  %y = math.exp %h {raddle.schedule = #flat} : !t
  return %y : !t
}
