// DEFINE: %{chip} =
// DEFINE: %{check} = tilec-opt %s --split-input-file --tile-select-gemms="target=%{chip}" \
// DEFINE:   --tile-infer-layouts="target=%{chip}" --tile-rocdl-gemms="target=%{chip}" --cse \
// DEFINE:   | FileCheck %s --implicit-check-not=rocdl.mfma --implicit-check-not=rocdl.wmma --implicit-check-not=tile.gemm
// REDEFINE: %{chip} = gfx90a
// RUN: %{check} --check-prefixes=CHECK,CDNA,GFX90A
// REDEFINE: %{chip} = gfx942
// RUN: %{check} --check-prefixes=CHECK,CDNA,GFX942
// REDEFINE: %{chip} = gfx950
// RUN: %{check} --check-prefixes=CHECK,CDNA,GFX950
// REDEFINE: %{chip} = gfx1100
// RUN: %{check} --check-prefixes=CHECK,RDNA,GFX1100
// REDEFINE: %{chip} = gfx1201
// RUN: %{check} --check-prefixes=CHECK,RDNA,GFX1201

// Each type in the forms SS, RS, SR and RR. The counts are exact, so each form must get the instruction.

!sa = !tile.buffer<32x32xf16, shared>
!ra = !tile.buffer<32x32xf16, fragment>
!sb = !tile.buffer<16x32xf16, shared>
!rb = !tile.buffer<16x32xf16, fragment>
!c = !tile.buffer<32x16xf32, fragment>
// CHECK-LABEL: @float16(
// GFX90A-COUNT-8: rocdl.mfma.f32.16x16x16f16 {{.*}} : (vector<4xf16>, vector<4xf16>,
// GFX942-COUNT-8: rocdl.mfma.f32.16x16x16f16 {{.*}} : (vector<4xf16>, vector<4xf16>,
// GFX950-COUNT-4: rocdl.mfma.f32.16x16x32.f16 {{.*}} : (vector<8xf16>, vector<8xf16>,
// GFX1100-COUNT-4: rocdl.wmma.f32.16x16x16.f16 {{.*}} : (vector<16xf16>, vector<16xf16>,
// GFX1201-COUNT-4: rocdl.wmma.f32.16x16x16.f16 {{.*}} : (vector<8xf16>, vector<8xf16>,
func.func @float16() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}

// -----

!sa = !tile.buffer<32x32xbf16, shared>
!ra = !tile.buffer<32x32xbf16, fragment>
!sb = !tile.buffer<16x32xbf16, shared>
!rb = !tile.buffer<16x32xbf16, fragment>
!c = !tile.buffer<32x16xf32, fragment>
// CHECK-LABEL: @bfloat16(
// GFX90A-COUNT-8: rocdl.mfma.f32.16x16x16bf16.1k {{.*}} : (vector<4xi16>, vector<4xi16>,
// GFX942-COUNT-8: rocdl.mfma.f32.16x16x16bf16.1k {{.*}} : (vector<4xi16>, vector<4xi16>,
// GFX950-COUNT-4: rocdl.mfma.f32.16x16x32.bf16 {{.*}} : (vector<8xbf16>, vector<8xbf16>,
// GFX1100-COUNT-4: rocdl.wmma.f32.16x16x16.bf16 {{.*}} : (vector<16xi16>, vector<16xi16>,
// GFX1201-COUNT-4: rocdl.wmma.f32.16x16x16.bf16 {{.*}} : (vector<8xi16>, vector<8xi16>,
func.func @bfloat16() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}

// -----

!sa = !tile.buffer<32x4xf32, shared>
!ra = !tile.buffer<32x4xf32, fragment>
!sb = !tile.buffer<16x4xf32, shared>
!rb = !tile.buffer<16x4xf32, fragment>
!c = !tile.buffer<32x16xf32, fragment>
// CHECK-LABEL: @float32(
// CDNA-COUNT-4: rocdl.mfma.f32.16x16x4f32 {{.*}} : (f32, f32,
// RDNA-COUNT-4: arith.mulf
func.func @float32() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}

