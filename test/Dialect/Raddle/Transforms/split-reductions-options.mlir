// 250 rows give two blocks to each of sm_80's 108 multiprocessors, but not to sm_89's 142.
// RUN: raddle-opt %s --raddle-split-reductions=target=sm_80 | FileCheck %s --check-prefix=WHOLE
// RUN: raddle-opt %s --raddle-split-reductions=target=sm_89 | FileCheck %s --check-prefix=SPLIT
// RUN: raddle-opt %s --raddle-split-reductions=threshold=65536 | FileCheck %s --check-prefix=WHOLE
// RUN: raddle-opt %s --raddle-split-reductions=threshold=9223372036854775807 | FileCheck %s --check-prefix=WHOLE
// RUN: raddle-opt %s --raddle-split-reductions=threshold=64 | FileCheck %s --check-prefix=DEEP
// RUN: not raddle-opt %s --raddle-split-reductions=target=sm_7 2>&1 | FileCheck %s --check-prefix=TARGET
// RUN: not raddle-opt %s --raddle-split-reductions=threshold=0 2>&1 | FileCheck %s --check-prefix=THRESHOLD

// WHOLE: raddle.reduce sum %arg0
// SPLIT: raddle.reduce sum {{.*}} : (tensor<250x4x16384xf32>)
// DEEP: raddle.reduce sum {{.*}} : (tensor<250x1024x64xf32>)
// DEEP: raddle.reduce sum {{.*}} : (tensor<250x16x64xf32>)
// DEEP: raddle.reduce sum {{.*}} : (tensor<250x16xf32>)
// TARGET: error: unknown target 'sm_7'; the targets are sm_80
// THRESHOLD: error: the threshold must be at least 1, but is 0
func.func @rows(%x: tensor<250x65536xf32>) -> tensor<250xf32> {
  %0 = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<250x65536xf32>) -> tensor<250xf32>
  return %0 : tensor<250xf32>
}
