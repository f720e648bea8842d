// RUN: tilec-opt %s --tile-nvvm-version-trips="target=sm_90a" | FileCheck %s

!sums = !tile.buffer<32xf32, local>

func.func @kernels(%n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32

  // CHECK-LABEL: tile.kernel "masked"
  // CHECK: scf.while
  // CHECK: scf.while
  // CHECK: arith.cmpi slt, %{{.*}}, %c32_i32
  // CHECK: scf.if %true
  // CHECK: math.exp2
  // CHECK: scf.if %false
  // CHECK: math.exp2
  tile.kernel "masked" grid(%c1) threads 128 {
    %c = tile.alloc "c" : !sums
    %thread = tile.thread_id
    scf.for %k = %c0 to %n step %c1 : i32 {
      nvvm.wgmma.wait.group.sync.aligned 1
      %is_whole = arith.cmpi slt, %k, %c32 : i32
      scf.if %is_whole {
      } else {
        scf.for %i = %c0 to %c32 step %c1 : i32 {
          tile.store %x, %c[%i] : f32 -> !sums
        }
      }
      nvvm.wgmma.wait.group.sync.aligned 0
      %y = math.exp2 %x : f32
      tile.store %y, %c[%c0] : f32 -> !sums
    }
  }

  // Threads that differ in the branch must still meet at the same gemms.
  // CHECK-LABEL: tile.kernel "by_thread"
  // CHECK-NOT: scf.while
  tile.kernel "by_thread" grid(%c1) threads 128 {
    %c = tile.alloc "c" : !sums
    %thread = tile.thread_id
    scf.for %k = %c0 to %n step %c1 : i32 {
      nvvm.wgmma.wait.group.sync.aligned 1
      %is_whole = arith.cmpi slt, %k, %thread : i32
      scf.if %is_whole {
      } else {
        scf.for %i = %c0 to %c32 step %c1 : i32 {
          tile.store %x, %c[%i] : f32 -> !sums
        }
      }
      nvvm.wgmma.wait.group.sync.aligned 0
      %y = math.exp2 %x : f32
      tile.store %y, %c[%c0] : f32 -> !sums
    }
  }
  return
}
