// RUN: tilec-opt %s --tile-deepen-rings="target=sm_90a" | FileCheck %s
// RUN: tilec-opt %s --tile-shorten-rings="target=sm_90a" | FileCheck %s --check-prefix=SHORT

#linear = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>
!tensor = !tile.buffer<64x64xf32, global>
!tile = !tile.buffer<64x64xf32, shared>

// Two blocks share a multiprocessor, and each may have five tiles of 16 KiB ahead.
// CHECK-LABEL: @idle_memory(
func.func @idle_memory(%address: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %address sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  // CHECK: tile.kernel "long"
  // CHECK: tile.alloc "once" {{.*}}versions = 1
  // CHECK: tile.alloc "ring" {{.*}}versions = 5
  // CHECK: tile.copy {{.*}} stages = 1
  // CHECK: tile.copy {{.*}} stages = 5
  tile.kernel "long" grid(%c1) threads 128 {
    %once = tile.alloc "once" {layout = #linear, versions = 1} : !tile
    %ring = tile.alloc "ring" {layout = #linear, versions = 2} : !tile
    tile.copy %A to %once {instruction = "tma", stages = 1} : !tensor to !tile
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %ring {instruction = "tma", stages = 2} : !tensor to !tile
    } {tile.num_stages = 2}
  }
  // CHECK: tile.kernel "short"
  // CHECK: versions = 4
  tile.kernel "short" grid(%c1) threads 128 {
    %ring = tile.alloc "ring" {layout = #linear, versions = 2} : !tile
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.copy %A to %ring {instruction = "tma", stages = 2} : !tensor to !tile
    } {tile.num_stages = 2}
  }
  // CHECK: tile.kernel "switched_off"
  // CHECK: versions = 2
  tile.kernel "switched_off" grid(%c1) threads 128 attributes {disabled = ["fitted_rings"]} {
    %ring = tile.alloc "ring" {layout = #linear, versions = 2} : !tile
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %ring {instruction = "tma", stages = 2} : !tensor to !tile
    } {tile.num_stages = 2}
  }
  // SHORT: tile.kernel "many_blocks"
  // SHORT: versions = 7
  // SHORT: stages = 7
  %c512 = arith.constant 512 : i32
  tile.kernel "many_blocks" grid(%c512) threads 128 {
    %ring = tile.alloc "ring" {layout = #linear, versions = 9} : !tile
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %ring {instruction = "tma", stages = 9} : !tensor to !tile
    } {tile.num_stages = 9}
  }
  // SHORT: tile.kernel "few_blocks"
  // SHORT: versions = 9
  tile.kernel "few_blocks" grid(%c64) threads 128 {
    %ring = tile.alloc "ring" {layout = #linear, versions = 9} : !tile
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %ring {instruction = "tma", stages = 9} : !tensor to !tile
    } {tile.num_stages = 9}
  }
  return
}
