// DEFINE: %{chip} =
// DEFINE: %{check} = tilec-opt %s --tile-select-gemms="target=%{chip}" --tile-rocdl-layout-operands="target=%{chip}" \
// DEFINE:   --tile-infer-layouts="target=%{chip}" --tile-rocdl-gemms="target=%{chip}" --cse \
// DEFINE:   | FileCheck %s --implicit-check-not="tile.load %" --implicit-check-not=rocdl.
// REDEFINE: %{chip} = gfx90a
// RUN: %{check} --check-prefixes=CHECK,OWN,MFMA16
// REDEFINE: %{chip} = gfx942
// RUN: %{check} --check-prefixes=CHECK,OWN,MFMA16
// REDEFINE: %{chip} = gfx950
// RUN: %{check} --check-prefixes=CHECK,OWN,MFMA32
// REDEFINE: %{chip} = gfx1100
// RUN: %{check} --check-prefixes=CHECK,BOTH,WMMA
// REDEFINE: %{chip} = gfx1201
// RUN: %{check} --check-prefixes=CHECK,OWN,WMMA

// A lane loads 16 bytes of its own part of K. That feeds two of the shallower MFMAs, which is what `k_pack=2` asks for.
// On gfx1100 a lane needs both parts: it loads the other too, or takes it from the other half of the wave.

!sa = !tile.buffer<32x32xf16, shared>
!ra = !tile.buffer<32x32xf16, fragment>
!sb = !tile.buffer<16x32xf16, shared>
!rb = !tile.buffer<16x32xf16, fragment>
!c = !tile.buffer<32x16xf32, fragment>

// CHECK-LABEL: @ss(
func.func @ss() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %a = tile.alloc "a" : !sa
    %b = tile.alloc "b" : !sb
    %c = tile.alloc "c" : !c
    // OWN: tile.load %1[{{.*}} -> vector<8xf16>
    // OWN: tile.load %0[{{.*}} -> vector<8xf16>
    // BOTH-COUNT-2: tile.load %1[{{.*}} -> vector<8xf16>
    // BOTH-COUNT-2: tile.load %0[{{.*}} -> vector<8xf16>
    // MFMA16: %[[FIRST:.*]] = rocdl.mfma.f32.16x16x16f16
    // MFMA16-NEXT: rocdl.mfma.f32.16x16x16f16 %{{.*}}, %{{.*}}, %[[FIRST]],
    // MFMA32: rocdl.mfma.f32.16x16x32.f16
    // WMMA: rocdl.wmma.f32.16x16x16.f16
    tile.gemm %a, %b into %c {transpose_b} : !sa, !sb into !c
  }
  return
}

// CHECK-LABEL: @rs(
func.func @rs() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %a = tile.alloc "a" : !ra
    %b = tile.alloc "b" : !sb
    %c = tile.alloc "c" : !c
    // OWN: tile.load %1[{{.*}} -> vector<8xf16>
    // BOTH-COUNT-2: tile.load %1[{{.*}} -> vector<8xf16>
    // CHECK-COUNT-8: tile.load_slot %0[
    // BOTH-COUNT-4: rocdl.permlanex16
    // MFMA16-COUNT-2: rocdl.mfma.f32.16x16x16f16
    // MFMA32: rocdl.mfma.f32.16x16x32.f16
    // WMMA: rocdl.wmma.f32.16x16x16.f16
    tile.gemm %a, %b into %c {transpose_b} : !ra, !sb into !c
  }
  return
}

// CHECK-LABEL: @sr(
func.func @sr() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %a = tile.alloc "a" : !sa
    %b = tile.alloc "b" : !rb
    %c = tile.alloc "c" : !c
    // CHECK-COUNT-8: tile.load_slot %1[
    // BOTH-COUNT-4: rocdl.permlanex16
    // OWN: tile.load %0[{{.*}} -> vector<8xf16>
    // BOTH-COUNT-2: tile.load %0[{{.*}} -> vector<8xf16>
    // MFMA16-COUNT-2: rocdl.mfma.f32.16x16x16f16
    // MFMA32: rocdl.mfma.f32.16x16x32.f16
    // WMMA: rocdl.wmma.f32.16x16x16.f16
    tile.gemm %a, %b into %c {transpose_b} : !sa, !rb into !c
  }
  return
}

// CHECK-LABEL: @rr(
func.func @rr() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %a = tile.alloc "a" : !ra
    %b = tile.alloc "b" : !rb
    %c = tile.alloc "c" : !c
    // CHECK-COUNT-8: tile.load_slot %1[
    // BOTH-COUNT-4: rocdl.permlanex16
    // CHECK-COUNT-8: tile.load_slot %0[
    // BOTH-COUNT-4: rocdl.permlanex16
    // MFMA16-COUNT-2: rocdl.mfma.f32.16x16x16f16
    // MFMA32: rocdl.mfma.f32.16x16x32.f16
    // WMMA: rocdl.wmma.f32.16x16x16.f16
    tile.gemm %a, %b into %c {transpose_b} : !ra, !rb into !c
  }
  return
}
