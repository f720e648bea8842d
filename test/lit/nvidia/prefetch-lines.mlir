// RUN: tilec-opt %s --tile-nvvm-prefetch-lines="target=sm_90a" | FileCheck %s
// RUN: tilec-opt %s --tile-nvvm-prefetch-lines="target=sm_80" | FileCheck %s --check-prefix=OLDER
// OLDER-NOT: prefetch

!rows = !tile.buffer<65536x512xf32, global>

// A block loads 2 KiB, so the window is 2048 blocks. Sixteen threads take a line each.
// CHECK-LABEL: @later_block(
// CHECK: %[[ROW:.*]] = arith.addi %{{.*}}, %c2048_
// CHECK: arith.cmpi ult, %[[ROW]], %c65536_
// CHECK: arith.cmpi ult, %{{.*}}, %c16_
// CHECK: %[[LINE:.*]] = tile.address %{{.*}}[%[[ROW]],
// CHECK-NEXT: "llvm.nvvm.prefetch.global.L2"(%[[LINE]])
// CHECK-NOT: prefetch
// CHECK: tile.parallel
func.func @later_block(%p: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %rows = arith.constant 65536 : i32
  %A = tile.tensor "A" %p sizes [%rows, %c512] strides [%c512, %c1] : !tile.ptr to !rows
  tile.kernel "later_block" grid(%rows) threads 128 {
    %row = tile.block_id 0
    tile.parallel (%i) in [512] {
      %0 = tile.load %A[%row, %i] : !rows -> f32
    }
  }
  return
}

// Only the second load has to wait, and only the first block fetches what all load.
// CHECK-LABEL: @this_block(
// CHECK: %[[IS_FIRST:.*]] = arith.cmpi eq
// CHECK-NEXT: scf.if %[[IS_FIRST]]
// CHECK-COUNT-1: llvm.nvvm.prefetch
// CHECK-NOT: prefetch
// CHECK: tile.barrier
func.func @this_block(%p: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %rows = arith.constant 65536 : i32
  %A = tile.tensor "A" %p sizes [%rows, %c512] strides [%c512, %c1] : !tile.ptr to !rows
  tile.kernel "this_block" grid(%c512) threads 128 {
    %row = tile.block_id 0
    %thread = tile.thread_id
    %0 = tile.load %A[%row, %thread] : !rows -> f32
    tile.barrier
    %1 = tile.load %A[%c1, %thread] : !rows -> f32
  }
  return
}

// CHECK-LABEL: @later_trip(
// CHECK: llvm.nvvm.prefetch
// CHECK: scf.for
// CHECK: llvm.nvvm.prefetch
// CHECK: tile.load
func.func @later_trip(%p: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %rows = arith.constant 65536 : i32
  %A = tile.tensor "A" %p sizes [%rows, %c512] strides [%c512, %c1] : !tile.ptr to !rows
  tile.kernel "later_trip" grid(%c1) threads 128 {
    %thread = tile.thread_id
    scf.for %row = %c0 to %rows step %c1 : i32 {
      %0 = tile.load %A[%row, %thread] : !rows -> f32
      tile.barrier
    }
  }
  return
}
