// Every stage resumes, for the target that it was made for.

// DEFINE: %{code} = grep -v -e '\.loc' -e '\.file' -e '\.section' -e '^\$L__[tf]'
// RUN: rm -rf %t && raddle-compile %s --target=sm_89 --emit=ptx --dump-dir=%t | %{code} > %t.ptx
// RUN: FileCheck %s --check-prefix=PTX < %t.ptx
// RUN: raddle-compile %t/1-graph.mlir --emit=ptx | %{code} | diff %t.ptx -
// RUN: raddle-compile %t/2-kernels.mlir --emit=ptx | %{code} | diff %t.ptx -
// RUN: raddle-compile %t/3-tiles.mlir --emit=ptx | %{code} | diff %t.ptx -
// RUN: raddle-compile %t/4-nvvm.mlir --emit=ptx | %{code} | diff %t.ptx -
// RUN: raddle-opt %t/4-nvvm.mlir -o %t.nvvm
// RUN: raddle-opt %t/2-kernels.mlir --raddle-lower-graphs | diff %t.nvvm -
// RUN: raddle-opt %t/3-tiles.mlir --raddle-lower-to-nvvm | diff %t.nvvm -
// RUN: raddle-opt %t/4-nvvm.mlir --raddle-lower-to-nvvm | diff %t.nvvm -
// PTX: .target sm_89

// RUN: raddle-run %t/2-kernels.mlir --check | FileCheck %s
// RUN: raddle-run %t/3-tiles.mlir --graph=%s --check | FileCheck %s
// RUN: raddle-run %t/4-nvvm.mlir | FileCheck %s --check-prefix=RAN
// RUN: raddle-compile %t/3-tiles.mlir -o %t.rdl && raddle-run %t.rdl --graph=%s --check | FileCheck %s
// RUN: raddle-opt %s --raddle-fuse --convert-raddle-to-plan | raddle-run - --graph=%s --check | FileCheck %s
// CHECK: check: passed
// RAN: result 0: tensor<{{.*}}x64xf16>

// A user may add passes, and an edit takes effect.
// RUN: raddle-opt %t/3-tiles.mlir --canonicalize --cse | raddle-run - --graph=%s --check | FileCheck %s
// RUN: raddle-opt %t/4-nvvm.mlir --canonicalize --cse | raddle-run - --graph=%s --check | FileCheck %s
// RUN: sed s/math.absf/arith.negf/ %t/3-tiles.mlir | not raddle-run - --graph=%s --check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EDITED
// EDITED: check failed

// RUN: not raddle-compile %t/3-tiles.mlir --target=sm_80 --emit=ptx 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: error: the kernels are written for sm_89, not for sm_80
// RUN: not raddle-run %t/4-nvvm.mlir --check 2>&1 | FileCheck %s --check-prefix=NO-GRAPH
// NO-GRAPH: name its file with --graph
// RUN: not raddle-compile %t/4-nvvm.mlir --report 2>&1 | FileCheck %s --check-prefix=NO-REPORT
// NO-REPORT: a report needs the graph
// RUN: sed 's/plan.launch @reduction_[a-z_]*[0-9]*/plan.launch @matmul_0/' %t/4-nvvm.mlir | not raddle-compile - -o %t.rdl 2>&1 \
// RUN:   | FileCheck %s --check-prefix=MISFIT
// MISFIT: error: 'plan.launch' op passes {{.*}}, but @matmul_0 takes

// Upstream's serialisation takes the output as it is.
// RUN: mlir-opt %t/4-nvvm.mlir --load-dialect-plugin=%raddle_plugin --gpu-module-to-binary=format=isa -o %t.binary
// RUN: FileCheck %s --check-prefix=BINARY --implicit-check-not=gpu.module < %t.binary
// BINARY: plan.launch @matmul_0
// BINARY: gpu.binary @matmul_0 {{.*}}chip = "sm_89"{{.*}}.entry matmul_0(
// RUN: not raddle-compile %t.binary -o %t.rdl 2>&1 | FileCheck %s --check-prefix=SERIALISED
// RUN: not raddle-compile %t.binary --emit=ptx 2>&1 | FileCheck %s --check-prefix=SERIALISED
// SERIALISED: error: {{.*}} binary

!rows = tensor<?x64xf16>
func.func @main(%x: !rows, %w: tensor<64x64xf16>) -> !rows {
  %product = raddle.matmul %x, %w : (!rows, tensor<64x64xf16>) -> !rows
  %scores = math.absf %product : !rows
  %y = raddle.softmax %scores {dim = 1} : (!rows) -> !rows
  return %y : !rows
}
