// RUN: raddle-opt %s --raddle-split-reductions --remarks-filter='.*' --remark-format=yaml --remarks-output-file=%t.yaml \
// RUN:   -o /dev/null
// RUN: FileCheck %s --check-prefix=YAML < %t.yaml
// YAML: !Missed
// YAML: Pass: raddle-split-reductions
// YAML: Line: 24
// YAML: reduction not split, because it has keepdim

// A remark that the engine prints appears once.
// RUN: raddle-opt %s --raddle-lower-to-nvvm --remarks-filter-missed=raddle-split-reductions 2>&1 >/dev/null \
// RUN:   | FileCheck %s --check-prefix=ONCE
// ONCE: remark: {{.*}}Category:raddle-split-reductions{{.*}}because it has keepdim
// ONCE-NOT: remark:

// RUN: raddle-opt %s --pass-pipeline='builtin.module(func.func(raddle-split-reductions,cse))' --mlir-pass-statistics \
// RUN:   2>&1 >/dev/null | FileCheck %s --check-prefix=COUNTED
// COUNTED-DAG: (S) 2 num-split
// COUNTED-DAG: (S) 1 num-keepdim

!long = tensor<1000000xf32>

func.func @main(%x: !long) -> (tensor<f32>, tensor<1xf32>) {
  %sum = raddle.reduce sum %x {dims = array<i64: 0>} : (!long) -> tensor<f32>
  %max = raddle.reduce max %x {dims = array<i64: 0>, keepdim} : (!long) -> tensor<1xf32>
  return %sum, %max : tensor<f32>, tensor<1xf32>
}

func.func @other(%x: !long) -> tensor<f32> {
  %min = raddle.reduce min %x {dims = array<i64: 0>} : (!long) -> tensor<f32>
  return %min : tensor<f32>
}
