// RUN: tilec-opt %s --tile-infer-layouts="target=gfx942" --tile-rocdl-ping-pong="target=gfx942" 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

!a = !tile.buffer<64x64xf16, shared>
!b = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>

// CHECK-LABEL: @two_phases(
func.func @two_phases(%trips: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 512 {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !sums
    // CHECK: %[[LATER:.*]] = arith.cmpi uge
    // CHECK-NEXT: scf.if %[[LATER]]
    // CHECK-NEXT: tile.barrier
    // CHECK: scf.for
    scf.for %k = %c0 to %trips step %c1 : i32 {
      // The second half of the trip before, in place of the barrier.
      // CHECK: tile.barrier
      // CHECK-NEXT: rocdl.s.setprio 1
      // CHECK-NOT: shared>
      // CHECK: rocdl.mfma
      // CHECK-NOT: shared>
      // CHECK: rocdl.s.setprio 0
      // CHECK-NEXT: tile.barrier
      tile.barrier
      // CHECK: tile.load {{.*}} shared>
      // CHECK: rocdl.s.setprio 1
      // CHECK: rocdl.s.setprio 0
      // CHECK: tile.load {{.*}} shared>
      // CHECK-NOT: rocdl.mfma
      // CHECK: tile.num_stages
      tile.gemm %a, %b into %c {instruction = "mfma", transpose_b} : !a, !b into !sums
    } {tile.num_stages = 2}
    // CHECK: %[[EARLIER:.*]] = arith.cmpi ult
    // CHECK-NEXT: scf.if %[[EARLIER]]
    // CHECK-NEXT: tile.barrier
    // CHECK: rocdl.mfma

    // REMARK: do not run in ping-pong: each trip must have just one gemm
    // CHECK-COUNT-2: tile.gemm
    scf.for %k = %c0 to %trips step %c1 : i32 {
      tile.barrier
      tile.gemm %a, %b into %c {instruction = "mfma", transpose_b} : !a, !b into !sums
      tile.gemm %b, %a into %c {instruction = "mfma", transpose_b} : !b, !a into !sums
    } {tile.num_stages = 2}
  }
  return
}
