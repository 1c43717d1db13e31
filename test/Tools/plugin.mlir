// RUN: mlir-opt %s --load-dialect-plugin=%raddle_plugin \
// RUN:   --pass-pipeline='builtin.module(func.func(raddle-decompose-sdpa),raddle-count-flops)' | FileCheck %s

// CHECK: raddle.flops = 131072
// CHECK: raddle.bmm
// CHECK: raddle.softmax
// CHECK: raddle.bmm

// The whole pipeline gives what raddle-opt gives, also when the library is loaded twice.
// RUN: mlir-opt %s --load-dialect-plugin=%raddle_plugin --load-pass-plugin=%raddle_plugin \
// RUN:   --pass-pipeline='builtin.module(raddle-lower-to-nvvm{target=sm_80})' -o %t.plugin
// RUN: raddle-opt %s --raddle-lower-to-nvvm=target=sm_80 | diff - %t.plugin
// RUN: FileCheck %s --check-prefix=NVVM < %t.plugin

// NVVM-DAG: plan.launch
// NVVM-DAG: llvm.func @attention

func.func @attend(%x: tensor<1x32x32xf16>) -> tensor<1x32x32xf16> {
  %y = raddle.sdpa %x, %x, %x : (tensor<1x32x32xf16>, tensor<1x32x32xf16>, tensor<1x32x32xf16>) -> tensor<1x32x32xf16>
  return %y : tensor<1x32x32xf16>
}
