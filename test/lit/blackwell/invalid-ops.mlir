// RUN: tilec-opt %s --split-input-file --verify-diagnostics

func.func @copy_without_tensor_memory(%f: !tile.buffer<128x8xf32, fragment>) {
  // expected-error @below {{must move one element type between tensor memory and a whole fragment}}
  tile.tmem_copy %f to %f : !tile.buffer<128x8xf32, fragment> to !tile.buffer<128x8xf32, fragment>
  return
}

// -----

func.func @copy_to_shared(%t: !tile.buffer<128x8xf32, tmem>, %s: !tile.buffer<128x8xf32, shared>) {
  // expected-error @below {{must move one element type between tensor memory and a whole fragment}}
  tile.tmem_copy %t to %s : !tile.buffer<128x8xf32, tmem> to !tile.buffer<128x8xf32, shared>
  return
}

// -----

func.func @copy_that_converts(%t: !tile.buffer<128x8xf32, tmem>, %f: !tile.buffer<128x8xf16, fragment>) {
  // expected-error @below {{must move one element type between tensor memory and a whole fragment}}
  tile.tmem_copy %t to %f : !tile.buffer<128x8xf32, tmem> to !tile.buffer<128x8xf16, fragment>
  return
}

// -----

func.func @copy_of_part_of_a_fragment(%t: !tile.buffer<128x8xf32, tmem>, %f: !tile.buffer<128x16xf32, fragment>, %i: i32) {
  %part = tile.slice %f[%i, %i] : !tile.buffer<128x16xf32, fragment> to !tile.buffer<128x8xf32, fragment>
  // expected-error @below {{must move one element type between tensor memory and a whole fragment}}
  tile.tmem_copy %part to %t : !tile.buffer<128x8xf32, fragment> to !tile.buffer<128x8xf32, tmem>
  return
}

// -----

func.func @copy_of_another_shape(%t: !tile.buffer<128x8xf32, tmem>, %f: !tile.buffer<64x16xf32, fragment>) {
  // expected-error @below {{needs equal static shapes once extents of 1 are dropped}}
  tile.tmem_copy %t to %f : !tile.buffer<128x8xf32, tmem> to !tile.buffer<64x16xf32, fragment>
  return
}

// -----

func.func @copy_on_the_host(%t: !tile.buffer<128x8xf32, tmem>, %f: !tile.buffer<128x8xf32, fragment>) {
  // expected-error @below {{must be inside a 'tile.kernel'}}
  tile.tmem_copy %t to %f : !tile.buffer<128x8xf32, tmem> to !tile.buffer<128x8xf32, fragment>
  return
}

// -----

func.func @scales_from_global(%g: !tile.buffer<128xui32, global>, %t: !tile.buffer<128x4xui32, tmem>) {
  // expected-error @below {{must copy 32-bit words from shared to tensor memory}}
  tile.scale_copy %g to %t words 1 : !tile.buffer<128xui32, global> to !tile.buffer<128x4xui32, tmem>
  return
}

// -----

func.func @scales_as_bytes(%s: !tile.buffer<128xui8, shared>, %t: !tile.buffer<128x4xui32, tmem>) {
  // expected-error @below {{must copy 32-bit words from shared to tensor memory}}
  tile.scale_copy %s to %t words 1 : !tile.buffer<128xui8, shared> to !tile.buffer<128x4xui32, tmem>
  return
}

// -----

func.func @no_words(%s: !tile.buffer<128xui32, shared>, %t: !tile.buffer<128x4xui32, tmem>) {
  // expected-error @below {{must copy 32-bit words from shared to tensor memory}}
  tile.scale_copy %s to %t words 0 : !tile.buffer<128xui32, shared> to !tile.buffer<128x4xui32, tmem>
  return
}

// -----

func.func @half_a_chunk(%s: !tile.buffer<64xui32, shared>, %t: !tile.buffer<128x2xui32, tmem>) {
  // expected-error @below {{needs whole chunks of 128 words, and four columns for each}}
  tile.scale_copy %s to %t words 1 : !tile.buffer<64xui32, shared> to !tile.buffer<128x2xui32, tmem>
  return
}

// -----

func.func @too_few_columns(%s: !tile.buffer<256xui32, shared>, %t: !tile.buffer<128x4xui32, tmem>) {
  // expected-error @below {{needs whole chunks of 128 words, and four columns for each}}
  tile.scale_copy %s to %t words 1 : !tile.buffer<256xui32, shared> to !tile.buffer<128x4xui32, tmem>
  return
}

// -----

func.func @scales_in_a_parallel_loop(%s: !tile.buffer<128xui32, shared>, %t: !tile.buffer<128x4xui32, tmem>, %n: i32) {
  tile.kernel "k" grid(%n) threads 128 {
    tile.parallel (%i) in [4] {
      // expected-error @below {{cannot be nested in a 'tile.parallel'}}
      tile.scale_copy %s to %t words 1 : !tile.buffer<128xui32, shared> to !tile.buffer<128x4xui32, tmem>
    }
  }
  return
}

// -----

func.func @commit_to_plain_memory(%s: !tile.buffer<1xi64, shared>, %i: i32) {
  // expected-error @below {{needs a buffer of mbarriers}}
  tile.gemm_commit %s[%i] : !tile.buffer<1xi64, shared>
  return
}

// -----

!a = !tile.buffer<128x128xf16, shared>
func.func @pair_with_all_of_b(%a: !a, %c: !tile.buffer<128x128xf32, tmem>) {
  // expected-error @below {{cannot multiply 128x128 by 128x256 into 128x128}}
  tile.gemm %a, %a into %c {pair} : !a, !a into !tile.buffer<128x128xf32, tmem>
  return
}

// -----

!a = !tile.buffer<128x128xf8E4M3FN, shared>
!scales = !tile.buffer<128x4xui32, tmem>
func.func @scales_without_a_format(%a: !a, %c: !tile.buffer<128x128xf32, tmem>, %s: !scales, %i: i32) {
  // expected-error @below {{needs both scales with their start, format and two spans, or none}}
  tile.gemm %a, %a into %c {scale_spans = array<i64: 32, 32>} : !a, !a into !tile.buffer<128x128xf32, tmem>
      scales %s, %s from %i : !scales, !scales
  return
}
