// RUN: raddle-opt %s --allow-unregistered-dialect --split-input-file --raddle-count-flops --verify-diagnostics | FileCheck %s

// CHECK: @foreign({{.*}} {raddle.flops = "128 + unknown(host.convolve) + unknown(scf.while)"}
func.func @foreign(%x: tensor<4x4xf32>, %go: i1) {
  %0 = raddle.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // expected-warning @below {{cannot count the FLOPs of 'host.convolve'}}
  "host.convolve"(%0) : (tensor<4x4xf32>) -> ()
  // expected-warning @below {{cannot count the FLOPs of 'scf.while'}}
  scf.while : () -> () {
    scf.condition(%go)
  } do {
    %1 = raddle.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    scf.yield
  }
  return
}

// CHECK: @calls_foreign({{.*}} {raddle.flops = "128 + unknown(host.convolve) + unknown(scf.while)"}
func.func @calls_foreign(%x: tensor<4x4xf32>, %go: i1) {
  call @foreign(%x, %go) : (tensor<4x4xf32>, i1) -> ()
  return
}

// -----

// CHECK: func.func private @external(){{$}}
func.func private @external()

// CHECK: @calls_external() attributes {raddle.flops = "unknown(func.call)"}
func.func @calls_external() {
  // expected-warning @below {{cannot count the FLOPs of 'func.call'}}
  call @external() : () -> ()
  return
}

// CHECK: @recursive() attributes {raddle.flops = "unknown(func.call)"}
func.func @recursive() {
  // expected-warning @below {{cannot count the FLOPs of 'func.call'}}
  call @recursive() : () -> ()
  return
}

// CHECK: @branches() attributes {raddle.flops = "unknown(cf.br)"}
func.func @branches() {
  // expected-warning @below {{cannot count the FLOPs of 'cf.br'}}
  cf.br ^exit
^exit:
  return
}

// -----

// expected-error @below {{a size or a FLOP count does not fit in 64 bits}}
module {
  func.func @huge(%x: tensor<4194304x4194304xf32>) {
    %0 = raddle.matmul %x, %x : (tensor<4194304x4194304xf32>, tensor<4194304x4194304xf32>) -> tensor<4194304x4194304xf32>
    return
  }
}

// -----

// A formula holds only the arguments' sizes.
// CHECK: @size_from_data({{.*}} {raddle.flops = "128 + unknown(raddle.matmul)"}
func.func @size_from_data(%x: tensor<4x4xf32>, %rows: i32) {
  %0 = raddle.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %n = arith.index_cast %rows : i32 to index
  %part = raddle.slice %x[0, 0] sizes(%n) : (tensor<4x4xf32>) -> tensor<?x4xf32>
  // expected-warning @below {{cannot count the FLOPs of 'raddle.matmul'}}
  %1 = raddle.matmul %part, %x : (tensor<?x4xf32>, tensor<4x4xf32>) -> tensor<?x4xf32>
  return
}
