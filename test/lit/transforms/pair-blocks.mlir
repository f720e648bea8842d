// RUN: tilec-opt %s --tile-persist-blocks="target=sm_90a" --tile-pair-blocks="target=sm_90a" | FileCheck %s
// RUN: tilec-opt %s --tile-persist-blocks="target=sm_90a" --tile-pair-blocks="target=sm_90a" \
// RUN:   --tile-specialize-warps="target=sm_90a" --tile-release-to-pairs="target=sm_90a" | FileCheck %s --check-prefix=ROLES

#linear = #tile.layout<8x32, offset = [32:1*d1, 8:1*d0]>
!tensor = !tile.buffer<512x1024xf32, global>
!window = !tile.buffer<8x32xf32, global>
!tile = !tile.buffer<8x32xf32, shared>

// CHECK: tile.kernel {{.*}}cluster = array<i64: 2, 1, 1>
// ROLES: tile.alloc "own+common.empty" {arrivals = array<i64: 8, 8>
func.func @neighbours(%address: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %c512 = arith.constant 512 : i32
  %c1024 = arith.constant 1024 : i32
  %A = tile.tensor "A" %address sizes [%c512, %c1024] strides [%c1024, %c1] : !tile.ptr to !tensor
  tile.kernel "neighbours" grid(%c32, %c32) threads 128 {
    %own = tile.alloc "own" {layout = #linear, versions = 2} : !tile
    %common = tile.alloc "common" {layout = #linear, versions = 2} : !tile
    %x = tile.block_id 0
    %y = tile.block_id 1
    scf.for %k = %c0 to %c1024 step %c32 : i32 {
      // CHECK: tile.copy {{.*}} stages = 2 : i64} :
      // ROLES: tile.bulk_copy {{.*}} {arrive} : !tile.buffer<8x32xf32, global>
      %by_x = tile.slice %A[%x, %k] : !tensor to !window
      tile.copy %by_x to %own {instruction = "tma", stages = 2} : !window to !tile
      // CHECK: tile.copy {{.*}} tile.paired}
      // ROLES: tile.mbarrier_expect {{.*}} {arrive}
      // ROLES: tile.bulk_copy {{.*}} {multicast = 3 : i64} : !tile.buffer<4x32xf32, global>
      %by_y = tile.slice %A[%y, %k] : !tensor to !window
      tile.copy %by_y to %common {instruction = "tma", stages = 2} : !window to !tile
      tile.parallel (%i, %j) in [8, 32] {
        %0 = tile.load %own[%i, %j] : !tile -> f32
        %1 = tile.load %common[%i, %j] : !tile -> f32
      }
      // ROLES: tile.warp_barrier
      // ROLES: %[[FIRST_TWO:.*]] = arith.cmpi ult, %[[LANE:.*]], %c2
      // ROLES-NEXT: tile.mbarrier_arrive {{.*}} in %[[LANE]] if %[[FIRST_TWO]]
    } {tile.num_stages = 2}
    // ROLES: tile.cluster_arrive
    // ROLES-NEXT: tile.cluster_wait
  }
  return
}
