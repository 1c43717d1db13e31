// DEFINE: %{lower} = mlir-opt --convert-elementwise-to-linalg \
// DEFINE:   --one-shot-bufferize='bufferize-function-boundaries allow-return-allocs-from-loops' \
// DEFINE:   --buffer-deallocation-pipeline --convert-bufferization-to-memref --convert-linalg-to-loops \
// DEFINE:   --convert-scf-to-cf --expand-strided-metadata --lower-affine --convert-to-llvm --reconcile-unrealized-casts
// DEFINE: %{run} = mlir-runner -entry-point-result=void --shared-libs=%raddle_lib_dir/libraddle_runtime.so \
// DEFINE:   --shared-libs=%mlir_lib_dir/libmlir_runner_utils.so --shared-libs=%mlir_lib_dir/libmlir_c_runner_utils.so

// RUN: raddle-opt %s --raddle-embed-program='target=sm_80 linalg=false' -o %t.mlir
// RUN: FileCheck %s --implicit-check-not=plan. --implicit-check-not=' raddle.' < %t.mlir
// RUN: %{lower} %t.mlir -o %t.llvm.mlir
// RUN: %{run} %t.llvm.mlir | FileCheck %s --check-prefix=RESULT
// RUN: mlir-translate --mlir-to-llvmir %t.llvm.mlir | llc -filetype=obj | llvm-nm - | FileCheck %s --check-prefix=OBJECT

// It takes the pipeline's output too, and it is in the plugin.
// RUN: raddle-opt %s --raddle-lower-to-nvvm='target=sm_90a linalg=false' | raddle-opt --raddle-embed-program \
// RUN:   | %{lower} | %{run} | FileCheck %s --check-prefix=RESULT
// RUN: mlir-opt %s --load-dialect-plugin=%raddle_plugin --pass-pipeline='builtin.module(raddle-embed-program)' \
// RUN:   | %{lower} | %{run} | FileCheck %s --check-prefix=RESULT

// A call that fails names the cause and ends the program.
// RUN: not --crash %{run} %t.llvm.mlir -e outside 2>&1 | FileCheck %s --check-prefix=FAILS
// FAILS: raddle: error: {{.*}}embed-program.mlir:{{.*}} has an index out of range

// CHECK-DAG: llvm.mlir.global internal constant @raddle_artifact
// CHECK-DAG: func.func @pick({{.*}} attributes {no_inline}
// CHECK-DAG: func.func private @main_part0(
// CHECK-DAG: llvm.call @raddleEmbeddedInferResults
// CHECK-DAG: llvm.call @raddleEmbeddedCall

// OBJECT: T pick
// OBJECT: U raddleEmbeddedCall

!rows = tensor<?x2xf32>
func.func private @printMemrefF32(tensor<*xf32> {bufferization.access = "read"})

func.func @pick(%x: !rows, %at: tensor<1x1xi32>) -> tensor<1x2xf32> {
  %row = raddle.gather %x[%at] {dims = array<i64: 0>} : (!rows, tensor<1x1xi32>) -> tensor<1x2xf32>
  return %row : tensor<1x2xf32>
}

// Three steps of the Fibonacci recurrence, on a strided slice.
// RESULT:      [5, 8],
// RESULT-NEXT: [13, 21]
// RESULT:      [13, 21]
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %all = arith.constant dense<[[9.0, 1.0, 9.0, 2.0], [9.0, 3.0, 9.0, 5.0]]> : tensor<2x4xf32>
  %step = arith.constant dense<[[0.0, 1.0], [1.0, 1.0]]> : tensor<2x2xf32>
  %odd = tensor.extract_slice %all[0, 1] [2, 2] [1, 2] : tensor<2x4xf32> to tensor<2x2xf32>
  %start = tensor.cast %odd : tensor<2x2xf32> to !rows
  %end = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %start) -> !rows {
    %y = raddle.matmul %x, %step : (!rows, tensor<2x2xf32>) -> !rows
    scf.yield %y : !rows
  }
  %shown = tensor.cast %end : !rows to tensor<*xf32>
  call @printMemrefF32(%shown) : (tensor<*xf32>) -> ()
  %second = arith.constant dense<1> : tensor<1x1xi32>
  %row = call @pick(%end, %second) : (!rows, tensor<1x1xi32>) -> tensor<1x2xf32>
  %picked = tensor.cast %row : tensor<1x2xf32> to tensor<*xf32>
  call @printMemrefF32(%picked) : (tensor<*xf32>) -> ()
  return
}

func.func @outside() {
  %c1 = arith.constant 1 : index
  %one = tensor.empty(%c1) : !rows
  %second = arith.constant dense<1> : tensor<1x1xi32>
  %row = call @pick(%one, %second) : (!rows, tensor<1x1xi32>) -> tensor<1x2xf32>
  return
}
