// RUN: raddle-opt %s --verify-diagnostics --convert-raddle-to-plan

func.func @unfused(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{is outside any kernel; run --raddle-fuse first}}
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
