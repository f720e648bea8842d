// RUN: tilec-opt %s --tile-cpu-fuse-loops="target=cpu" | FileCheck %s

// CHECK-LABEL: @in_place_and_shifted(
func.func @in_place_and_shifted(%x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<1x65xf32, local>
    %b = tile.alloc "b" : !tile.buffer<65xf32, local>
    // CHECK: tile.parallel (%[[J:.*]]) in [64]
    // CHECK-NEXT: tile.store %arg0, %{{.*}}, %[[J]]]
    // CHECK-NEXT: tile.load
    // CHECK-NEXT: tile.store
    tile.parallel (%i, %j) in [1, 64] {
      tile.store %x, %a[%i, %j] : f32 -> !tile.buffer<1x65xf32, local>
    }
    tile.parallel (%j) in [64] {
      %v = tile.load %a[%c0, %j] : !tile.buffer<1x65xf32, local> -> f32
      tile.store %v, %b[%j] : f32 -> !tile.buffer<65xf32, local>
    }
    // This one reads what a later iteration of the others writes.
    // CHECK: tile.parallel
    // CHECK-NEXT: arith.addi
    tile.parallel (%j) in [64] {
      %next = arith.addi %j, %c1 : i32
      %v = tile.load %b[%next] : !tile.buffer<65xf32, local> -> f32
      tile.store %v, %a[%c0, %j] : f32 -> !tile.buffer<1x65xf32, local>
    }
    // A call of the C library stays scalar.
    // CHECK: tile.parallel
    // CHECK-NEXT: tile.load
    // CHECK-NEXT: math.sin
    tile.parallel (%j) in [64] {
      %v = tile.load %a[%c0, %j] : !tile.buffer<1x65xf32, local> -> f32
      %w = math.sin %v : f32
      tile.store %w, %a[%c0, %j] : f32 -> !tile.buffer<1x65xf32, local>
    }
  }
  return
}
