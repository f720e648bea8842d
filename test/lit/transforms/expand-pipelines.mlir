// RUN: tilec-opt %s --tile-expand-pipelines="target=sm_80" | FileCheck %s

#one_each = #tile.layout<128, thread = [128:1*d0], slot = []>
#linear = #tile.layout<128, offset = [128:1*d0]>

// CHECK-LABEL: @three_stages(
func.func @three_stages(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c128] strides [%c128, %c1] : !tile.ptr to !tile.buffer<64x128xf32, global>
  tile.kernel "three_stages" grid(%c1) threads 128 {
    // CHECK: %[[RING:.*]] = tile.alloc "a"
    %a = tile.alloc "a" {layout = #linear, versions = 3} : !tile.buffer<128xf32, shared>
    // The prologue starts two loads, each only if the loop runs that far.
    // CHECK: scf.for
    // CHECK: scf.if
    // CHECK: tile.version %[[RING]]
    // CHECK: tile.parallel {{.*}}asynchronous
    // CHECK: tile.copy_commit
    // CHECK: scf.for
    // CHECK: tile.copy_wait 1 for %[[RING]]
    // CHECK: scf.if
    // CHECK: tile.parallel {{.*}}asynchronous
    // CHECK: tile.copy_commit
    // CHECK: %[[READY:.*]] = tile.version %[[RING]]
    // CHECK-NOT: tile.parallel
    // CHECK: tile.load %[[READY]]
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i) in [128] attributes {layout = #one_each, stages = 3} {
        %e = tile.load %A[%k, %i] : !tile.buffer<64x128xf32, global> -> f32
        tile.store %e, %a[%i] : f32 -> !tile.buffer<128xf32, shared>
      }
      %e = tile.load %a[%k] : !tile.buffer<128xf32, shared> -> f32
    } {tile.num_stages = 3}
  }
  return
}
