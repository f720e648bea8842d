// RUN: tilec-opt %s --tile-select-gemms="target=sm_100a" --tile-nvvm-settle-gemms="target=sm_100a" \
// RUN:   --split-input-file --verify-diagnostics | FileCheck %s

!a = !tile.buffer<128x128xf8E4M3FN, shared>
!b = !tile.buffer<128x128xf4E2M1FN, shared>
!c = !tile.buffer<128x128xf32, fragment>

// CHECK-LABEL: @nibbles_beside_bytes_are_padded(
func.func @nibbles_beside_bytes_are_padded(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 {
    %a = tile.alloc "a" : !a
    // Each 16 elements are followed by a gap of as many.
    // CHECK: tile.alloc "b" {layout = #tile.layout<128x128, offset = [16:1*d1, 2:128*d1, 8:16*d1, 128:1*d0], xor = [224, 3]>}
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    // CHECK: tile.gemm {{.*}} {instruction = "tcgen05", tile.home = 0 : i64, transpose_b}
    tile.gemm %a, %b into %c {transpose_b} : !a, !b into !c
  }
  return
}

// -----

!a = !tile.buffer<256x16xf16, shared>
!c = !tile.buffer<256x256xf32, fragment>

// CHECK-LABEL: @the_hottest_gemm_gets_the_columns(
func.func @the_hottest_gemm_gets_the_columns(%n: i32) {
  tile.kernel "k" grid(%n) threads 512 {
    %a = tile.alloc "a" : !a
    %cold = tile.alloc "cold" : !c
    %hot = tile.alloc "hot" : !c
    // CHECK: tile.gemm {{.*}} {instruction = "mma", transpose_b}
    // expected-remark @below {{uses 'mma': not 'tcgen05', since tensor memory is full}}
    tile.gemm %a, %a into %cold {transpose_b} : !a, !a into !c
    scf.for %k = %n to %n step %n : i32 {
      // CHECK: tile.gemm {{.*}} {instruction = "tcgen05", tile.home = 0 : i64, transpose_b}
      tile.gemm %a, %a into %hot {transpose_b} : !a, !a into !c
    }
  }
  return
}

// CHECK-LABEL: @gemms_that_clear_take_turns(
func.func @gemms_that_clear_take_turns(%n: i32) {
  %true = arith.constant true
  tile.kernel "k" grid(%n) threads 512 {
    %a = tile.alloc "a" : !a
    %first = tile.alloc "first" : !c
    %second = tile.alloc "second" : !c
    // CHECK-COUNT-2: tile.gemm {{.*}} {instruction = "tcgen05", tile.home = 0 : i64, transpose_b}
    tile.gemm %a, %a into %first clear %true {transpose_b} : !a, !a into !c
    tile.gemm %a, %a into %second clear %true {transpose_b} : !a, !a into !c
  }
  return
}

// -----

!a = !tile.buffer<64x48xf4E2M1FN, shared>
!c = !tile.buffer<64x64xf32, fragment>
func.func @k_breaks_the_granularity(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 {
    %a = tile.alloc "a" : !a
    %c = tile.alloc "c" : !c
    // expected-remark @+3 {{not 'tcgen05', since K must be a multiple of 32}}
    // expected-remark @+2 {{widens its operands to f16}}
    // expected-error @+1 {{K must be a multiple of 32 in a gemm of 4-bit floats on sm_100a, and it is 48}}
    tile.gemm %a, %a into %c {transpose_b} : !a, !a into !c
  }
  return
}
