// RUN: not raddle-opt %s --raddle-check-limits 2>&1 | FileCheck %s

// CHECK: :[[@LINE+1]]:{{.*}} error: {{.*}} has more than 2^48 elements
func.func @main(%x: tensor<16777216x16777216x2xf16>) {
  return
}
