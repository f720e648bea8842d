// RUN: tilec-opt %s | tilec-opt --mlir-print-op-generic | tilec-opt | FileCheck %s

// CHECK: func.func private @types(!tile.ptr, !tile.buffer<?x4xbf16, global>, !tile.buffer<f32, local>, !tile.buffer<8xui8, shared>, !tile.buffer<8xi1, fragment>, !tile.buffer<2xi64, mbarrier>)
func.func private @types(!tile.ptr, !tile.buffer<?x4xbf16, global>, !tile.buffer<f32, local>,
                         !tile.buffer<8xui8, shared>, !tile.buffer<8xi1, fragment>, !tile.buffer<2xi64, mbarrier>)

// CHECK-LABEL: @attributes
func.func private @attributes() attributes {cases = [
  // CHECK-SAME: #tile.layout<16x8, first = 32, thread = [4:2*d1, 8:1*d0, 2:0], slot = [2:1*d1, 2:8*d0]>
  #tile.layout<16x8, first = 32, thread = [4:2*d1, 8:1*d0, 2:0], slot = [2:1*d1, 2:8*d0]>,
  // CHECK-SAME: #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
  #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>,
  // CHECK-SAME{LITERAL}: #tile.layout<3, table = dense<[[2], [0], [-1], [1]]> : tensor<4x1xi32>>
  #tile.layout<3, table = dense<[[2], [0], [-1], [1]]> : tensor<4x1xi32>>,
  // CHECK-SAME: #tile.layout<3, table = dense<[2, 0, 1]> : tensor<3xi32>>
  #tile.layout<3, table = dense<[2, 0, 1]> : tensor<3xi32>>,
  // CHECK-SAME: #tile.predicate<32 to 96, mod 4 below 1>
  #tile.predicate<32 to 96, mod 4 below 1>,
  // CHECK-SAME: #tile.combiner<exchange>
  #tile.combiner<exchange>,
  // CHECK-SAME: #tile.order<acq_rel>
  #tile.order<acq_rel>,
  // CHECK-SAME: #tile.eviction<evict_first>
  #tile.eviction<evict_first>,
  // CHECK-SAME: #tile.policy<square>
  #tile.policy<square>,
  // CHECK-SAME: #tile.shuffle<down>
  #tile.shuffle<down>,
  // CHECK-SAME: #tile.vote<match_any>
  #tile.vote<match_any>
]}

