// RUN: tilec-opt %s --tile-rocdl-warps="target=gfx942" --cse | FileCheck %s --check-prefixes=CHECK,WAVE64
// RUN: tilec-opt %s --tile-rocdl-warps="target=gfx1201" --cse | FileCheck %s --check-prefixes=CHECK,WAVE32

// CHECK-LABEL: @constant_distances(
func.func @constant_distances(%x: i32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c4 = arith.constant 4 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK: rocdl.update.dpp %{{.*}}, %arg0 with 177, 15, 15, true
    %0 = tile.shuffle <xor> %x, %c1 width 32 : i32
    // CHECK: rocdl.update.dpp %{{.*}}, %arg0 with 78, 15, 15, true
    %1 = tile.shuffle <xor> %x, %c2 width 32 : i32
    // CHECK: rocdl.ds_swizzle %arg0, %c4127_i32
    %2 = tile.shuffle <xor> %x, %c4 width 32 : i32
    // CHECK: rocdl.update.dpp %{{.*}}, %arg0 with 296, 15, 15, true
    %3 = tile.shuffle <xor> %x, %c8 width 32 : i32
    // WAVE64: rocdl.ds_swizzle %arg0, %c16415_i32
    // WAVE32: rocdl.permlanex16 %arg0, %arg0
    %4 = tile.shuffle <xor> %x, %c16 width 32 : i32
    tile.print "%d%d%d%d%d", %0, %1, %2, %3, %4 : i32, i32, i32, i32, i32
  }
  return
}

// CHECK-LABEL: @any_lane_and_any_width(
func.func @any_lane_and_any_width(%wide: f64, %narrow: f16, %lane: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK-COUNT-2: rocdl.ds_bpermute
    %0 = tile.shuffle <index> %wide, %lane width 32 : f64
    // CHECK: arith.select
    // CHECK: arith.extui {{.*}} : i16 to i32
    // CHECK: rocdl.ds_bpermute
    %1 = tile.shuffle <down> %narrow, %lane width 8 : f16
    %2 = arith.extf %1 : f16 to f64
    tile.print "%g%g", %0, %2 : f64, f64
  }
  return
}

// CHECK-LABEL: @votes(
func.func @votes(%p: i1, %v: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // WAVE64: %[[WAVE:.*]] = rocdl.ballot %arg0 : i64
    // WAVE64: %[[HALF:.*]] = arith.shrui %[[WAVE]]
    // WAVE64: arith.trunci %[[HALF]] : i64 to i32
    // WAVE32: rocdl.ballot %arg0 : i32
    %0 = tile.vote <ballot> %p : i1
    // CHECK: rocdl.ballot %true
    // CHECK-COUNT-32: rocdl.ds_bpermute
    %1 = tile.vote <match_any> %v : i32
    // CHECK: "llvm.amdgcn.wave.barrier"
    tile.warp_barrier
    tile.print "%d%d", %0, %1 : i32, i32
  }
  return
}
