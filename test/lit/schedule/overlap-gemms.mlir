// RUN: tilec-opt %s --tile-assign-roles="target=sm_90a" --tile-overlap-gemms="target=sm_90a" --verify-diagnostics | FileCheck %s

!weights = !tile.buffer<64x64xf16, fragment>
#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
#sums = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
!tensor = !tile.buffer<64x64xf16, global>
!tile = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>

func.func @kernels(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %q: !tile.ptr {tile.divisor = 16, tile.restrict},
                   %n: i32, %flag: i1) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %p sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  %B = tile.tensor "B" %q sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor

  %true = arith.constant true

  // The last gemm and its load go a stage later, and it is issued ahead of the work that it hides.
  // CHECK-LABEL: tile.kernel "attention"
  // CHECK: tile.copy {{.*}}#tile.place<role = "producer", order
  // CHECK: tile.gemm {{.*}}#tile.place<order = 2>
  // CHECK: tile.parallel {{.*}}#tile.place<order = 4>
  // CHECK: tile.copy {{.*}}#tile.place<role = "producer", stage = 1, order
  // CHECK: tile.gemm {{.*}}#tile.place<stage = 1, order = 3>
  tile.kernel "attention" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %b = tile.alloc "b" {layout = #swizzled} : !tile
    %scores = tile.alloc "scores" {layout = #sums} : !sums
    %out = tile.alloc "out" {layout = #sums} : !sums
    %weights = tile.alloc "weights" {layout = #sums} : !weights
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      tile.gemm %a, %a into %scores clear %true {instruction = "wgmma"} : !tile, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %score = tile.load %scores[%i, %j] : !sums -> f32
        %power = math.exp2 %score : f32
        %half = arith.truncf %power : f32 to f16
        tile.store %half, %weights[%i, %j] : f16 -> !weights
      }
      tile.copy %A to %b {instruction = "tma"} : !tensor to !tile
      tile.gemm %weights, %b into %out {instruction = "wgmma"} : !weights, !tile into !sums
    } {tile.num_stages = 2}
  }

  // A ring that both stages use needs a third slot to load into.
  // CHECK-LABEL: tile.kernel "one_ring"
  // CHECK-NEXT: tile.alloc "a" {{.*}}versions = 3
  // CHECK: tile.gemm {{.*}}#tile.place<stage = 1
  tile.kernel "one_ring" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %scores = tile.alloc "scores" {layout = #sums} : !sums
    %out = tile.alloc "out" {layout = #sums} : !sums
    %weights = tile.alloc "weights" {layout = #sums} : !weights
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      tile.gemm %a, %a into %scores clear %true {instruction = "wgmma"} : !tile, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %score = tile.load %scores[%i, %j] : !sums -> f32
        %power = math.exp2 %score : f32
        %half = arith.truncf %power : f32 to f16
        tile.store %half, %weights[%i, %j] : f16 -> !weights
      }
      tile.gemm %weights, %a into %out {instruction = "wgmma"} : !weights, !tile into !sums
    } {tile.num_stages = 2}
  }

  // A tile that a trip ends by sending leaves in the next, after the work on its first gemm.
  // CHECK-LABEL: tile.kernel "late_store"
  // CHECK: tile.copy {{.*}}combiner{{.*}}#tile.place<stage = 1
  tile.kernel "late_store" grid(%c1) threads 128 attributes {disabled = ["loop_rotation"]} {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %sent = tile.alloc "sent" {layout = #swizzled} : !tile
    %scores = tile.alloc "scores" {layout = #sums} : !sums
    %out = tile.alloc "out" {layout = #sums} : !sums
    %weights = tile.alloc "weights" {layout = #sums} : !weights
    scf.for %k = %c0 to %c64 step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      tile.gemm %a, %a into %scores clear %true {instruction = "wgmma"} : !tile, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %score = tile.load %scores[%i, %j] : !sums -> f32
        %half = arith.truncf %score : f32 to f16
        tile.store %half, %weights[%i, %j] : f16 -> !weights
      }
      tile.gemm %weights, %a into %out clear %true {instruction = "wgmma"} : !weights, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %sum = tile.load %out[%i, %j] : !sums -> f32
        %half = arith.truncf %sum : f32 to f16
        tile.store %half, %sent[%i, %j] : f16 -> !tile
      }
      tile.copy %sent to %B {combiner = #tile.combiner<add>, instruction = "tma"} : !tile to !tensor
    } {tile.num_stages = 2}
  }

  // No loop from here on delays a gemm. The first has no work to hide.
  // CHECK-LABEL: tile.kernel "only_gemms"
  // CHECK-NOT: stage = 1
  tile.kernel "only_gemms" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %first = tile.alloc "first" {layout = #sums} : !sums
    %last = tile.alloc "last" {layout = #sums} : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      tile.gemm %a, %a into %first {instruction = "wgmma"} : !tile, !tile into !sums
      tile.gemm %a, %a into %last {instruction = "wgmma"} : !tile, !tile into !sums
    } {tile.num_stages = 2}
  }

  tile.kernel "fixed_ring" grid(%c1) threads 128 attributes {disabled = ["fitted_rings"]} {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %scores = tile.alloc "scores" {layout = #sums} : !sums
    %out = tile.alloc "out" {layout = #sums} : !sums
    %weights = tile.alloc "weights" {layout = #sums} : !weights
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      tile.gemm %a, %a into %scores clear %true {instruction = "wgmma"} : !tile, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %score = tile.load %scores[%i, %j] : !sums -> f32
        %power = math.exp2 %score : f32
        %half = arith.truncf %power : f32 to f16
        tile.store %half, %weights[%i, %j] : f16 -> !weights
      }
      // expected-remark @below {{the loop's other work does not run under this gemm: 'a' would need 3 stages}}
      tile.gemm %weights, %a into %out {instruction = "wgmma"} : !weights, !tile into !sums
    } {tile.num_stages = 2}
  }

  tile.kernel "few_registers" grid(%c1) threads 128 attributes {min_blocks_per_sm = 8} {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %scores = tile.alloc "scores" {layout = #sums} : !sums
    %out = tile.alloc "out" {layout = #sums} : !sums
    %weights = tile.alloc "weights" {layout = #sums} : !weights
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.gemm %a, %a into %scores clear %true {instruction = "wgmma"} : !tile, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %score = tile.load %scores[%i, %j] : !sums -> f32
        %power = math.exp2 %score : f32
        %half = arith.truncf %power : f32 to f16
        tile.store %half, %weights[%i, %j] : f16 -> !weights
      }
      // expected-remark-re @below {{each thread would need {{[0-9]+}} registers, and has {{[0-9]+}}; use smaller tiles}}
      tile.gemm %weights, %a into %out {instruction = "wgmma"} : !weights, !tile into !sums
    } {tile.num_stages = 2}
  }

  tile.kernel "condition" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" {layout = #sums} : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %e = tile.load %c[%i, %j] : !sums -> f32
        %power = math.exp2 %e : f32
        tile.store %power, %c[%i, %j] : f32 -> !sums
      }
      scf.if %flag {
        // expected-remark @below {{a gemm is under a condition that the rest of the trip is not}}
        tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
      }
    } {tile.num_stages = 2}
  }

  tile.kernel "early_end" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" {layout = #sums} : !sums
    scf.while : () -> () {
      scf.condition(%flag)
    } do {
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %e = tile.load %c[%i, %j] : !sums -> f32
        %power = math.exp2 %e : f32
        tile.store %power, %c[%i, %j] : f32 -> !sums
      }
      // expected-remark @below {{the loop may end early}}
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
      scf.yield
    } attributes {tile.num_stages = 2}
  }

  tile.kernel "no_producer" grid(%c1) threads 128 attributes {disabled = ["warp_specialization"]} {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" {layout = #sums} : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #sums} {
        %e = tile.load %c[%i, %j] : !sums -> f32
        %power = math.exp2 %e : f32
        tile.store %power, %c[%i, %j] : f32 -> !sums
      }
      // expected-remark @below {{a load runs on the same threads, and needs a barrier in every trip}}
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
    } {tile.num_stages = 2}
  }
  return
}