// CHECK-LABEL: @buffers(
func.func @buffers(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32, %flag: i1, %x: f32, %wide: i64) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%n, %c64] strides [%c64, %c1] {padding = 1.0 : f32} : !tile.ptr to !tile.buffer<?x64xf32, global>
  // CHECK: tile.tensor "A" %arg0 sizes [%arg1, %c64_i32] strides [%c64_i32, %c1_i32] {padding = 1.000000e+00 : f32} : !tile.ptr to !tile.buffer<?x64xf32, global>
  tile.kernel "buffers" grid(%c1) threads 128 {
    // CHECK: tile.alloc "a" {offset = 0 : i64, versions = 2 : i64} : !tile.buffer<128xf32, shared>
    %a = tile.alloc "a" {offset = 0 : i64, versions = 2 : i64} : !tile.buffer<128xf32, shared>
    // CHECK: tile.alloc "f" : !tile.buffer<128xf32, fragment>
    %f = tile.alloc "f" : !tile.buffer<128xf32, fragment>
    // CHECK: tile.slice %{{[^ ]+}}[%{{[^ ]+}}, %{{[^ ]+}} : i64] limits [%{{[^ ]+}}, %{{[^ ]+}}] : !tile.buffer<?x64xf32, global> to !tile.buffer<2x64xf32, global>
    %tile = tile.slice %A[%n, %wide : i64] limits [%n, %n] : !tile.buffer<?x64xf32, global> to !tile.buffer<2x64xf32, global>
    // CHECK: tile.view %{{[^ ]+}} : !tile.buffer<128xf32, shared> to !tile.buffer<512xi8, shared>
    %bytes = tile.view %a : !tile.buffer<128xf32, shared> to !tile.buffer<512xi8, shared>
    // CHECK: tile.version %{{[^ ]+}}[%{{[^ ]+}}] : !tile.buffer<128xf32, shared>
    %second = tile.version %a[%n] : !tile.buffer<128xf32, shared>
    // CHECK: tile.load %{{[^ ]+}}[%{{[^ ]+}}, %{{[^ ]+}} : i64] if %{{[^ ]+}} {eviction_policy = #tile.eviction<evict_last>, guarded} : !tile.buffer<?x64xf32, global> -> vector<4xf32>
    %e = tile.load %A[%n, %wide : i64] if %flag {eviction_policy = #tile.eviction<evict_last>, guarded} : !tile.buffer<?x64xf32, global> -> vector<4xf32>
    // CHECK: tile.store %{{[^ ]+}}, %{{[^ ]+}}[%{{[^ ]+}}] {order = #tile.order<release>} : f32 -> !tile.buffer<128xf32, shared>
    tile.store %x, %a[%n] {order = #tile.order<release>} : f32 -> !tile.buffer<128xf32, shared>
    // CHECK: tile.atomic<add> %{{[^ ]+}}, %{{[^ ]+}}[%{{[^ ]+}}] if %{{[^ ]+}} : f32 -> !tile.buffer<128xf32, shared>
    %old = tile.atomic<add> %x, %a[%n] if %flag : f32 -> !tile.buffer<128xf32, shared>
    // CHECK: tile.load_slot %{{[^ ]+}}[%{{[^ ]+}}] : !tile.buffer<128xf32, fragment> -> f32
    %held = tile.load_slot %f[%n] : !tile.buffer<128xf32, fragment> -> f32
    // CHECK: tile.store_slot %{{[^ ]+}}, %{{[^ ]+}}[%{{[^ ]+}}] : f32 -> !tile.buffer<128xf32, fragment>
    tile.store_slot %x, %f[%n] : f32 -> !tile.buffer<128xf32, fragment>
    // CHECK: tile.address %{{[^ ]+}}[%{{[^ ]+}}] {unswizzled} : !tile.buffer<128xf32, shared> -> !llvm.ptr<3>
    %address = tile.address %a[%n] {unswizzled} : !tile.buffer<128xf32, shared> -> !llvm.ptr<3>
    // CHECK: tile.descriptor %{{[^ ]+}} box [2, 32] panel 128 : !tile.buffer<?x64xf32, global> -> !llvm.ptr
    %map = tile.descriptor %A box [2, 32] panel 128 : !tile.buffer<?x64xf32, global> -> !llvm.ptr
  }
  return
}

// CHECK-LABEL: @collectives(
func.func @collectives(%flag: i1, %x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "collectives" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    %sums = tile.alloc "sums" : !tile.buffer<64x1xf32, fragment>
    %kept = tile.alloc "kept" : !tile.buffer<64x32xf16, shared>
    %positions = tile.alloc "positions" : !tile.buffer<64x4xi16, shared>
    // CHECK: tile.fill %{{[^ ]+}}, %{{[^ ]+}} : f32 -> !tile.buffer<64x64xf32, fragment>
    tile.fill %x, %c : f32 -> !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.copy %{{[^ ]+}} to %{{[^ ]+}} {coalesced_width = 2 : i64, disable_tma} : !tile.buffer<64x64xf32, fragment> to !tile.buffer<64x64xf16, shared>
    tile.copy %c to %a {coalesced_width = 2 : i64, disable_tma} : !tile.buffer<64x64xf32, fragment> to !tile.buffer<64x64xf16, shared>
    // CHECK: tile.gemm %{{[^ ]+}}, %{{[^ ]+}} into %{{[^ ]+}} clear %{{[^ ]+}} {policy = #tile.policy<full_row>, transpose_b} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    tile.gemm %a, %a into %c clear %flag {policy = #tile.policy<full_row>, transpose_b} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.reduce<max_nan> %{{[^ ]+}} along 1 to %{{[^ ]+}} : !tile.buffer<64x64xf32, fragment> to !tile.buffer<64x1xf32, fragment>
    tile.reduce<max_nan> %c along 1 to %sums : !tile.buffer<64x64xf32, fragment> to !tile.buffer<64x1xf32, fragment>
    // CHECK: tile.gemm %{{[^ ]+}}, %{{[^ ]+}} into %{{[^ ]+}} : !tile.buffer<64x32xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment> metadata %{{[^ ]+}} : !tile.buffer<64x4xi16, shared>
    tile.gemm %kept, %a into %c : !tile.buffer<64x32xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment> metadata %positions : !tile.buffer<64x4xi16, shared>
  }
  return
}