// -----

!sa = !tile.buffer<32x4xf64, shared>
!ra = !tile.buffer<32x4xf64, fragment>
!sb = !tile.buffer<16x4xf64, shared>
!rb = !tile.buffer<16x4xf64, fragment>
!c = !tile.buffer<32x16xf64, fragment>
// CHECK-LABEL: @float64(
// CDNA-COUNT-4: rocdl.mfma.f64.16x16x4f64 {{.*}} : (f64, f64,
// RDNA-COUNT-4: arith.mulf
func.func @float64() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}

// -----

!sa = !tile.buffer<32x64xi8, shared>
!ra = !tile.buffer<32x64xi8, fragment>
!sb = !tile.buffer<16x64xi8, shared>
!rb = !tile.buffer<16x64xi8, fragment>
!c = !tile.buffer<32x16xi32, fragment>
// CHECK-LABEL: @int8(
// GFX90A-COUNT-16: rocdl.mfma.i32.16x16x16i8 {{.*}} : (i32, i32,
// GFX942-COUNT-8: rocdl.mfma.i32.16x16x32.i8 {{.*}} : (i64, i64,
// GFX950-COUNT-4: rocdl.mfma.i32.16x16x64.i8 {{.*}} : (vector<4xi32>, vector<4xi32>,
// GFX1100-COUNT-8: rocdl.wmma.i32.16x16x16.iu8 {{.*}} {signA = true, signB = true} : (vector<4xi32>, vector<4xi32>,
// GFX1201-COUNT-8: rocdl.wmma.i32.16x16x16.iu8 {{.*}} {signA = true, signB = true} : (vector<2xi32>, vector<2xi32>,
func.func @int8() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}

// -----

!sa = !tile.buffer<32x32xf8E4M3FNUZ, shared>
!ra = !tile.buffer<32x32xf8E4M3FNUZ, fragment>
!sb = !tile.buffer<16x32xf8E5M2FNUZ, shared>
!rb = !tile.buffer<16x32xf8E5M2FNUZ, fragment>
!c = !tile.buffer<32x16xf32, fragment>
// B is the instruction's first operand, so its type comes first in the name.
// CHECK-LABEL: @fnuz_floats(
// GFX90A-COUNT-8: rocdl.mfma.f32.16x16x16bf16.1k {{.*}} : (vector<4xi16>, vector<4xi16>,
// GFX942-COUNT-4: rocdl.mfma.f32.16x16x32.bf8.fp8 {{.*}} : (i64, i64,
// GFX950-COUNT-4: rocdl.mfma.f32.16x16x32.f16 {{.*}} : (vector<8xf16>, vector<8xf16>,
// GFX1100-COUNT-8: rocdl.wmma.f32.16x16x16.f16 {{.*}} : (vector<16xf16>, vector<16xf16>,
// GFX1201-COUNT-8: rocdl.wmma.f32.16x16x16.f16 {{.*}} : (vector<8xf16>, vector<8xf16>,
func.func @fnuz_floats() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}

// -----

!sa = !tile.buffer<32x32xf8E4M3FN, shared>
!ra = !tile.buffer<32x32xf8E4M3FN, fragment>
!sb = !tile.buffer<16x32xf8E4M3FN, shared>
!rb = !tile.buffer<16x32xf8E4M3FN, fragment>
!c = !tile.buffer<32x16xf32, fragment>
// gfx942 has an op of the same name, which would read these bits as other numbers.
// CHECK-LABEL: @ocp_floats(
// GFX90A-COUNT-8: rocdl.mfma.f32.16x16x16f16 {{.*}} : (vector<4xf16>, vector<4xf16>,
// GFX942-COUNT-8: rocdl.mfma.f32.16x16x16f16 {{.*}} : (vector<4xf16>, vector<4xf16>,
// GFX950-COUNT-4: rocdl.mfma.f32.16x16x32.fp8.fp8 {{.*}} : (i64, i64,
// GFX1100-COUNT-8: rocdl.wmma.f32.16x16x16.f16 {{.*}} : (vector<16xf16>, vector<16xf16>,
// GFX1201-COUNT-8: rocdl.wmma.f32.16x16x16.fp8_fp8 {{.*}} : (vector<2xi32>, vector<2xi32>,
func.func @ocp_floats() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}

