// RUN: tilec-opt %s --tile-unroll-loops="target=sm_90a" | FileCheck %s

!tensor = !tile.buffer<128xf32, global>

func.func @loops(%address: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c24 = arith.constant 24 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %address sizes [%c128] strides [%c1] : !tile.ptr to !tensor
  tile.kernel "loops" grid(%n) threads 32 {
    // CHECK: tile.load
    // CHECK-NEXT: } {tile.unroll}
    scf.for %k = %c0 to %c24 step %c1 : i32 {
      %short = tile.load %A[%k] : !tensor -> f32
    }
    // CHECK: tile.load
    // CHECK-NEXT: } {tile.unroll = 32 : i64}
    scf.for %k = %c0 to %c128 step %c1 : i32 {
      %long = tile.load %A[%k] : !tensor -> f32
    }
    // CHECK: tile.load
    // CHECK-NEXT: } {tile.unroll}
    %tile = tile.alloc "tile" : !tile.buffer<24xf32, shared>
    scf.for %k = %c0 to %c24 step %c1 : i32 {
      %shared = tile.load %tile[%k] : !tile.buffer<24xf32, shared> -> f32
    }
    // Each load waits for the store before it.
    // CHECK-NOT: tile.unroll
    scf.for %k = %c0 to %c128 step %c1 : i32 {
      %chained = tile.load %A[%c0] : !tensor -> f32
      tile.store %chained, %A[%k] : f32 -> !tensor
    }
    scf.for %k = %c0 to %c24 step %c1 : i32 {
      %ordered = tile.load %A[%k] : !tensor -> f32
      tile.barrier
    }
    // The loop round this one already makes many copies of it.
    // CHECK: tile.barrier
    // CHECK-NOT: tile.unroll
    // CHECK: tile.load
    // CHECK-NEXT: }{{$}}
    // CHECK-NEXT: } {tile.unroll}
    scf.for %slot = %c0 to %c128 step %c1 : i32 {
      scf.for %k = %c0 to %c24 step %c1 : i32 {
        %repeated = tile.load %A[%k] : !tensor -> f32
      }
    } {tile.unroll}
  }

  // Groups of 32 trips load first, then come groups of 4, and the loop itself takes the rest.
  // CHECK-LABEL: tile.kernel "groups"
  // CHECK: %[[HELD:.*]] = tile.alloc "loaded ahead" {{.*}}<32xf32, local>
  // CHECK: scf.for {{.*}} step %c32
  // CHECK: tile.load {{.*}}global>
  // CHECK: tile.store {{.*}}%[[HELD]]
  // CHECK: } {tile.unroll}
  // CHECK: tile.load %[[HELD]]
  // CHECK: } {tile.unroll = 1
  // CHECK: scf.for {{.*}} step %c4
  // CHECK: } {tile.unroll = 1
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: tile.load {{.*}}global>
  tile.kernel "groups" grid(%c1) threads 32 {
    scf.for %k = %c0 to %n step %c1 : i32 {
      %element = tile.load %A[%k] : !tensor -> f32
    }
  }
  return
}
