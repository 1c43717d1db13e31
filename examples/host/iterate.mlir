// Applies a layer `steps` times. The loop is the host's, and its body becomes Raddle's kernels.
!rows = tensor<?x64xf32>
func.func @iterate(%x: !rows, %weight: tensor<64x64xf32>, %steps: index) -> !rows attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %step = %c0 to %steps step %c1 iter_args(%state = %x) -> !rows {
    %scores = raddle.matmul %state, %weight : (!rows, tensor<64x64xf32>) -> !rows
    %next = raddle.softmax %scores {dim = 1} : (!rows) -> !rows
    scf.yield %next : !rows
  }
  return %last : !rows
}
