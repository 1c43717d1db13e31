// RUN: tiny-opt %s --split-input-file --verify-diagnostics

func.func @weight(%x: tensor<1x4x8xf32>, %weight: tensor<8x4xf32>) {
  // expected-error @below {{needs a weight of 8 x 8}}
  %y = tiny.linear %x, %weight : tensor<1x4x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @blocks(%x: tensor<2x4x8xf32>, %blocks: tensor<1x4x4xf32>) {
  // expected-error @below {{needs square blocks that cover 8 tokens}}
  %y = tiny.mix %x, %blocks : tensor<2x4x8xf32>, tensor<1x4x4xf32>
  return
}
