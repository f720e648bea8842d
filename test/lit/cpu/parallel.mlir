// RUN: tilec-opt %s --tile-guard-bounds="target=cpu" --tile-cpu-parallel="target=cpu" --canonicalize | FileCheck %s

func.func @guarded(%p: !tile.ptr, %n: i32, %start: i32, %x: f32) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %a = tile.tensor "A" %p sizes [%c4, %n] strides [%n, %c1] : !tile.ptr to !tile.buffer<4x?xf32, global>
    // CHECK: scf.for %[[I:[a-z0-9]+]] = %c0_i32 to %c4_i32
    // CHECK: scf.for %{{.*}} = %c0_i32 to %[[STRETCH:[0-9]+]]
    // CHECK: tile.store %arg3, %{{.*}}[%[[I]], %{{[0-9]+}}] if %true
    // CHECK-NEXT: loop_annotation
    // CHECK: scf.for %{{.*}} = %[[STRETCH]] to %c128_i32
    // CHECK: tile.store %arg3, %{{.*}}[%[[I]], %{{[0-9]+}}] if %{{[0-9]+}}
    tile.parallel (%i, %j) in [4, 128] {
      %column = arith.addi %start, %j : i32
      tile.store %x, %a[%i, %column] : f32 -> !tile.buffer<4x?xf32, global>
    }
  }
  return
}
