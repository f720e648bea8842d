// RUN: tilec-opt %s --tile-infer-layouts="target=sm_90a" --tile-assign-roles="target=sm_90a" | FileCheck %s
// RUN: tilec-opt %s --tile-infer-layouts="target=sm_90a" --tile-assign-roles="target=sm_90a" \
// RUN:   --tile-expand-schedule="target=sm_90a" --tile-nvvm-pipelines="target=sm_90a" --canonicalize | FileCheck %s --check-prefix=ROLES

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
!tensor = !tile.buffer<64x64xf16, global>
!rows = !tile.buffer<64xi32, global>
!tile = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>

func.func @gathers(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %pR: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  %R = tile.tensor "R" %pR sizes [%c64] strides [%c1] : !tile.ptr to !rows
  // Beside a warpgroup's gemm, a loop that only moves elements goes to a producer of 128 threads.
  // CHECK: tile.kernel "moved" {{.*}}#tile.role<name = "producer", threads = 128>
  // CHECK: tile.parallel {{.*}}instruction = "cp_async"{{.*}}#tile.place<role = "producer">
  // Each of the producer's threads arrives when its moves land, and each of its warps once more.
  // ROLES: %[[FULL:.*]] = tile.alloc "a.full" {arrivals = array<i64: 132, 132>, tile.scratch}
  // ROLES: tile.threads 128 to 256 attributes {{.*}}tile.producer
  // ROLES-NOT: tile.elected
  // ROLES: tile.mbarrier_wait
  // ROLES: tile.parallel {{.*}}asynchronous
  // ROLES: tile.mbarrier_arrive %[[FULL]]{{.*}}after_moves
  // ROLES-NEXT: tile.mbarrier_arrive %[[FULL]]{{.*}}per_warp
  // ROLES: tile.copy_wait 0
  // ROLES: tile.threads 0 to 128
  // ROLES-NOT: tile.parallel
  // ROLES: tile.mbarrier_wait %[[FULL]]
  // ROLES-NEXT: tile.proxy_fence
  // ROLES: tile.gemm
  tile.kernel "moved" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [64, 64] {
        %row = tile.load %R[%i] : !rows -> i32
        %value = tile.load %A[%row, %j] : !tensor -> f16
        tile.store %value, %a[%i, %j] : f16 -> !tile
      }
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
    } {tile.num_stages = 2}
  }
  // A release to the copy engine needs a proxy fence too, so it follows the one after the wait for the moves.
  // ROLES-LABEL: tile.kernel "one_fence"
  // ROLES: tile.threads 0 to 128
  // ROLES: tile.mbarrier_wait
  // ROLES: tile.parallel
  // ROLES-NOT: tile.mbarrier_arrive
  // ROLES: tile.mbarrier_wait
  // ROLES-NEXT: tile.proxy_fence
  // ROLES: tile.mbarrier_arrive
  // ROLES: tile.gemm
  tile.kernel "one_fence" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %b = tile.alloc "b" {layout = #swizzled} : !tile
    %c = tile.alloc "c" : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %b {instruction = "tma"} : !tensor to !tile
      tile.parallel (%i, %j) in [64, 64] {
        %row = tile.load %R[%i] : !rows -> i32
        %value = tile.load %A[%row, %j] : !tensor -> f16
        tile.store %value, %a[%i, %j] : f16 -> !tile
      }
      tile.parallel (%i, %j) in [64, 64] {
        %half = tile.load %b[%i, %j] : !tile -> f16
        %start = arith.extf %half : f16 to f32
        tile.store %start, %c[%i, %j] : f32 -> !sums
      }
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
    } {tile.num_stages = 2}
  }
  // One that computes stays on the program's threads, a stage early.
  // CHECK: tile.kernel "computed" {{.*}} threads 128 {
  // CHECK: tile.parallel {{.*}}#tile.place<stage = -1, order = 0>
  tile.kernel "computed" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [64, 64] {
        %value = tile.load %A[%i, %j] : !tensor -> f16
        %twice = arith.addf %value, %value : f16
        tile.store %twice, %a[%i, %j] : f16 -> !tile
      }
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
    } {tile.num_stages = 2}
  }
  return
}
