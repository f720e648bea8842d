// RUN: tilec-opt %s --tile-nvvm-copies="target=sm_100a" --canonicalize | FileCheck %s

!barrier = !tile.buffer<1xi64, mbarrier>
!halves = !tile.buffer<8x128xf16, global>
!panels = !tile.buffer<8x128xf16, shared>
!nibbles = !tile.buffer<8x128xf4E2M1FN, global>
!tile = !tile.buffer<8x128xf4E2M1FN, shared>

// Rows of 256 bytes take two boxes. The leader alone expects the bytes, those of both blocks.
// CHECK-LABEL: @split_load_of_a_pair(
func.func @split_load_of_a_pair(%p: !tile.ptr {tile.divisor = 32}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c128 = arith.constant 128 : i32
  %g = tile.tensor "g" %p sizes [%c8, %c128] strides [%c128, %c1] : !tile.ptr to !halves
  tile.kernel "k" grid(%c8) threads 32 attributes {cluster = array<i64: 2>, paired} {
    %s = tile.alloc "s" {layout = #tile.layout<8x128, offset = [64:1*d1, 8:1*d0, 2:64*d1], xor = [56, 3]>} : !panels
    %full = tile.alloc "full" {arrivals = array<i64: 1>} : !barrier
    // CHECK: %[[LEADS:.*]] = arith.cmpi eq
    // CHECK-NEXT: scf.if %[[LEADS]]
    // CHECK-NEXT: tile.mbarrier_expect {{.*}} bytes %c4096_i32 {arrive}
    // CHECK: %[[REMOTE:.*]] = nvvm.mapa %{{.*}}, %c0_i32
    // CHECK-NEXT: %[[NUMBER:.*]] = llvm.ptrtoint %[[REMOTE]]
    // CHECK-NEXT: %[[FULL:.*]] = llvm.inttoptr %[[NUMBER]]
    // CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}}, %[[FULL]], box[%c0_i32, %c0_i32] {group = #nvvm.cta_group<cta_2>}
    // CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}}, %[[FULL]], box[%c64_i32, %c0_i32] {group = #nvvm.cta_group<cta_2>}
    tile.bulk_copy %g to %s signals %full[%c0] : !barrier {arrive, pair} : !halves to !panels
  }
  return
}

// The barrier counts the packed bytes in both formats, though a padded tile takes twice as many.
// CHECK-LABEL: @four_bit_formats(
func.func @four_bit_formats(%p: !tile.ptr {tile.divisor = 32}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c128 = arith.constant 128 : i32
  %g = tile.tensor "g" %p sizes [%c8, %c128] strides [%c128, %c1] : !tile.ptr to !nibbles
  tile.kernel "k" grid(%c1) threads 32 {
    %padded = tile.alloc "padded" {layout = #tile.layout<8x128, offset = [16:1*d1, 2:128*d1, 8:16*d1, 8:1*d0], xor = [224, 3]>} : !tile
    %packed = tile.alloc "packed" {layout = #tile.layout<8x128, offset = [128:1*d1, 8:1*d0], xor = [96, 3]>} : !tile
    %full = tile.alloc "full" {arrivals = array<i64: 1>} : !barrier
    // CHECK: tile.descriptor {{.*}} box [8, 128] panel 128 {padded}
    // CHECK: tile.mbarrier_expect {{.*}} bytes %c512_i32
    // CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} {isCTAOnly = true}
    tile.bulk_copy %g to %padded signals %full[%c0] : !barrier : !nibbles to !tile
    // CHECK: tile.descriptor {{.*}} box [8, 128] panel 64 :
    // CHECK: tile.mbarrier_expect {{.*}} bytes %c512_i32
    tile.bulk_copy %g to %packed signals %full[%c0] : !barrier : !nibbles to !tile
  }
  return
}
