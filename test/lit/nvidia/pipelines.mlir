// RUN: tilec-opt %s --tile-nvvm-pipelines="target=sm_100a" | FileCheck %s --implicit-check-not=tile.pipeline

#linear = #tile.layout<128, offset = [128:1*d0]>
!tensor = !tile.buffer<128xf32, global>
!rows = !tile.buffer<16x32xf32, shared>
!tile = !tile.buffer<128xf32, shared>

func.func @kernels(%p: !tile.ptr {tile.divisor = 16, tile.restrict},
                   %n: i32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %p sizes [%c128] strides [%c1] : !tile.ptr to !tensor

  %true = arith.constant true

  // The copy arrives on a full mbarrier, and four warps on an empty one.
  // CHECK-LABEL: tile.kernel "ring"
  // CHECK-DAG: %[[FULL:.*]] = tile.alloc "a.full" {arrivals = array<i64: 1, 1, 1>, tile.scratch}
  // CHECK-DAG: %[[EMPTY:.*]] = tile.alloc "a.empty" {arrivals = array<i64: 4, 4, 4>, tile.scratch}
  // CHECK: tile.elected
  // CHECK: tile.mbarrier_wait %[[EMPTY]][%[[SLOT:.*]]] parity
  // CHECK-NEXT: tile.bulk_copy {{.*}} signals %[[FULL]][%[[SLOT]]] {{.*}}{arrive}
  // CHECK-NEXT: }
  // CHECK: tile.threads 0 to 128
  // CHECK: %[[WRAPS:.*]] = arith.cmpi eq, %[[SLOT:.*]], %c2_i32
  // CHECK: %[[FLIPPED:.*]] = arith.xori %[[PHASE:.*]], %c1_i32
  // CHECK: arith.select %[[WRAPS]], %[[FLIPPED]], %[[PHASE]]
  // CHECK: tile.mbarrier_wait %[[FULL]][%[[SLOT]]] parity %[[PHASE]]
  // CHECK-NEXT: tile.mbarrier_arrive %[[EMPTY]][%[[SLOT]]] {per_warp} {{.*}} releases
  tile.kernel "ring" grid(%c1) threads 256 {
    %a = tile.alloc "a" {layout = #linear, versions = 3} : !tile
    %ring = tile.pipeline<ring> "a" depth 3 holds %a : !tile
    tile.threads 128 to 256 {
      tile.elected {
        %slot = tile.pipeline_acquire %ring {engine}
        tile.bulk_copy %A to %a signals %ring[%slot] : !tile.pipeline : !tensor to !tile
        tile.pipeline_commit %ring[%slot] {after_copies}
      }
    }
    tile.threads 0 to 128 {
      %slot = tile.pipeline_wait %ring
      tile.pipeline_release %ring[%slot]
    }
  }

  // Each block of a pair loads half for both, releases to both, and stays until the other has ended.
  // CHECK-LABEL: tile.kernel "multicast"
  // CHECK: %[[EMPTY:.*]] = tile.alloc "a.empty" {arrivals = array<i64: 8, 8>, tile.scratch}
  // CHECK: tile.mbarrier_expect {{.*}}%c512_i32{{.*}} {arrive}
  // CHECK: tile.bulk_copy {{.*}} {multicast = 3 : i64} : !tile.buffer<64xf32, global>
  // CHECK: %[[FIRST_TWO:.*]] = arith.cmpi ult, %[[LANE:.*]], %c2_i32
  // CHECK-NEXT: tile.mbarrier_arrive %[[EMPTY]]{{.*}} in %[[LANE]] if %[[FIRST_TWO]]
  // CHECK-NEXT: tile.cluster_arrive
  // CHECK-NEXT: tile.cluster_wait
  tile.kernel "multicast" grid(%c128) threads 256 attributes {cluster = array<i64: 2>} {
    %a = tile.alloc "a" {layout = #linear, versions = 2} : !tile
    %ring = tile.pipeline<ring> "a" depth 2 multicast %true holds %a : !tile
    tile.threads 128 to 256 {
      tile.elected {
        %slot = tile.pipeline_acquire %ring {engine}
        tile.bulk_copy %A to %a signals %ring[%slot] : !tile.pipeline {multicast = 3} : !tensor to !tile
        tile.pipeline_commit %ring[%slot] {after_copies}
      }
    }
    tile.threads 0 to 128 {
      %slot = tile.pipeline_wait %ring
      tile.pipeline_release %ring[%slot]
    }
  }

  // The first block of a pair waits and commits for both, and the warps of both release to it.
  // CHECK-LABEL: tile.kernel "paired_gemms"
  // CHECK-DAG: %[[FULL:.*]] = tile.alloc "c.full" {arrivals = array<i64: 1, 1>, tile.scratch}
  // CHECK-DAG: %[[EMPTY:.*]] = tile.alloc "c.empty" {arrivals = array<i64: 8, 8>, tile.scratch}
  // CHECK: tile.cluster_rank
  // CHECK: scf.if
  // CHECK-NEXT: tile.mbarrier_wait %[[EMPTY]]
  // CHECK: scf.if
  // CHECK-NEXT: tile.gemm_commit %[[FULL]][%{{.*}}] {pair}
  // CHECK: tile.mbarrier_arrive %[[EMPTY]][%{{.*}}] in %{{.*}} {per_warp}
  tile.kernel "paired_gemms" grid(%c128) threads 256 attributes {cluster = array<i64: 2>, paired} {
    %ring = tile.pipeline<ring> "c" depth 2
    tile.threads 128 to 256 {
      tile.elected {
        %slot = tile.pipeline_acquire %ring {engine}
        tile.pipeline_commit %ring[%slot] {after_gemms}
      }
    }
    tile.threads 0 to 128 {
      %slot = tile.pipeline_wait %ring
      tile.pipeline_release %ring[%slot]
    }
  }

  // A loan is a ring of one slot. A single thread waits and commits for the matrix engine.
  // CHECK-LABEL: tile.kernel "loan"
  // CHECK-DAG: %[[READY:.*]] = tile.alloc "a.ready" {arrivals = array<i64: 4>, tile.scratch}
  // CHECK-DAG: %[[DONE:.*]] = tile.alloc "a.done" {arrivals = array<i64: 1>, tile.scratch}
  // CHECK: tile.mbarrier_arrive %[[READY]][%{{.*}}] {per_warp}
  // CHECK: tile.elected
  // CHECK-NEXT: tile.mbarrier_wait %[[READY]]
  // CHECK-NEXT: tile.gemm_commit %[[DONE]]
  // CHECK-NEXT: }
  // CHECK: tile.mbarrier_wait %[[DONE]]
  tile.kernel "loan" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #linear} : !tile
    %loan = tile.pipeline<loan> "a" depth 1 holds %a : !tile
    tile.pipeline_commit %loan
    %lent = tile.pipeline_wait %loan {engine}
    tile.pipeline_release %loan {after_gemms}
    %returned = tile.pipeline_acquire %loan
  }

  // Groups need no mbarrier.
  // CHECK-LABEL: tile.kernel "groups"
  // CHECK-NEXT: %[[A:.*]] = tile.alloc "a"
  // CHECK-NEXT: tile.copy_commit
  // CHECK-NEXT: tile.copy_wait 1 for %[[A]]
  tile.kernel "groups" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #linear, versions = 3} : !tile
    %groups = tile.pipeline<groups> "a" depth 3 holds %a : !tile
    tile.pipeline_commit %groups {after_moves}
    %slot = tile.pipeline_wait %groups {pending = 1}
  }

  // A team waits on its own mbarrier and arrives on the next team's. Its place in a ring goes with the token.
  // CHECK-LABEL: tile.kernel "turns"
  // CHECK-DAG: %[[TURNS:.*]] = tile.alloc "teams" {arrivals = array<i64: 4, 4>, tile.scratch}
  // CHECK-DAG: %[[PLACES:.*]] = tile.alloc "teams.places" {{.*}}: !tile.buffer<2x2xi32, shared>
  // CHECK: %[[TEAM:.*]] = tile.team_id
  // CHECK: tile.mbarrier_wait %[[TURNS]][%[[TEAM]]]
  // CHECK: tile.load %[[PLACES]][%[[TEAM]],
  // CHECK: tile.store %{{.*}}, %[[PLACES]][%[[NEXT:[0-9]+]],
  // CHECK: tile.mbarrier_arrive %[[TURNS]][%[[NEXT]]] {per_warp}
  tile.kernel "turns" grid(%c1) threads 256 attributes {team_threads = 128} {
    %a = tile.alloc "a" {layout = #linear, versions = 2} : !tile
    %ring = tile.pipeline<ring> "a" depth 2 holds %a : !tile
    %team = tile.team_id
    %token = tile.pipeline<turns> "teams" depth 2 team %team carries %ring {team_threads = 128}
    tile.threads 128 to 256 {
      tile.elected {
        %slot = tile.pipeline_acquire %ring {engine}
        tile.bulk_copy %A to %a signals %ring[%slot] : !tile.pipeline : !tensor to !tile
        tile.pipeline_commit %ring[%slot] {after_copies}
      }
    }
    tile.threads 0 to 128 {
      %turn = tile.pipeline_acquire %token
      %slot = tile.pipeline_wait %ring
      tile.pipeline_commit %token
      tile.pipeline_release %ring[%slot]
    }
  }

  // Within a tile, each team waits on a named barrier of its own, on which the team before it arrives.
  // CHECK-LABEL: tile.kernel "turns_in_a_tile"
  // CHECK: tile.barrier {arrive_only, count = 256 : i64, key = -1 : i64}
  // CHECK: tile.barrier {count = 256 : i64, key = -1 : i64}
  // CHECK: tile.barrier {count = 256 : i64, key = -2 : i64}
  // CHECK: tile.barrier {arrive_only, count = 256 : i64, key = -2 : i64}
  // CHECK: tile.barrier {arrive_only, count = 256 : i64, key = -1 : i64}
  tile.kernel "turns_in_a_tile" grid(%c1) threads 256 {
    %token = tile.pipeline<turns> "turns" depth 2 team %n {team_threads = 128}
    %turn = tile.pipeline_acquire %token
    tile.pipeline_commit %token
  }

  // The tensor has 3 rows, so only a slot's first load writes the zeros below them.
  // CHECK-LABEL: tile.kernel "thin"
  // CHECK: tile.bulk_copy {{.*}} to !tile.buffer<16x32xf32, shared>
  // CHECK: tile.bulk_copy {{.*}} to !tile.buffer<3x32xf32, shared>
  %c0 = arith.constant 0 : i32
  %c3 = arith.constant 3 : i32
  %X = tile.tensor "X" %p sizes [%c3, %c128] strides [%c128, %c1] : !tile.ptr to !tile.buffer<3x128xf32, global>
  tile.kernel "thin" grid(%c1) threads 256 {
    %x = tile.alloc "x" {layout = #tile.layout<16x32, offset = [32:1*d1, 16:1*d0]>} : !rows
    %ring = tile.pipeline<ring> "x" depth 1 holds %x : !rows
    %from = tile.slice %X[%c0, %c0] : !tile.buffer<3x128xf32, global> to !tile.buffer<16x32xf32, global>
    tile.threads 128 to 256 {
      tile.elected {
        scf.for %k = %c0 to %n step %c1 : i32 {
          %slot = tile.pipeline_acquire %ring {engine}
          tile.bulk_copy %from to %x signals %ring[%slot] : !tile.pipeline : !tile.buffer<16x32xf32, global> to !rows
          tile.pipeline_commit %ring[%slot] {after_copies}
        } {tile.num_stages = 2}
      }
    }
    tile.threads 0 to 128 {
      %slot = tile.pipeline_wait %ring
      tile.pipeline_release %ring[%slot]
    }
  }
  return
}