// CHECK-LABEL: @control(
func.func @control(%n: i32) {
  // CHECK: tile.kernel "control" grid(%arg0, %arg0) threads 256 attributes {fast_math, panel = 8 : i64} {
  tile.kernel "control" grid(%n, %n) threads 256 attributes {fast_math, panel = 8} {
    // CHECK: tile.block_id 2
    %block = tile.block_id 2
    // CHECK: tile.cluster_rank
    %rank = tile.cluster_rank
    // CHECK: tile.thread_id
    %thread = tile.thread_id
    // CHECK: tile.resident_blocks "control"
    %resident = tile.resident_blocks "control"
    // CHECK: tile.threads 0 to 128 attributes {registers = 40 : i64} {
    tile.threads 0 to 128 attributes {registers = 40 : i64} {
      // CHECK: tile.elected {
      tile.elected {
      }
      // CHECK: tile.parallel (%{{[^ ]+}}, %{{[^ ]+}}) in [16, 8] attributes {layout = #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>, predicate = #tile.predicate<0 to 32>} {
      tile.parallel (%i, %j) in [16, 8] attributes {layout = #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>, predicate = #tile.predicate<0 to 32>} {
      }
    }
  }
  return
}

// CHECK-LABEL: @scalars(
func.func @scalars(%n: i32, %m: i32, %flag: i1, %x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "scalars" grid(%c1) threads 128 {
    // CHECK: tile.encode %{{[^ ]+}} as f8E4M3FN : f32 to i8
    %bits = tile.encode %x as f8E4M3FN : f32 to i8
    // CHECK: tile.decode %{{[^ ]+}} as f8E4M3FN : i8 to f32
    %value = tile.decode %bits as f8E4M3FN : i8 to f32
    // CHECK: tile.lookup %{{[^ ]+}} in [2, 0, 1]
    %entry = tile.lookup %n in [2, 0, 1]
    // CHECK: tile.assume %{{[^ ]+}}
    tile.assume %flag
    // CHECK: tile.shuffle<xor> %{{[^ ]+}}, %{{[^ ]+}} width 16 among %{{[^ ]+}} : f32
    %other = tile.shuffle<xor> %x, %n width 16 among %m : f32
    // CHECK: tile.vote<ballot> %{{[^ ]+}} among %{{[^ ]+}} : i1
    %lanes = tile.vote<ballot> %flag among %m : i1
    // CHECK: tile.dot[%{{[^ ]+}}, %{{[^ ]+}}, %{{[^ ]+}}, %{{[^ ]+}}], [%{{[^ ]+}}, %{{[^ ]+}}, %{{[^ ]+}}, %{{[^ ]+}}], %{{[^ ]+}} : [i8, i8, i8, i8], [i8, i8, i8, i8], i32
    %sum = tile.dot[%bits, %bits, %bits, %bits], [%bits, %bits, %bits, %bits], %n : [i8, i8, i8, i8], [i8, i8, i8, i8], i32
    // CHECK: tile.math "add"(%{{[^ ]+}}, %{{[^ ]+}}) {rounding = "rz"} : (f32, f32) -> f32
    %rounded = tile.math "add"(%x, %x) {rounding = "rz"} : (f32, f32) -> f32
    // CHECK: tile.print "a number", %{{[^ ]+}} : i32
    tile.print "a number", %n : i32
    // CHECK: tile.assert %{{[^ ]+}}, "it holds"
    tile.assert %flag, "it holds"
  }
  return
}