// -----

!sa = !tile.buffer<32x128xf8E4M3FN, shared>
!ra = !tile.buffer<32x128xf8E4M3FN, fragment>
!sb = !tile.buffer<16x128xf8E5M2, shared>
!rb = !tile.buffer<16x128xf8E5M2, fragment>
!c = !tile.buffer<32x16xf32, fragment>
// Scales of 127 mean 1.
// CHECK-LABEL: @deep_ocp_floats(
// GFX90A-COUNT-16: rocdl.mfma.f32.16x16x16bf16.1k {{.*}} : (vector<4xi16>, vector<4xi16>,
// GFX942-COUNT-16: rocdl.mfma.f32.16x16x16f16 {{.*}} : (vector<4xf16>, vector<4xf16>,
// GFX950-COUNT-4: rocdl.mfma.scale.f32.16x16x128.f8f6f4 {{.*}}, %c1_i32, %c0_i32, %c0_i32, %c127_i32, %c0_i32, %c127_i32 : (vector<8xi32>, vector<8xi32>,
// GFX1100-COUNT-8: rocdl.wmma.f32.16x16x16.f16 {{.*}} : (vector<16xf16>, vector<16xf16>,
// GFX1201-COUNT-8: rocdl.wmma.f32.16x16x16.bf8_fp8 {{.*}} : (vector<2xi32>, vector<2xi32>,
func.func @deep_ocp_floats() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}

// -----

!sa = !tile.buffer<32x128xf4E2M1FN, shared>
!ra = !tile.buffer<32x128xf4E2M1FN, fragment>
!sb = !tile.buffer<16x128xf4E2M1FN, shared>
!rb = !tile.buffer<16x128xf4E2M1FN, fragment>
!c = !tile.buffer<32x16xf32, fragment>
// CHECK-LABEL: @float4(
// GFX90A-COUNT-32: rocdl.mfma.f32.16x16x16f16 {{.*}} : (vector<4xf16>, vector<4xf16>,
// GFX942-COUNT-32: rocdl.mfma.f32.16x16x16f16 {{.*}} : (vector<4xf16>, vector<4xf16>,
// GFX950-COUNT-4: rocdl.mfma.scale.f32.16x16x128.f8f6f4 {{.*}}, %c4_i32, %c4_i32, %c0_i32, %c127_i32, %c0_i32, %c127_i32 : (vector<4xi32>, vector<4xi32>,
// GFX1100-COUNT-16: rocdl.wmma.f32.16x16x16.f16 {{.*}} : (vector<16xf16>, vector<16xf16>,
// GFX1201-COUNT-16: rocdl.wmma.f32.16x16x16.f16 {{.*}} : (vector<8xf16>, vector<8xf16>,
func.func @float4() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %sa = tile.alloc "sa" : !sa
    %ra = tile.alloc "ra" : !ra
    %sb = tile.alloc "sb" : !sb
    %rb = tile.alloc "rb" : !rb
    %c = tile.alloc "c" : !c
    tile.gemm %sa, %sb into %c {transpose_b} : !sa, !sb into !c
    tile.gemm %ra, %sb into %c {transpose_b} : !ra, !sb into !c
    tile.gemm %sa, %rb into %c {transpose_b} : !sa, !rb into !c
    tile.gemm %ra, %rb into %c {transpose_b} : !ra, !rb into !c
  }
  return
}
