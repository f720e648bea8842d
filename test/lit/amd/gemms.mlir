// RUN: tilec-opt %s --split-input-file --verify-diagnostics --tile-rocdl-gemms="target=gfx942" --cse | FileCheck %s

#tile = #tile.layout<16x16, thread = [16:1*d0, 4:4*d1], slot = [4:1*d1]>
#rows = #tile.layout<16x16, offset = [16:1*d1, 16:1*d0]>
!operand = !tile.buffer<16x16xf16, shared>

// CHECK-LABEL: @b_goes_in_first_and_only_whole_waves_work(
func.func @b_goes_in_first_and_only_whole_waves_work(%clear: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 96 {
    %a = tile.alloc "a" {layout = #rows} : !operand
    %b = tile.alloc "b" {layout = #rows} : !operand
    %c = tile.alloc "c" {layout = #tile} : !tile.buffer<16x16xf32, fragment>
    // CHECK: %[[WORKS:.*]] = arith.cmpi ult, %{{.*}}, %c64_i32
    // CHECK: scf.if %[[WORKS]]
    // CHECK: scf.if %arg0
    // CHECK: tile.store_slot
    // CHECK-COUNT-4: tile.load %1[{{.*}} -> f16
    // CHECK: %[[B:.*]] = vector.from_elements {{.*}} : vector<4xf16>
    // CHECK: tile.load %0[{{.*}} -> vector<4xf16>
    // CHECK: rocdl.mfma.f32.16x16x16f16 %[[B]],
    // CHECK-COUNT-4: tile.store_slot %{{.*}}, %2[
    tile.gemm %a, %b into %c clear %clear {instruction = "mfma"} : !operand, !operand into !tile.buffer<16x16xf32, fragment>
  }
  return
}

// CHECK-LABEL: @half_sums_are_rounded_once(
func.func @half_sums_are_rounded_once() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: tile.alloc "c.sums" : !tile.buffer<4xf32, local>
    %a = tile.alloc "a" {layout = #rows} : !operand
    %c = tile.alloc "c" {layout = #tile} : !tile.buffer<16x16xf16, fragment>
    // CHECK: arith.extf
    // CHECK: rocdl.mfma.f32.16x16x16f16
    // CHECK: arith.truncf
    tile.gemm %a, %a into %c {instruction = "mfma", transpose_b} : !operand, !operand into !tile.buffer<16x16xf16, fragment>
  }
  return
}

!ragged = !tile.buffer<16x5xf16, shared>

// CHECK-LABEL: @ragged_depth_is_padded(
func.func @ragged_depth_is_padded() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %a = tile.alloc "a" {layout = #tile.layout<16x5, offset = [5:1*d1, 16:1*d0]>} : !ragged
    %c = tile.alloc "c" {layout = #tile} : !tile.buffer<16x16xf32, fragment>
    // CHECK: %[[VALUE:.*]] = tile.load %0[
    // CHECK: %[[INSIDE:.*]] = arith.cmpi slt, %{{.*}}, %c5_i32
    // CHECK: arith.select %[[INSIDE]], %[[VALUE]], %cst
    // CHECK: rocdl.mfma.f32.16x16x16f16
    tile.gemm %a, %a into %c {instruction = "mfma", transpose_b} : !ragged, !ragged into !tile.buffer<16x16xf32, fragment>
  }
  return
}

// -----

!operand = !tile.buffer<16x16xf16, shared>

func.func @an_instruction_of_other_chips() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %a = tile.alloc "a" : !operand
    %c = tile.alloc "c" : !tile.buffer<16x16xf32, fragment>
    // expected-error @below {{gfx942 has no 'wmma' matrix instruction}}
    tile.gemm %a, %a into %c {instruction = "wmma"} : !operand, !operand into !tile.buffer<16x16xf32, fragment>
  }
  return
}
