// RUN: raddle-opt %s --allow-unregistered-dialect --split-input-file --verify-diagnostics --raddle-lower-to-nvvm | FileCheck %s

!t = tensor<8x8xf32>

// The host's repeated, dead and callable code stays.
// CHECK: gpu.module @matmul_0 {
// CHECK-NEXT: }
// CHECK-NEXT: func.func private @unused() {
// CHECK: func.func private @twice(%arg0: i32) -> i32 {
// CHECK-COUNT-2: arith.addi
// CHECK: func.func private @graph(tensor<8x8xf32>) -> tensor<8x8xf32> attributes {plan.compiled, plan.public}
// CHECK-NEXT: func.func @main(%arg0: tensor<8x8xf32>, %arg1: i32) {
// CHECK-NEXT: call @twice
// CHECK-NEXT: call @main_part0
// CHECK-NEXT: "host.use"
// CHECK-NEXT: call @graph
// CHECK: func.func private @main_part0(tensor<8x8xf32>) -> tensor<8x8xf32> attributes {plan.compiled}
// CHECK-NEXT: module @raddle attributes {plan.module, plan.target = "sm_90a"} {
// CHECK-NEXT: plan.func @graph
// CHECK: plan.func @main_part0 attributes {raddle.flops = 1024 : i64}
// CHECK: nvvm.
gpu.module @matmul_0 {}
func.func private @unused() { return }
func.func private @twice(%i: i32) -> i32 {
  %0 = arith.addi %i, %i : i32
  %1 = arith.addi %i, %i : i32
  return %1 : i32
}
func.func @graph(%x: !t) -> !t {
  %0 = call @helper(%x) : (!t) -> !t
  return %0 : !t
}
func.func private @helper(%x: !t) -> !t {
  %0 = math.exp %x : !t
  return %0 : !t
}
func.func @main(%x: !t, %i: i32) {
  %0 = call @twice(%i) : (i32) -> i32
  %1 = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  "host.use"(%1) : (!t) -> ()
  %2 = call @graph(%x) : (!t) -> !t
  return
}

// -----

module @inner {
  func.func @graph(%x: tensor<4xf32>) -> tensor<4xf32> {
    // expected-error @below {{cannot be compiled here}}
    %0 = raddle.softmax %x {dim = 0} : (tensor<4xf32>) -> tensor<4xf32>
    return %0 : tensor<4xf32>
  }
}
func.func private @sibling()
