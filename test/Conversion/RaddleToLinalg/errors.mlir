// RUN: raddle-opt %s --convert-raddle-to-linalg --split-input-file --verify-diagnostics

func.func @sizes_that_never_agree(%x: tensor<6xf32>) -> tensor<?x2xf32> {
  %c4 = arith.constant 4 : index
  // expected-error @below {{element counts must agree, but are 6 and 8}}
  %y = raddle.reshape %x sizes(%c4) : (tensor<6xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

// -----

func.func @rounding_mode(%x: tensor<4xf32>) -> tensor<4xf16> {
  // expected-error @below {{can only round to nearest even, but asks for toward_zero}}
  %y = arith.truncf %x toward_zero : tensor<4xf32> to tensor<4xf16>
  return %y : tensor<4xf16>
}
