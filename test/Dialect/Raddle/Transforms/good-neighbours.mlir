// The passes keep locations, reach into other dialects' regions and functions,
// and neither fold nor erase other dialects' ops.

// RUN: raddle-opt %s --allow-unregistered-dialect --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   --raddle-decompose-sdpa --raddle-flatten-fp8-batch --raddle-expand-composites --raddle-split-reductions \
// RUN:   | FileCheck %s --implicit-check-not='loc(unknown)'

// CHECK: gpu.func @host
// CHECK-NEXT: %[[ZERO:.+]] = arith.constant 0 : i32
// CHECK-NEXT: arith.addi %[[ZERO]], %[[ZERO]]
// CHECK-NEXT: "host.region"
// CHECK-NEXT: raddle.transpose {{.*}} loc("attention")
// CHECK: math.exp {{.*}} loc("attention")
// CHECK: raddle.fp8_rowwise_mm {{.*}} -> tensor<16x8xf32> loc("product")
// CHECK-COUNT-2: raddle.reduce sum {{.*}} loc("sum")
gpu.module @m {
  gpu.func @host(%q: tensor<2x8x8xf8E4M3FN>, %w: tensor<8x8xf8E4M3FN>, %s: tensor<2x8xf32>, %t: tensor<8xf32>, %x: tensor<65536xf32>) {
    %zero = arith.constant 0 : i32
    %dead = arith.addi %zero, %zero : i32
    "host.region"() ({
      %0 = raddle.sdpa %q, %q, %q : (tensor<2x8x8xf8E4M3FN>, tensor<2x8x8xf8E4M3FN>, tensor<2x8x8xf8E4M3FN>) -> tensor<2x8x8xf16> loc("attention")
      %1 = raddle.fp8_rowwise_mm %q, %w, %s, %t : (tensor<2x8x8xf8E4M3FN>, tensor<8x8xf8E4M3FN>, tensor<2x8xf32>, tensor<8xf32>) -> tensor<2x8x8xf32> loc("product")
      %2 = raddle.reduce sum %x {dims = array<i64: 0>} : (tensor<65536xf32>) -> tensor<f32> loc("sum")
      "host.yield"(%0, %1, %2) : (tensor<2x8x8xf16>, tensor<2x8x8xf32>, tensor<f32>) -> ()
    }) : () -> ()
    gpu.return
  }
}
