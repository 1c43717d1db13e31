// RUN: raddle-opt %s --raddle-split-reductions=cores=4 | FileCheck %s --check-prefix=FEW
// RUN: raddle-opt %s --raddle-split-reductions=cores=512 | FileCheck %s --check-prefix=MANY
// RUN: not raddle-opt %s --raddle-split-reductions=cores=-4 2>&1 | FileCheck %s --check-prefix=REFUSED
// RUN: not raddle-opt %s --raddle-split-reductions='cores=4 target=sm_80' 2>&1 | FileCheck %s --check-prefix=REFUSED

// 300 rows fill 4 cores, as they fill any GPU, but not 512 cores.
//          FEW: raddle.reduce
//      FEW-NOT: raddle.reduce
// MANY-COUNT-2: raddle.reduce
//      REFUSED: cores must be from 1 to
func.func @main(%x: tensor<300x65536xf32>) -> tensor<300xf32> {
  %y = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<300x65536xf32>) -> tensor<300xf32>
  return %y : tensor<300xf32>
}
