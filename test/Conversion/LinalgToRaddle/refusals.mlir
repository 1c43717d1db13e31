// One run names each op that cannot be taken, and says why.

// RUN: raddle-opt %s --raddle-lower-to-nvvm=mixed=false --verify-diagnostics
// RUN: not raddle-compile %s --emit=ptx 2>&1 | grep -c error: | FileCheck %s
// CHECK: {{^}}6{{$}}

#id = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
!v = tensor<?xf32>
!s = tensor<f32>
!m = tensor<1x4x4xf32>

func.func @main(%x: !v, %s: !s, %n: tensor<i64>, %m: !m) -> (!s, !s, !v, !v, !v, !m) {
  // expected-error @below {{it reduces in a way that cannot be reordered}}
  %recurrence = linalg.generic {indexing_maps = [#id, #none], iterator_types = ["reduction"]} ins(%x : !v) outs(%s : !s) {
  ^bb0(%a: f32, %sum: f32):
    %0 = arith.divf %a, %sum : f32
    linalg.yield %0 : f32
  } -> !s

  %e = tensor.empty() : !s
  // expected-error @below {{it reads operand 1, a 'tensor.empty', whose elements are undefined}}
  %undefined = linalg.reduce { arith.addf } ins(%x : !v) outs(%e : !s) dimensions = [0]

  // expected-error @below {{its body has 'arith.truncf': kernels round only to nearest even}}
  %rounded = linalg.generic {indexing_maps = [#id], iterator_types = ["parallel"]} outs(%x : !v) {
  ^bb0(%a: f32):
    %0 = arith.truncf %a upward : f32 to f16
    %1 = arith.extf %0 : f16 to f32
    linalg.yield %1 : f32
  } -> !v

  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  // expected-error @below {{a graph has no loops and no branches}}
  %looped = scf.for %i = %c0 to %c9 step %c1 iter_args(%h = %x) -> !v {
    %0 = math.exp %h : !v
    scf.yield %0 : !v
  }

  // expected-error @below {{its element is needed as a size}}
  %count = tensor.extract %n[] : tensor<i64>
  %size = arith.index_cast %count : i64 to index
  %cut = tensor.extract_slice %x[0] [%size] [1] : !v to !v

  // expected-error @below {{upstream does not convert it to linalg}}
  %custom = tosa.custom %m {domain_name = "a", implementation_attrs = "", operator_name = "b"} : (!m) -> !m
  return %recurrence, %undefined, %rounded, %looped, %cut, %custom : !s, !s, !v, !v, !v, !m
}
