// RUN: tilec-opt %s --tile-assign-roles="target=sm_90a" --tile-fit-depths="target=sm_90a" --verify-diagnostics | FileCheck %s

#linear = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>
#wide = #tile.layout<64x256, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 32:8*d1]>
!tensor = !tile.buffer<64x64xf32, global>
!tile = !tile.buffer<64x64xf32, shared>

func.func @kernels(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %p sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor

  // Two blocks share a multiprocessor and its registers, and each may have five tiles of 16 KiB ahead.
  // CHECK-LABEL: tile.kernel "long"
  // CHECK-SAME: min_blocks_per_sm = 2
  // CHECK-SAME: <name = "consumer", threads = 128, registers = 216>, #tile.role<name = "producer", threads = 1, registers = 40>
  // CHECK-NEXT: tile.alloc "once" {{.*}}versions = 1
  // CHECK-NEXT: tile.alloc "ring" {{.*}}versions = 5
  tile.kernel "long" grid(%n) threads 128 {
    %once = tile.alloc "once" {layout = #linear} : !tile
    %ring = tile.alloc "ring" {layout = #linear} : !tile
    tile.copy %A to %once {instruction = "tma"} : !tensor to !tile
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %ring {instruction = "tma"} : !tensor to !tile
      %e = tile.load %ring[%c0, %c0] : !tile -> f32
    } {tile.num_stages = 2}
    %e = tile.load %once[%c0, %c0] : !tile -> f32
  }

  // A ring holds at most half of its loop's trips.
  // CHECK-LABEL: tile.kernel "short"
  // CHECK-NEXT: versions = 4
  tile.kernel "short" grid(%c1) threads 128 {
    %ring = tile.alloc "ring" {layout = #linear} : !tile
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.copy %A to %ring {instruction = "tma"} : !tensor to !tile
      %e = tile.load %ring[%c0, %c0] : !tile -> f32
    } {tile.num_stages = 2}
  }

  // CHECK-LABEL: tile.kernel "switched_off"
  // CHECK-NEXT: versions = 2
  tile.kernel "switched_off" grid(%c1) threads 128 attributes {disabled = ["fitted_rings"]} {
    %ring = tile.alloc "ring" {layout = #linear} : !tile
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %ring {instruction = "tma"} : !tensor to !tile
      %e = tile.load %ring[%c0, %c0] : !tile -> f32
    } {tile.num_stages = 2}
  }

  // Each thread must start with enough registers for the widest matrix instruction.
  // CHECK-LABEL: tile.kernel "too_many_blocks" {{.*}}min_blocks_per_sm = 1
  // expected-remark @below {{the registers allow 1 of the 2 blocks asked for on each multiprocessor}}
  tile.kernel "too_many_blocks" grid(%c1) threads 128 attributes {min_blocks_per_sm = 2} {
    %once = tile.alloc "once" {layout = #linear} : !tile
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %b = tile.alloc "b" : !tile.buffer<64x256xf16, shared>
    %c = tile.alloc "c" {layout = #wide} : !tile.buffer<64x256xf32, fragment>
    tile.copy %A to %once {instruction = "tma"} : !tensor to !tile
    %e = tile.load %once[%c0, %c0] : !tile -> f32
    tile.gemm %a, %b into %c {instruction = "wgmma"}
        : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x256xf16, shared> into !tile.buffer<64x256xf32, fragment>
  }
  return
}
