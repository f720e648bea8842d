// RUN: tilec-opt %s --tile-defer-sums="target=sm_90a" | FileCheck %s

#tile = #tile.layout<32x4, thread = [4:1*d1, 32:1*d0], slot = []>
#rows = #tile.layout<32x1, thread = [4:0, 32:1*d0], slot = []>

// CHECK-LABEL: @running_sum(
func.func @running_sum() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel "running_sum" grid(%c1) threads 128 {
    %x = tile.alloc "x" {layout = #tile} : !tile.buffer<32x4xf32, fragment>
    %part = tile.alloc "part" {layout = #rows} : !tile.buffer<32x1xf32, fragment>
    %total = tile.alloc "total" {layout = #rows} : !tile.buffer<32x1xf32, fragment>
    // CHECK: arith.constant -0.0
    // CHECK-NEXT: arith.select
    // CHECK: scf.for
    // CHECK-NEXT: tile.reduce<add> {{.*}}tile.within_thread
    // CHECK: arith.addf
    // CHECK: tile.parallel
    // CHECK-COUNT-2: tile.shuffle<xor>
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.reduce<add> %x along 1 to %part : !tile.buffer<32x4xf32, fragment> to !tile.buffer<32x1xf32, fragment>
      tile.parallel (%i, %j) in [32, 1] attributes {layout = #rows} {
        %new = tile.load %part[%i, %j] : !tile.buffer<32x1xf32, fragment> -> f32
        %old = tile.load %total[%i, %j] : !tile.buffer<32x1xf32, fragment> -> f32
        %sum = arith.addf %old, %new : f32
        tile.store %sum, %total[%i, %j] : f32 -> !tile.buffer<32x1xf32, fragment>
      }
    }
    tile.parallel (%i, %j) in [32, 1] attributes {layout = #rows} {
      %result = tile.load %total[%i, %j] : !tile.buffer<32x1xf32, fragment> -> f32
    }
  }
  return
}

// CHECK-LABEL: @running_maximum_of_sums(
// CHECK-NOT: {{tile.within_thread|tile.shuffle}}
func.func @running_maximum_of_sums() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel "running_maximum_of_sums" grid(%c1) threads 128 {
    %x = tile.alloc "x" {layout = #tile} : !tile.buffer<32x4xf32, fragment>
    %part = tile.alloc "part" {layout = #rows} : !tile.buffer<32x1xf32, fragment>
    %most = tile.alloc "most" {layout = #rows} : !tile.buffer<32x1xf32, fragment>
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.reduce<add> %x along 1 to %part : !tile.buffer<32x4xf32, fragment> to !tile.buffer<32x1xf32, fragment>
      tile.parallel (%i, %j) in [32, 1] attributes {layout = #rows} {
        %new = tile.load %part[%i, %j] : !tile.buffer<32x1xf32, fragment> -> f32
        %old = tile.load %most[%i, %j] : !tile.buffer<32x1xf32, fragment> -> f32
        %larger = arith.maxnumf %old, %new : f32
        tile.store %larger, %most[%i, %j] : f32 -> !tile.buffer<32x1xf32, fragment>
      }
    }
  }
  return
}
