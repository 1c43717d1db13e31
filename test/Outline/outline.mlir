// RUN: raddle-opt %s --allow-unregistered-dialect --split-input-file --raddle-outline | FileCheck %s

!t = tensor<4x4xf32>

// An op joins its producer's part unless a host op lies between the two.
// CHECK-LABEL: func.func @no_cycle(
// CHECK-NEXT: %[[A:.+]]:2 = call @no_cycle_part0(%arg0)
// CHECK-NEXT: %[[H:.+]] = "host.step"(%[[A]]#0)
// CHECK-NEXT: "host.effect"
// CHECK-NEXT: %[[B:.+]] = call @no_cycle_part1(%[[H]], %[[A]]#1)
// CHECK-NEXT: return %[[B]]
// CHECK: func.func private @no_cycle_part0(
// CHECK-NEXT: raddle.matmul
// CHECK-NEXT: math.exp
// CHECK: func.func private @no_cycle_part1(
// CHECK-NEXT: raddle.transpose
// CHECK-NEXT: arith.addf
func.func @no_cycle(%x: !t) -> !t {
  %a = raddle.matmul %x, %x : (!t, !t) -> !t
  %h = "host.step"(%a) : (!t) -> !t
  %b = math.exp %a : !t
  %t = raddle.transpose %b {permutation = array<i64: 1, 0>} : (!t) -> !t
  %c = arith.addf %h, %t : !t
  "host.effect"() : () -> ()
  return %c : !t
}

// -----

// CHECK-LABEL: func.func @scalars(
// CHECK-NEXT: %[[I:.+]] = "host.index"
// CHECK-DAG: %[[SIZE:.+]] = tensor.empty(%[[I]]) : tensor<?x0xi8>
// CHECK-DAG: %[[NUMBER:.+]] = tensor.from_elements %arg1 : tensor<f32>
// CHECK-NEXT: call @scalars_part0(
// CHECK-NEXT: return
// CHECK: func.func private @scalars_part0(
// CHECK: raddle.slice
// CHECK: raddle.broadcast {{.*}} : (tensor<f32>) -> tensor<?xf32>
// CHECK: raddle.assume
func.func @scalars(%x: tensor<?x8xf32>, %s: f32) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x8xf32>
  raddle.assume %n {max = 64}
  %i = "host.index"() : () -> index
  %0 = raddle.slice %x[0, %i] sizes(%n) : (tensor<?x8xf32>) -> tensor<?x1xf32>
  %1 = raddle.reshape %0 sizes(%n) : (tensor<?x1xf32>) -> tensor<?xf32>
  %2 = tensor.splat %s[%n] : tensor<?xf32>
  %3 = arith.mulf %1, %2 : tensor<?xf32>
  return %3 : tensor<?xf32>
}

// -----

// CHECK-LABEL: gpu.func @any_function(
// CHECK-NEXT: func.call @any_function_part0(
// CHECK-NEXT: cf.br
// CHECK: scf.execute_region
// CHECK-NEXT: func.call @any_function_part1(
// CHECK-NEXT: "host.use"
gpu.module @m {
  gpu.func @any_function(%x: tensor<4xf32>) {
    %0 = math.exp %x : tensor<4xf32>
    cf.br ^next
  ^next:
    scf.execute_region {
      %1 = raddle.broadcast %0 : (tensor<4xf32>) -> tensor<2x4xf32>
      "host.use"(%1) : (tensor<2x4xf32>) -> ()
      scf.yield
    }
    gpu.return
  }
}

// -----

// Graphs, their helpers and the host's own arithmetic are left alone.
// CHECK-LABEL: func.func @graph(
// CHECK-NOT: _part
func.func @graph(%x: tensor<4xf32>) -> tensor<4xf32> {
  %s = arith.constant 2.0 : f32
  %0 = call @helper(%x, %s) : (tensor<4xf32>, f32) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
func.func private @helper(%x: tensor<4xf32>, %s: f32) -> tensor<4xf32> {
  %0 = tensor.splat %s : tensor<4xf32>
  %1 = arith.mulf %x, %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}
func.func @host(%d: tensor<4xf64>, %s: f32) {
  %c = arith.constant dense<1.0> : tensor<4xf32>
  %0 = arith.addf %d, %d : tensor<4xf64>
  %1 = math.exp %s : f32
  "host.use"(%c, %0, %1) : (tensor<4xf32>, tensor<4xf64>, f32) -> ()
  return
}

// -----

// No call can stand under an unregistered op.
// CHECK-LABEL: func.func @opaque(
// CHECK-NEXT: %[[B:.+]] = call @opaque_part0(
// CHECK-NEXT: "host.region"
// CHECK-NEXT: raddle.softmax %[[B]]
func.func @opaque(%x: tensor<4xf32>) {
  %0 = raddle.broadcast %x : (tensor<4xf32>) -> tensor<2x4xf32>
  "host.region"() ({
    %1 = raddle.softmax %0 {dim = 0} : (tensor<2x4xf32>) -> tensor<2x4xf32>
    "host.use"(%1) : (tensor<2x4xf32>) -> ()
  }) : () -> ()
  return
}
