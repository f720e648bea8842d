// RUN: tilec-opt %s --tile-nvvm-warps="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @shuffles(
func.func @shuffles(%n: i32, %x: f32, %h: f16, %d: f64) {
  %c1 = arith.constant 1 : i32
  tile.kernel "shuffles" grid(%c1) threads 128 {
    // CHECK: nvvm.shfl.sync bfly
    %xor = tile.shuffle<xor> %x, %c1 width 32 : f32
    // CHECK: nvvm.shfl.sync idx {{.*}}, %c4127_
    %index = tile.shuffle<index> %x, %c1 width 16 : f32
    // CHECK: nvvm.shfl.sync up {{.*}} : i32
    %up = tile.shuffle<up> %h, %c1 width 32 : f16
    // CHECK-COUNT-2: nvvm.shfl.sync down %arg0,
    %down = tile.shuffle<down> %d, %c1 width 32 among %n : f64
  }
  return
}

// CHECK-LABEL: @votes(
func.func @votes(%n: i32, %flag: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "votes" grid(%c1) threads 128 {
    // CHECK: nvvm.vote.sync ballot
    %ballot = tile.vote<ballot> %flag : i1
    // CHECK: llvm.nvvm.activemask
    %active = tile.vote<active> %flag : i1
    // CHECK: nvvm.match.sync any
    %any = tile.vote<match_any> %n : i32
    // CHECK: nvvm.match.sync all
    %all = tile.vote<match_all> %n : i32
  }
  return
}

// CHECK-LABEL: @warp_barrier(
func.func @warp_barrier(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "warp_barrier" grid(%c1) threads 128 {
    // CHECK: nvvm.bar.warp.sync %arg0
    tile.warp_barrier among %n
  }
  return
}
