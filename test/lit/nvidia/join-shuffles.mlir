// RUN: tilec-opt %s --tile-nvvm-join-shuffles="target=sm_90a" | FileCheck %s
// RUN: tilec-opt %s --tile-nvvm-join-shuffles="target=sm_75" | FileCheck %s --check-prefix=OLDER
// OLDER-NOT: redux

// CHECK-LABEL: @maximum_and_sum(
func.func @maximum_and_sum(%x: f32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c4 = arith.constant 4 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "maximum_and_sum" grid(%c1) threads 32 {
    // CHECK-NOT: tile.shuffle
    // CHECK: arith.cmpf uno
    // CHECK: %[[KEY:.*]] = arith.select
    // CHECK: nvvm.redux.sync max %[[KEY]]
    %m_1 = tile.shuffle <xor> %x, %c1 width 32 : f32
    %m1 = arith.maxnumf %x, %m_1 : f32
    %m_2 = tile.shuffle <xor> %m1, %c2 width 32 : f32
    %m2 = arith.maxnumf %m1, %m_2 : f32
    %m_3 = tile.shuffle <xor> %m2, %c4 width 32 : f32
    %m3 = arith.maxnumf %m2, %m_3 : f32
    %m_4 = tile.shuffle <xor> %m3, %c8 width 32 : f32
    %m4 = arith.maxnumf %m3, %m_4 : f32
    %m_5 = tile.shuffle <xor> %m4, %c16 width 32 : f32
    %m5 = arith.maxnumf %m4, %m_5 : f32
    // No instruction adds floats.
    // CHECK-COUNT-5: tile.shuffle
    %s_1 = tile.shuffle <xor> %m5, %c1 width 32 : f32
    %s1 = arith.addf %m5, %s_1 : f32
    %s_2 = tile.shuffle <xor> %s1, %c2 width 32 : f32
    %s2 = arith.addf %s1, %s_2 : f32
    %s_3 = tile.shuffle <xor> %s2, %c4 width 32 : f32
    %s3 = arith.addf %s2, %s_3 : f32
    %s_4 = tile.shuffle <xor> %s3, %c8 width 32 : f32
    %s4 = arith.addf %s3, %s_4 : f32
    %s_5 = tile.shuffle <xor> %s4, %c16 width 32 : f32
    %s5 = arith.addf %s4, %s_5 : f32
  }
  return
}
