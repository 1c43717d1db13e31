// RUN: raddle-run %s --mixed --function=loop --shape=33x64 --check | FileCheck %s --check-prefix=LOOP
// RUN: raddle-run %s --mixed --function=loop --shape=33x64 --check --misalign --profile | FileCheck %s --check-prefix=PROFILE
// RUN: raddle-run %s --mixed --function=branches --check | FileCheck %s --check-prefix=BRANCHES
// RUN: raddle-run %s --mixed --function=lacking --check | FileCheck %s --check-prefix=LACKING
// RUN: raddle-run %s --mixed --function=graph --check | FileCheck %s --check-prefix=GRAPH
// RUN: not raddle-run %s --function=loop 2>&1 | FileCheck %s --check-prefix=REFUSED
// RUN: not raddle-run %s --mixed --function=fails 2>&1 | FileCheck %s --check-prefix=FAILS

// The parts may be lowered already.
// RUN: raddle-opt %s --raddle-lower-to-nvvm=target=sm_80 \
// RUN:   | raddle-run - --mixed --function=loop --shape=33x64 --graph=%s --check | FileCheck %s --check-prefix=LOOP

!rows = tensor<?x64xf16>
!vector = tensor<16xf32>

//         LOOP: launches: 3
// LOOP-COUNT-3:   matmul
//         LOOP: result 0: tensor<33x64xf16>
//         LOOP: check: passed
//         PROFILE: warp instructions
// PROFILE-COUNT-3:   matmul_general
// REFUSED: 'scf.for' op cannot be compiled
func.func @loop(%x: !rows, %w: tensor<64x64xf16>) -> !rows {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %last = scf.for %i = %c0 to %c3 step %c1 iter_args(%state = %x) -> !rows {
    %product = raddle.matmul %state, %w : (!rows, tensor<64x64xf16>) -> !rows
    %next = math.tanh %product : !rows
    scf.yield %next : !rows
  }
  return %last : !rows
}

// A loop of branches, which takes and returns scalars.
// BRANCHES-COUNT-2: reduction
// BRANCHES: result 1: tensor<i64> [2]
// BRANCHES: check: passed
func.func @branches(%x: !vector, %scale: f32) -> (!vector, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  cf.br ^test(%x, %c0 : !vector, index)
^test(%state: !vector, %count: index):
  %goesOn = arith.cmpi sle, %count, %c1 : index
  cf.cond_br %goesOn, ^step, ^end
^step:
  %scales = tensor.splat %scale : !vector
  %scaled = arith.mulf %state, %scales : !vector
  %next = raddle.softmax %scaled {dim = 0} : (!vector) -> !vector
  %more = arith.addi %count, %c1 : index
  cf.br ^test(%next, %more : !vector, index)
^end:
  return %state, %count : !vector, index
}

// The host reads a kernel's result, and decides.
// LACKING: launches: 2
// LACKING: check: passed
func.func @lacking(%x: !vector) -> !vector {
  %zero = arith.constant 0.0 : f32
  %c3 = arith.constant 3 : index
  %sum = raddle.reduce sum %x {dims = array<i64: 0>} : (!vector) -> tensor<f32>
  %total = tensor.extract %sum[] : tensor<f32>
  %isPositive = arith.cmpf ogt, %total, %zero : f32
  %y = scf.if %isPositive -> !vector {
    %marked = tensor.insert %total into %x[%c3] : !vector
    %grown = math.exp %marked : !vector
    scf.yield %grown : !vector
  } else {
    %negated = arith.negf %x : !vector
    scf.yield %negated : !vector
  }
  return %y : !vector
}

// GRAPH: launches: 1
// GRAPH: check: passed
func.func @graph(%x: tensor<7xf8E4M3FN>, %keep: tensor<7xi1>) -> (tensor<7xbf16>, tensor<7xi1>) {
  %y = arith.extf %x : tensor<7xf8E4M3FN> to tensor<7xbf16>
  %both = arith.andi %keep, %keep : tensor<7xi1>
  return %y, %both : tensor<7xbf16>, tensor<7xi1>
}

// FAILS: raddle-run: error: {{.*}}run-mixed.mlir:[[@LINE+3]]:{{.*}} out of range
func.func @fails(%x: !vector) -> tensor<1xf32> {
  %at = arith.constant dense<16> : tensor<1xi32>
  %y = raddle.gather %x[%at] {dims = array<i64: 0>} : (!vector, tensor<1xi32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}
