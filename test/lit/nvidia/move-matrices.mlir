// RUN: tilec-opt %s --tile-nvvm-move-matrices="target=sm_90a" | FileCheck %s --check-prefixes=CHECK,LOADS,STORES
// RUN: tilec-opt %s --tile-nvvm-move-matrices="target=sm_80" | FileCheck %s --check-prefixes=CHECK,LOADS --implicit-check-not=stmatrix
// RUN: tilec-opt %s --tile-nvvm-move-matrices="target=sm_70" | FileCheck %s --implicit-check-not=nvvm

#accumulator = #tile.layout<16x16, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0, 2:8*d1]>
#by_rows = #tile.layout<16x16, thread = [2:8*d1, 16:1*d0], slot = [8:1*d1]>
!shared = !tile.buffer<16x16xf16, shared>

// CHECK-LABEL: @rows_in_and_columns_out(
// LOADS: nvvm.ldmatrix {{.*}}mma_layout<row>, num = 4
// CHECK: tile.parallel
// LOADS-NEXT: tile.load {{.*}}fragment>
// STORES-NEXT: tile.store {{.*}}fragment>
// STORES: nvvm.stmatrix {{.*}}mma_layout<col>{{.*}} : !llvm.ptr<3>, i32, i32, i32, i32
func.func @rows_in_and_columns_out() {
  %c1 = arith.constant 1 : i32
  tile.kernel "rows_in_and_columns_out" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    tile.parallel (%i, %j) in [16, 16] attributes {layout = #accumulator} {
      %e = tile.load %a[%i, %j] : !shared -> f16
      tile.store %e, %b[%j, %i] : f16 -> !shared
    }
  }
  return
}

// CHECK-LABEL: @other_accesses_stay(
// CHECK-NOT: nvvm
func.func @other_accesses_stay(%some: i32) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel "other_accesses_stay" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !shared
    tile.parallel (%i, %j) in [16, 16] attributes {layout = #by_rows} {
      %wide_already = tile.load %a[%i, %j] : !shared -> f16
    }
    tile.parallel (%i, %j) in [16, 16] attributes {layout = #accumulator} {
      %shifted = arith.addi %j, %some : i32
      %unaligned = tile.load %a[%i, %shifted] : !shared -> f16
      %repeated = tile.load %a[%c1, %j] : !shared -> f16
    }
    tile.parallel (%i, %j) in [16, 16] attributes {layout = #accumulator} {
      %in_place = tile.load %a[%i, %j] : !shared -> f16
      tile.store %in_place, %a[%i, %j] : f16 -> !shared
    }
    tile.parallel (%i, %j) in [16, 16] attributes {layout = #accumulator} {
      tile.copy_wait 0
      %awaited = tile.load %a[%i, %j] : !shared -> f16
    }
    %thread = tile.thread_id
    %still_running = arith.cmpi slt, %thread, %some : i32
    scf.if %still_running {
      tile.parallel (%i, %j) in [16, 16] attributes {layout = #accumulator} {
        %by_part_of_a_warp = tile.load %a[%i, %j] : !shared -> f16
      }
    }
  }
  return
}

// CHECK-LABEL: @program_places_its_own_barriers(
// LOADS: tile.warp_barrier
// LOADS: nvvm.ldmatrix
// LOADS: tile.warp_barrier
func.func @program_places_its_own_barriers() {
  %c1 = arith.constant 1 : i32
  tile.kernel "program_places_its_own_barriers" grid(%c1) threads 32 attributes {disabled = ["barriers"]} {
    %a = tile.alloc "a" : !shared
    tile.parallel (%i, %j) in [16, 16] attributes {layout = #accumulator} {
      %e = tile.load %a[%i, %j] : !shared -> f16
    }
  }
  return
}
