// RUN: raddle-opt %s -o %t.before
// RUN: raddle-opt %s --convert-linalg-to-raddle -o %t.after
// RUN: diff %t.before %t.after

#id = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>

func.func @convolution_keeps_its_fill(%x: tensor<8xf32>, %w: tensor<3xf32>) -> tensor<6xf32> {
  %unused = arith.constant 7 : index
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<6xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<6xf32>) -> tensor<6xf32>
  %y = linalg.conv_1d ins(%x, %w : tensor<8xf32>, tensor<3xf32>) outs(%z : tensor<6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

func.func @other_reductions(%x: tensor<8xf32>, %s: tensor<f32>, %n: tensor<8xi32>, %t: tensor<i32>, %p: tensor<8xi1>, %q: tensor<i1>) {
  %skips_nan = linalg.reduce { arith.maxnumf } ins(%x : tensor<8xf32>) outs(%s : tensor<f32>) dimensions = [0]
  %unsigned = linalg.reduce { arith.maxui } ins(%n : tensor<8xi32>) outs(%t : tensor<i32>) dimensions = [0]
  %parity = linalg.reduce { arith.addi } ins(%p : tensor<8xi1>) outs(%q : tensor<i1>) dimensions = [0]
  %recurrence = linalg.generic {indexing_maps = [#id, #none], iterator_types = ["reduction"]} ins(%x : tensor<8xf32>) outs(%s : tensor<f32>) {
  ^bb0(%a: f32, %sum: f32):
    %0 = arith.mulf %a, %sum : f32
    %1 = arith.addf %0, %sum : f32
    linalg.yield %1 : f32
  } -> tensor<f32>
  return
}

func.func @other_types(%i: tensor<4x4xi32>, %d: tensor<4x4xf64>, %m: memref<4x4xf32>, %x: tensor<8xf32>, %q: tensor<8xf8E4M3FN>) {
  %0 = linalg.matmul ins(%i, %i : tensor<4x4xi32>, tensor<4x4xi32>) outs(%i : tensor<4x4xi32>) -> tensor<4x4xi32>
  %1 = linalg.exp ins(%d : tensor<4x4xf64>) outs(%d : tensor<4x4xf64>) -> tensor<4x4xf64>
  %2 = tensor.collapse_shape %d [[0, 1]] : tensor<4x4xf64> into tensor<16xf64>
  linalg.exp ins(%m : memref<4x4xf32>) outs(%m : memref<4x4xf32>)
  %overflows_to_nan = linalg.copy ins(%x : tensor<8xf32>) outs(%q : tensor<8xf8E4M3FN>) -> tensor<8xf8E4M3FN>
  return
}

func.func @other_accesses(%x: tensor<8xf32>, %m: tensor<8x8xf32>, %n: tensor<8xi32>, %step: index) {
  %diagonal = linalg.generic {indexing_maps = [affine_map<(i) -> (i, i)>, #id], iterator_types = ["parallel"]} ins(%m : tensor<8x8xf32>) outs(%x : tensor<8xf32>) {
  ^bb0(%a: f32, %out: f32):
    linalg.yield %a : f32
  } -> tensor<8xf32>
  %gather = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]} ins(%n : tensor<8xi32>) outs(%x : tensor<8xf32>) {
  ^bb0(%a: i32, %out: f32):
    %i = arith.index_cast %a : i32 to index
    %0 = tensor.extract %x[%i] : tensor<8xf32>
    linalg.yield %0 : f32
  } -> tensor<8xf32>
  %slice = tensor.extract_slice %x[0] [2] [%step] : tensor<8xf32> to tensor<2xf32>
  %e = tensor.empty() : tensor<8x8xf32>
  %undefined = linalg.matmul ins(%m, %m : tensor<8x8xf32>, tensor<8x8xf32>) outs(%e : tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}
