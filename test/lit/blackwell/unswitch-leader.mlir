// RUN: tilec-opt %s --tile-nvvm-unswitch-leader="target=sm_100a" | FileCheck %s

!a = !tile.buffer<128x16xf16, shared>
!b = !tile.buffer<16x32xf16, shared>
!c = !tile.buffer<128x64xf32, tmem>

// CHECK-LABEL: @pair(
// CHECK: tile.elected
// CHECK: tile.cluster_rank
// CHECK: scf.if
// CHECK-NEXT: scf.for
// CHECK: tile.gemm
// CHECK: scf.if
// CHECK-NEXT: scf.for
// CHECK: tile.gemm
// CHECK-NOT: scf.for
func.func @pair(%leads: i1) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel "pair" grid(%c8) threads 128 {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    tile.elected {
      scf.for %k = %c0 to %c8 step %c1 : i32 {
        scf.if %leads {
          tile.gemm %a, %b into %c {asynchronous, pair} : !a, !b into !c
        }
      }
    }
  }
  return
}
