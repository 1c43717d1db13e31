// Each pass runs on what the one before printed, and the result is the pipeline's.
// RUN: raddle-opt %s --raddle-count-flops --cse | raddle-opt --raddle-fuse | raddle-opt --raddle-choose-schedules \
// RUN:   | raddle-opt --convert-raddle-to-plan | raddle-opt --plan-pack-workspace --cse | tee %t.tiles \
// RUN:   | raddle-opt --convert-tile-to-nvvm | raddle-opt -o %t.stepwise
// RUN: raddle-opt %s --raddle-lower-to-nvvm | raddle-opt -o %t.whole
// RUN: diff %t.stepwise %t.whole
// RUN: FileCheck %s < %t.tiles
// RUN: raddle-compile %s --emit=ptx -o %t.ptx
// RUN: %if ptxas %{ ptxas --gpu-name sm_90a %t.ptx -o %t.cubin %}
// RUN: raddle-opt %s --raddle-fuse | raddle-run --device=sim --check
// RUN: raddle-opt %s --convert-raddle-to-linalg | FileCheck %s --check-prefix=LINALG --implicit-check-not="= raddle."

// CHECK:     %[[TABLE:.*]] = plan.argument tensor<40x16xf16> {strides = strided<[?, 1]>}
// CHECK:     plan.result f16[{{.*}}] {in_place = 4 : i64}
// CHECK:     plan.size %[[TABLE]][0] {stride}
// CHECK-DAG: tile.scan
// CHECK-DAG: tile.report

// LINALG: linalg.generic

!ids = tensor<12x1xi64>
!cache = tensor<30x10xf16>
func.func @main(%table: tensor<40x16xf16> {raddle.strides = strided<[?, 1]>}, %ids: !ids, %w: tensor<12x24x3xf16>,
                %places: !ids, %cache: !cache) -> (!cache {raddle.in_place = 4}) {
  %rows = raddle.gather %table[%ids] {dims = array<i64: 0>} : (tensor<40x16xf16>, !ids) -> tensor<12x16xf16>
  %peaks = raddle.scan max %rows {dim = 1} : (tensor<12x16xf16>) -> tensor<12x16xf16>
  %both = raddle.concat %rows, %peaks {dim = 0} : (tensor<12x16xf16>, tensor<12x16xf16>) -> tensor<24x16xf16>
  %signal = raddle.reshape %both : (tensor<24x16xf16>) -> tensor<1x24x16xf16>
  %y = raddle.conv %signal, %w {steps = array<i64: 2>, padding = array<i64: 1>}
      : (tensor<1x24x16xf16>, tensor<12x24x3xf16>) -> tensor<1x12x8xf16>
  %lines = raddle.reshape %y : (tensor<1x12x8xf16>) -> tensor<12x8xf16>
  %padded = raddle.pad %lines {low = array<i64: 0, 1>, fill = 2.0 : f16} : (tensor<12x8xf16>) -> tensor<12x10xf16>
  %next = raddle.scatter %padded into %cache[%places] {dims = array<i64: 0>, accumulate}
      : (tensor<12x10xf16>, !cache, !ids) -> !cache
  return %next : !cache
}
