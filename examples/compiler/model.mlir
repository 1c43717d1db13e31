!x = tensor<2x32x64xf32>

func.func @main(%x: !x, %weight: tensor<64x64xf32>, %blocks: tensor<4x16x16xf32>) -> (!x, tensor<f32>) {
  %projected = tiny.linear %x, %weight : !x, tensor<64x64xf32>
  %attended = tiny.attend %projected : !x
  %mixed = tiny.mix %attended, %blocks : !x, tensor<4x16x16xf32>
  %energy = tiny.energy %mixed : !x -> tensor<f32>
  return %mixed, %energy : !x, tensor<f32>
}
