// In a host's function, what the pass cannot convert stays as it was.

// RUN: raddle-opt %s -o %t.before
// RUN: raddle-opt %s --convert-linalg-to-raddle -o %t.after
// RUN: diff %t.before %t.after

#id = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>

func.func @a_recurrence_keeps_its_fill(%x: tensor<?xf32>) -> tensor<f32> {
  %unused = arith.constant 7 : index
  %one = arith.constant 1.0 : f32
  %e = tensor.empty() : tensor<f32>
  %start = linalg.fill ins(%one : f32) outs(%e : tensor<f32>) -> tensor<f32>
  %y = linalg.generic {indexing_maps = [#id, #none], iterator_types = ["reduction"]} ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) {
  ^bb0(%a: f32, %sum: f32):
    %0 = arith.mulf %a, %sum : f32
    %1 = arith.addf %0, %sum : f32
    linalg.yield %1 : f32
  } -> tensor<f32>
  return %y : tensor<f32>
}

func.func @other_types(%d: tensor<4x4xf64>, %m: memref<4x4xf32>, %w: tensor<4xi128>) {
  %0 = linalg.exp ins(%d : tensor<4x4xf64>) outs(%d : tensor<4x4xf64>) -> tensor<4x4xf64>
  %1 = tensor.collapse_shape %d [[0, 1]] : tensor<4x4xf64> into tensor<16xf64>
  linalg.exp ins(%m : memref<4x4xf32>) outs(%m : memref<4x4xf32>)
  %2 = linalg.add ins(%w, %w : tensor<4xi128>, tensor<4xi128>) outs(%w : tensor<4xi128>) -> tensor<4xi128>
  return
}

func.func @undefined_elements(%m: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %e = tensor.empty() : tensor<8x8xf32>
  %y = linalg.matmul ins(%m, %m : tensor<8x8xf32>, tensor<8x8xf32>) outs(%e : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}
