// The converted ops run with nothing but stock mlir-opt and mlir-runner.

// RUN: raddle-opt %s --convert-raddle-to-linalg \
// RUN: | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops \
// RUN:     --expand-strided-metadata --lower-affine --convert-scf-to-cf --finalize-memref-to-llvm \
// RUN:     --convert-to-llvm --reconcile-unrealized-casts \
// RUN: | mlir-runner --entry-point-result=void \
// RUN:     --shared-libs=%mlir_lib_dir/libmlir_runner_utils.so,%mlir_lib_dir/libmlir_c_runner_utils.so \
// RUN: | FileCheck %s

!m = tensor<?x2xf32>
!b = tensor<1x?x2xf32>

func.func private @printMemrefF32(tensor<*xf32> {bufferization.access = "read"})

func.func private @print(%x: !m) {
  %unranked = tensor.cast %x : !m to tensor<*xf32>
  call @printMemrefF32(%unranked) : (tensor<*xf32>) -> ()
  return
}

func.func private @products(%x: !m, %n: index) {
  // CHECK: [2, 4]
  // CHECK-NEXT: [4, 10]
  %transposed = raddle.transpose %x {permutation = array<i64: 1, 0>} : (!m) -> tensor<2x?xf32>
  %gram = raddle.matmul %x, %transposed : (!m, tensor<2x?xf32>) -> !m
  call @print(%gram) : (!m) -> ()

  // CHECK: [2, 4]
  // CHECK-NEXT: [4, 10]
  %batch = raddle.broadcast %x sizes(%n) : (!m) -> !b
  %squares = raddle.bmm %batch, %batch : (!b, !b) -> !b
  %square = raddle.reshape %squares sizes(%n) : (!b) -> !m
  call @print(%square) : (!m) -> ()

  // Equal scores give the mean of the visible values.
  // CHECK: [1, 1]
  // CHECK-NEXT: [1, 2]
  %heads = raddle.sdpa %batch, %batch, %batch {causal, scale = 0.0} : (!b, !b, !b) -> !b
  %head = raddle.reshape %heads sizes(%n) : (!b) -> !m
  call @print(%head) : (!m) -> ()

  // A third of 448 rounds to 144.
  // CHECK: [2, 3.96429]
  // CHECK-NEXT: [3.96429, 9.92985]
  %q, %scale = raddle.quantize_fp8_rowwise %x : (!m) -> (tensor<?x2xf8E4M3FN>, tensor<?xf32>)
  %rough = raddle.fp8_rowwise_mm %q, %q, %scale, %scale
      : (tensor<?x2xf8E4M3FN>, tensor<?x2xf8E4M3FN>, tensor<?xf32>, tensor<?xf32>) -> !m
  call @print(%rough) : (!m) -> ()

  // CHECK: [1, 1]
  // CHECK-NEXT: [6, 16]
  %one = arith.constant dense<1.0> : tensor<f32>
  %crow = arith.constant dense<[0, 0, 1]> : tensor<3xi32>
  %col = arith.constant dense<1> : tensor<1xi32>
  %block = arith.constant dense<5.0> : tensor<1x1x1xf32>
  %sparse = raddle.addmm_bsr %one, %crow, %col, %block, %x
      : (tensor<f32>, tensor<3xi32>, tensor<1xi32>, tensor<1x1x1xf32>, !m) -> !m
  call @print(%sparse) : (!m) -> ()
  return
}

func.func private @rest(%x: !m, %n: index) {
  // CHECK: [1, 0]
  // CHECK-NEXT: [0.5, 0.5]
  %mask = raddle.additive_mask sizes(%n) {causal} : () -> !m
  %weights = raddle.softmax %mask {dim = 1} : (!m) -> !m
  call @print(%weights) : (!m) -> ()

  // CHECK: [1, 8]
  // CHECK-NEXT: [3, 8]
  %column = raddle.slice %x[0, 1] sizes(%n) : (!m) -> tensor<?x1xf32>
  %padded = raddle.pad %column sizes(%n) {fill = 7.0 : f32} : (tensor<?x1xf32>) -> !m
  %iota = raddle.iota sizes(%n) {dim = 1} : !m
  %sum = arith.addf %padded, %iota : !m
  call @print(%sum) : (!m) -> ()

  // CHECK: [0, 2]
  %variance = raddle.reduce var %x {dims = array<i64: 0>, keepdim} : (!m) -> !m
  call @print(%variance) : (!m) -> ()
  return
}

func.func @main() {
  %n = arith.constant 2 : index
  %static = arith.constant dense<[[1.0, 1.0], [1.0, 3.0]]> : tensor<2x2xf32>
  %x = tensor.cast %static : tensor<2x2xf32> to !m
  call @products(%x, %n) : (!m, index) -> ()
  call @rest(%x, %n) : (!m, index) -> ()
  return
}
