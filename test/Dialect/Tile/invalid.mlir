// RUN: raddle-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{one has stride 4 where 2 is due}}
#gap = #tile.layout<registers = [cols(2, 1)], threads = [cols(32, 4)]>

// -----

// expected-error @below {{make up a power of two from 32 to 1024}}
#half_a_warp = #tile.layout<registers = [], threads = [cols(16, 1)]>

// -----

#across = #tile.layout<registers = [rows(32, 1)], threads = [cols(32, 1)]>
#down = #tile.layout<registers = [cols(32, 1)], threads = [rows(32, 1)]>
func.func @layout_conversion(%x: tensor<32x32xf32, #across>) {
  // expected-error @below {{would move data between threads}}
  %y = tile.slice %x[0, 0] : tensor<32x32xf32, #across> -> tensor<32x32xf32, #down>
  return
}

// -----

#pairs = #tile.layout<registers = [cols(2, 1)], threads = [cols(32, 2)]>
func.func @wider_than_the_layout(%buffer: memref<?xf32>, %offsets: tensor<1x64xindex, #pairs>) {
  // expected-error @below {{cannot access runs of 4}}
  %y = tile.load %buffer[%offsets] {width = 4} : (memref<?xf32>, tensor<1x64xindex, #pairs>) -> tensor<1x64xf32, #pairs>
  return
}

// -----

#acc = #tile.layout<registers = [cols(2, 1), rows(2, 8)], threads = [cols(4, 2), rows(8, 1)]>
func.func @not_a_fragment(%a: tensor<16x8xf16, #acc>, %c: tensor<16x8xf32, #acc>) {
  // expected-error @below {{needs a whole tile in}}
  %y = tile.mma %a, %a, %c : tensor<16x8xf16, #acc>, tensor<16x8xf16, #acc>, tensor<16x8xf32, #acc>
  return
}

// -----

#wide = #tile.layout<registers = [], threads = [cols(64, 1)]>
func.func @rows_span_warps(%x: tensor<1x64xf32, #wide>) {
  // expected-error @below {{needs scratch, because its rows span warps}}
  %y = tile.reduce %x {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  } : tensor<1x64xf32, #wide> -> tensor<1x1xf32, #wide>
  return
}

// -----

#wide = #tile.layout<registers = [], threads = [cols(64, 1)]>
func.func @too_small(%x: tensor<1x64xf32, #wide>, %shared: !tile.shared<1, 32, f32, axis = 1, chunk = 16>) {
  // expected-error @below {{does not fit}}
  tile.write %x, %shared : tensor<1x64xf32, #wide>, !tile.shared<1, 32, f32, axis = 1, chunk = 16>
  return
}

// -----

#acc = #tile.layout<registers = [cols(2, 1), rows(2, 8)], threads = [cols(4, 2), rows(8, 1), rows(4, 16)]>
!a = !tile.shared<64, 32, f16, axis = 1, chunk = 16>
!b = !tile.shared<32, 8, f16, axis = 1, chunk = 16>
func.func @narrow_panels(%a: !a, %b: !b) {
  // expected-error @below {{cannot multiply}}
  %y = tile.wgmma %a, %b : (!a, !b) -> tensor<64x8xf32, #acc>
  return
}

// -----

!a = !tile.shared<12, 64, f16, axis = 1, chunk = 16>
func.func @ragged_swizzle(%a: !a, %map: !tile.tensor_map, %i: index) {
  // expected-error @below {{cannot move}}
  tile.tma_load %a, %map[%i, %i] signal %i : !a
  return
}

// -----

func.func @work_after_the_roles() {
  // expected-error @below {{must end its kernel}}
  tile.specialize registers 24 producer {
    tile.yield
  } consumer {
  ^bb0(%group: index):
    tile.yield
  }
  tile.fence
  return
}

// -----

#one = #tile.layout<registers = [], threads = [same(32)]>
#four = #tile.layout<registers = [], threads = [cols(4, 1), same(8)]>
func.func @gather_of_halves(%x: tensor<1x1xf16, #one>) {
  // expected-error @below {{cannot gather}}
  %all = tile.cluster_gather %x mailbox 0 : tensor<1x1xf16, #one> -> tensor<1x4xf16, #four>
  return
}

// -----

#pairs = #tile.layout<registers = [cols(2, 1)], threads = [cols(32, 2)]>
func.func @iota_across_threads() {
  // expected-error @below {{has no runs of 4}}
  %first = tile.iota 1 {run = 4} : tensor<1x64xindex, #pairs>
  return
}

// -----

#pairs = #tile.layout<registers = [rows(2, 1)], threads = [cols(32, 1)]>
func.func @a_code_past_the_bytes(%bytes: tensor<2x32xi8, #pairs>) {
  // expected-error @below {{needs a place among its bytes}}
  %weights = tile.dequantize "uint4" %bytes {places = array<i32: 0, 4>} : (tensor<2x32xi8, #pairs>) -> tensor<2x32xf16, #pairs>
  return
}
