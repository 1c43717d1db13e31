// RUN: raddle-opt %s --split-input-file --verify-diagnostics --raddle-fuse --convert-raddle-to-plan=target=sm_89 | FileCheck %s

// CHECK-LABEL: plan.func @guarded
//       CHECK:   %[[X:.*]] = plan.argument tensor<?x?xf16>
//       CHECK:   plan.check {{.*}} "'raddle.matmul' op contracted sizes must agree, but are {0} and {1}"
//       CHECK:   plan.is_aligned %[[X]], 16
//       CHECK:   plan.launch @matmul_0 if %[[GUARD:[0-9]+]]
//       CHECK:   plan.launch @matmul_general_1 if
//       CHECK: gpu.module @matmul_0 attributes {tile.target = "sm_89"}
//       CHECK:   gpu.func @matmul_0({{.*}}tile.index_bits = 32
//       CHECK:     tile.copy_async
//       CHECK:     scf.for
//       CHECK:       tile.mma
//       CHECK:   gpu.func @matmul_general_1({{.*}}tile.index_bits = 64
//   CHECK-NOT:     tile.copy_async
//       CHECK:     tile.mma
func.func @guarded(%x: tensor<?x?xf16>, %w: tensor<64x64xf16>) -> tensor<?x64xf16> {
  %y = raddle.matmul %x, %w : (tensor<?x?xf16>, tensor<64x64xf16>) -> tensor<?x64xf16>
  return %y : tensor<?x64xf16>
}

// -----

// CHECK-LABEL: plan.func @promised
//       CHECK:   %[[W:.*]] = plan.weight dense_resource<w>
//       CHECK:   %[[T:.*]] = plan.temporary
//       CHECK:   plan.launch @[[KERNEL:matmul_0]] blocks {{.*}}, %[[W]], %[[T]])
//       CHECK:   plan.launch @[[KERNEL]] blocks {{.*}}(%[[T]], %[[W]],
//       CHECK: gpu.module
//   CHECK-NOT: gpu.module
!t = tensor<64x64xf16>
func.func @promised(%x: !t {raddle.align = 16}) -> (!t {raddle.align = 16}) {
  %w = arith.constant dense_resource<w> : !t
  %y = raddle.matmul %x, %w : (!t, !t) -> !t
  %z = raddle.matmul %y, %w : (!t, !t) -> !t
  return %z : !t
}

// -----

// CHECK-LABEL: plan.func @huge
//       CHECK: gpu.func @pointwise_0({{.*}}tile.index_bits = 64
//       CHECK:   tile.load {{.*}}width = 8
func.func @huge(%x: tensor<4294967296xf16>) -> tensor<4294967296xf16> {
  %y = arith.negf %x : tensor<4294967296xf16>
  return %y : tensor<4294967296xf16>
}

// -----

func.func @never_agrees(%x: tensor<3xf32>) -> tensor<4xf32> {
  %hidden = tensor.cast %x : tensor<3xf32> to tensor<?xf32>
  // expected-error @below {{sizes must agree, but are 3 and 4}}
  %y = tensor.cast %hidden : tensor<?xf32> to tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

!t = tensor<512x512xf16>
func.func @too_much_shared_memory(%a: !t) -> !t {
  // expected-error @below {{needs 131072 bytes of shared memory}}
  %c = raddle.matmul %a, %a {raddle.schedule = #raddle.schedule<tile = [128, 128, 64], warps = [2, 2], stages = 4>}
      : (!t, !t) -> !t
  return %c : !t
}
