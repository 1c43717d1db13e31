// RUN: raddle-opt %s --split-input-file --verify-diagnostics --plan-pack-workspace | FileCheck %s

// The first and the third share a slot, which is rounded up to 256 bytes.
// CHECK-LABEL: plan.func @chain
//       CHECK:   %[[A:.*]] = plan.workspace %[[ZERO:c0]] to %[[END:c1024.*]]
//  CHECK-NEXT:   %[[C:.*]] = plan.workspace %[[ZERO]] to %[[END]]
//       CHECK:   %[[B:.*]] = plan.workspace %[[END]] to
//   CHECK-NOT:   plan.temporary
//       CHECK:   plan.launch {{.*}}(%[[A]], %[[B]])
//  CHECK-NEXT:   plan.launch {{.*}}(%[[B]], %[[C]])
gpu.module @k {}
plan.func @chain {
  %x = plan.argument tensor<?xi8>
  %n = plan.size %x[0]
  %small = arith.constant 100 : index
  %large = arith.constant 1000 : index
  %a = plan.temporary %small
  plan.launch @k blocks %n shared 0 (%x, %a) : !plan.buffer, !plan.buffer
  %b = plan.temporary %n
  plan.launch @k blocks %n shared 0 (%a, %b) : !plan.buffer, !plan.buffer
  %c = plan.temporary %large
  plan.launch @k blocks %n shared 0 (%b, %c) : !plan.buffer, !plan.buffer
}

// -----

// A buffer lives until the last launch that takes a map of it.
// CHECK-LABEL: plan.func @mapped
//       CHECK:   %[[A:.*]] = plan.workspace %c0 to %[[END:.*]]
//       CHECK:   %[[B:.*]] = plan.workspace %[[END]] to
//       CHECK:   %[[MAP:.*]] = plan.tensor_map %[[A]][%{{.*}}] sizes[%{{.*}}] strides[] box [64] swizzle 128 : f16
//       CHECK:   plan.launch {{.*}}(%[[MAP]], %[[B]]) {cluster = 2 : i64, dependent, resident = 1 : i64}
gpu.module @k {}
plan.func @mapped {
  %n = arith.constant 128 : index
  %a = plan.temporary %n
  %map = plan.tensor_map %a[%n] sizes [%n] strides [] box [64] swizzle 128 : f16
  %b = plan.temporary %n
  plan.launch @k blocks %n shared 0 (%map, %b) {cluster = 2, resident = 1, dependent} : !plan.tensor_map, !plan.buffer
}

// -----

plan.func @map_without_a_stride {
  %x = plan.argument tensor<8x8xf16>
  %n = arith.constant 8 : index
  // expected-error @below {{has 2 sizes, 0 strides and 2 sides}}
  %map = plan.tensor_map %x[%n] sizes [%n, %n] strides [] box [8, 8] swizzle 0 : f16
}

// -----

plan.func @late_size {
  %early = arith.constant 1 : index
  %a = plan.temporary %early
  %late = arith.constant 2 : index
  // expected-error @below {{needs a size computed before all temporaries}}
  %b = plan.temporary %late
}

// -----

plan.func @no_such_dimension {
  %x = plan.argument tensor<?xi8>
  // expected-error @below {{dimension 1 is out of range for 'tensor<?xi8>'}}
  %n = plan.size %x[1]
}

// -----

plan.func @no_such_kernel {
  %one = arith.constant 1 : index
  // expected-error @below {{@k is not a gpu.module}}
  plan.launch @k blocks %one shared 0 (%one) : index
}
