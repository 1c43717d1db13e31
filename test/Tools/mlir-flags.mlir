// RUN: not raddle-compile %s --split-input-file --emit=ptx 2> %t.errors | FileCheck %s --check-prefix=PTX
// RUN: FileCheck %s --check-prefix=ERRORS < %t.errors
// RUN: raddle-compile %s --split-input-file --allow-unregistered-dialect --emit=nvvm | FileCheck %s --check-prefix=ALL
// RUN: raddle-run %s --split-input-file --allow-unregistered-dialect --check | FileCheck %s --check-prefix=RAN
// RUN: not raddle-compile %s --split-input-file -o %t.rdl 2>&1 | FileCheck %s --check-prefix=BINARY
// RUN: rm -f %t.ptx && not raddle-compile %s --split-input-file --emit=ptx -o %t.ptx && not ls %t.ptx

// DEFINE: %{first} = sed '/^.. -----/,$d' %s
// RUN: %{first} | raddle-compile - --emit=ptx --mlir-timing 2>&1 >/dev/null | FileCheck %s --check-prefix=TIMING
// RUN: %{first} | raddle-run - --mlir-timing 2>&1 >/dev/null | FileCheck %s --check-prefix=TIMING
// RUN: %{first} | raddle-run - --mlir-print-ir-after-all 2>&1 >/dev/null | FileCheck %s --check-prefix=PRINTED
// RUN: %{first} | raddle-compile - --emit=ptx --mlir-print-ir-after=raddle-fuse --mlir-disable-threading 2>&1 >/dev/null \
// RUN:   | FileCheck %s --check-prefix=PRINTED
// RUN: %{first} | raddle-compile - --emit=ptx --mlir-pass-statistics 2>&1 >/dev/null | FileCheck %s --check-prefix=COUNTED

// PTX-COUNT-2: .target
// ALL-COUNT-3: plan.func
// RAN-COUNT-3: check: passed
// BINARY: --split-input-file gives several outputs
// TIMING: Execution time report
// TIMING: Fuse
// TIMING: PTX and cubins
// PRINTED: IR Dump After Fuse
// PRINTED: raddle.kernel pointwise
// COUNTED: (S) 1 num-kernels

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = math.absf %x : tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  // ERRORS: mlir-flags.mlir:[[@LINE+1]]:{{.*}} error: {{.*}}unregistered dialect
  %y = raddle.softmax %x {dim = 0, host.place = #host.place<"near">} : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// ----- with a title

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.negf %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
