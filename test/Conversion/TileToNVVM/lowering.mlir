// RUN: raddle-opt %s --split-input-file --verify-diagnostics --convert-tile-to-nvvm | FileCheck %s

#a = #tile.layout<registers = [cols(2, 1), rows(2, 8), cols(2, 8)], threads = [cols(4, 2), rows(8, 1)]>
#b = #tile.layout<registers = [rows(2, 1), rows(2, 8)], threads = [rows(4, 2), cols(8, 1)]>
#c = #tile.layout<registers = [cols(2, 1), rows(2, 8)], threads = [cols(4, 2), rows(8, 1)]>
!shared = !tile.shared<16, 16, f16, axis = 1, chunk = 16>

// Addresses leave the loop, and fragments reach the mma as whole words.
// CHECK-LABEL: llvm.func @product(%{{.*}}: !llvm.ptr<1>, %{{.*}}: i32)
//  CHECK-SAME:     nvvm.reqntid = array<i32: 32, 1, 1>
//       CHECK:   llvm.cond_br
//  CHECK-NEXT: {{^ *}}^bb1
//  CHECK-NEXT:   nvvm.ldmatrix {{.*}}layout = #nvvm.mma_layout<row>, num = 4
//   CHECK-NOT:   llvm.{{getelementptr|insertelement}}
//       CHECK:   nvvm.ldmatrix {{.*}}layout = #nvvm.mma_layout<col>, num = 2
//   CHECK-NOT:   llvm.insertelement
//       CHECK:   nvvm.mma.sync
//       CHECK: ^bb2
//       CHECK:   llvm.store {{.*}} vector<2xi32>
gpu.module @module attributes {tile.target = "sm_80"} {
  gpu.func @product(%out: memref<?xf32>, %n: index) kernel
      attributes {known_block_size = array<i32: 32, 1, 1>, tile.index_bits = 32} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    %shared = tile.shared %c0 : !shared
    %zeros = tile.broadcast %zero : f32 -> tensor<16x8xf32, #c>
    %sum = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %zeros) -> tensor<16x8xf32, #c> {
      %lhs = tile.read %shared[%c0, %c0] : !shared -> tensor<16x16xf16, #a>
      %rhs = tile.read %shared[%c0, %c0] : !shared -> tensor<16x8xf16, #b>
      %next = tile.mma %lhs, %rhs, %acc : tensor<16x16xf16, #a>, tensor<16x8xf16, #b>, tensor<16x8xf32, #c>
      scf.yield %next : tensor<16x8xf32, #c>
    }
    %offsets = tile.iota 1 : tensor<16x8xindex, #c>
    tile.store %sum, %out[%offsets] {width = 2} : tensor<16x8xf32, #c>, memref<?xf32>, tensor<16x8xindex, #c>
    gpu.return
  }
}

// -----

gpu.module @module attributes {tile.target = "sm_80"} {
  gpu.func @per_thread() kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    // expected-error @below {{'gpu.thread_id' op is not supported in a kernel}}
    %id = gpu.thread_id x
    gpu.return
  }
}

// -----

// CHECK-LABEL: llvm.func @overlapping
//  CHECK-SAME:   nvvm.minctasm = 3
//       CHECK:   nvvm.cluster.arrive
//  CHECK-NEXT:   nvvm.cluster.wait
//  CHECK-NEXT:   nvvm.griddepcontrol wait
//  CHECK-NEXT:   nvvm.griddepcontrol launch_dependents
gpu.module @module attributes {tile.target = "sm_120"} {
  gpu.func @overlapping() kernel attributes {known_block_size = array<i32: 32, 1, 1>, tile.least_blocks = 3} {
    tile.cluster_barrier
    tile.await_launches
    gpu.return
  }
}

// -----

gpu.module @module attributes {tile.target = "sm_89"} {
  gpu.func @too_old() kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    // expected-error @below {{'tile.await_launches' op is not supported on sm_89}}
    tile.await_launches
    gpu.return
  }
}

// -----

// Another compiler's kernels stay as they are.
// CHECK-LABEL: gpu.func @foreign
gpu.module @module {
  gpu.func @foreign() kernel {
    gpu.return
  }
}
