// RUN: tilec-opt %s --tile-guard-bounds="target=sm_90a" --tile-version-bounds="target=sm_90a" | FileCheck %s

#runs = #tile.layout<128, thread = [32:4*d0], slot = [4:1*d0]>

// CHECK-LABEL: @lengths(
func.func @lengths(%address: !tile.ptr {tile.divisor = 16, tile.restrict}, %x: f32) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c128 = arith.constant 128 : i32
  %c1000 = arith.constant 1000 : i32
  %c1001 = arith.constant 1001 : i32
  %odd = tile.tensor "odd" %address sizes [%c1001] strides [%c1] : !tile.ptr to !tile.buffer<1001xf32, global>
  %even = tile.tensor "even" %address sizes [%c1000] strides [%c1] : !tile.ptr to !tile.buffer<1000xf32, global>
  tile.kernel "lengths" grid(%c8) threads 32 {
    %block = tile.block_id 0
    %start = arith.muli %block, %c128 : i32
    // CHECK: arith.constant 127
    // CHECK: scf.if
    // CHECK: tile.store {{.*}} if %true
    // CHECK: else
    // CHECK: %[[INSIDE:.*]] = arith.cmpi ult
    // CHECK-NEXT: tile.store {{.*}} if %[[INSIDE]]
    tile.parallel (%i) in [128] attributes {layout = #runs} {
      %at = arith.addi %start, %i : i32
      tile.store %x, %odd[%at] : f32 -> !tile.buffer<1001xf32, global>
    }
    // This bound falls between vectors.
    // CHECK-NOT: scf.if
    tile.parallel (%i) in [128] attributes {layout = #runs} {
      %at = arith.addi %start, %i : i32
      tile.store %x, %even[%at] : f32 -> !tile.buffer<1000xf32, global>
    }
  }
  return
}