// CHECK-LABEL: @synchronization(
func.func @synchronization(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32, %m: i32, %flag: i1, %x: f32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "synchronization" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    %f = tile.alloc "f" : !tile.buffer<128xf32, fragment>
    // CHECK: tile.alloc "bars" {arrivals = array<i64: 1, 4>} : !tile.buffer<2xi64, mbarrier>
    %bars = tile.alloc "bars" {arrivals = array<i64: 1, 4>} : !tile.buffer<2xi64, mbarrier>
    // CHECK: tile.barrier {arrive_only, count = 64 : i64, key = 1 : i64}
    tile.barrier {arrive_only, count = 64 : i64, key = 1 : i64}
    // CHECK: tile.warp_barrier among %{{[^ ]+}}
    tile.warp_barrier among %n
    // CHECK: tile.block_count %{{[^ ]+}}
    %count = tile.block_count %flag
    // CHECK: tile.cluster_arrive {relaxed}
    tile.cluster_arrive {relaxed}
    // CHECK: tile.cluster_wait
    tile.cluster_wait
    // CHECK: tile.launch_next
    tile.launch_next
    // CHECK: tile.await_previous
    tile.await_previous
    // CHECK: tile.register_budget 40
    tile.register_budget 40
    // CHECK: tile.proxy_fence
    tile.proxy_fence
    // CHECK: tile.mbarrier_arrive %{{[^ ]+}}[%{{[^ ]+}}] in %{{[^ ]+}} if %{{[^ ]+}} {per_warp} : !tile.buffer<2xi64, mbarrier> releases %{{[^ ]+}} : !tile.buffer<128xf32, shared>
    tile.mbarrier_arrive %bars[%n] in %m if %flag {per_warp} : !tile.buffer<2xi64, mbarrier> releases %a : !tile.buffer<128xf32, shared>
    // CHECK: tile.mbarrier_expect %{{[^ ]+}}[%{{[^ ]+}}] bytes %{{[^ ]+}} {arrive} : !tile.buffer<2xi64, mbarrier>
    tile.mbarrier_expect %bars[%n] bytes %m {arrive} : !tile.buffer<2xi64, mbarrier>
    // CHECK: tile.mbarrier_wait %{{[^ ]+}}[%{{[^ ]+}}] parity %{{[^ ]+}} : !tile.buffer<2xi64, mbarrier>
    tile.mbarrier_wait %bars[%n] parity %m : !tile.buffer<2xi64, mbarrier>
    // CHECK: tile.bulk_copy %{{[^ ]+}} to %{{[^ ]+}} signals %{{[^ ]+}}[%{{[^ ]+}}] : !tile.buffer<2xi64, mbarrier> {arrive} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
    tile.bulk_copy %A to %a signals %bars[%n] : !tile.buffer<2xi64, mbarrier> {arrive} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
    // CHECK: tile.bulk_copy %{{[^ ]+}} to %{{[^ ]+}} {combiner = #tile.combiner<add>} : !tile.buffer<128xf32, shared> to !tile.buffer<128xf32, global>
    tile.bulk_copy %a to %A {combiner = #tile.combiner<add>} : !tile.buffer<128xf32, shared> to !tile.buffer<128xf32, global>
    // CHECK: tile.async_move 4 of %{{[^ ]+}}[%{{[^ ]+}}] to %{{[^ ]+}}[%{{[^ ]+}}] if %{{[^ ]+}} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
    tile.async_move 4 of %A[%n] to %a[%m] if %flag : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
    // CHECK: tile.remote_store %{{[^ ]+}}, %{{[^ ]+}}[%{{[^ ]+}}] in %{{[^ ]+}} : f32 -> !tile.buffer<128xf32, shared>
    tile.remote_store %x, %a[%n] in %m : f32 -> !tile.buffer<128xf32, shared>
    // CHECK: tile.copy_commit {bulk}
    tile.copy_commit {bulk}
    // CHECK: tile.copy_wait 1 for %{{[^ ]+}} : !tile.buffer<128xf32, shared>
    tile.copy_wait 1 for %a : !tile.buffer<128xf32, shared>
    // CHECK: tile.gemm_wait 0 for %{{[^ ]+}} : !tile.buffer<128xf32, fragment>
    tile.gemm_wait 0 for %f : !tile.buffer<128xf32, fragment>
  }
  return
}
