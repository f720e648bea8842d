// RUN: tilec-opt %s --tile-select-gemms="target=sm_90a" --verify-diagnostics | FileCheck %s
// RUN: tilec-opt %s --tile-select-gemms="target=sm_120a" | FileCheck %s --check-prefix=SM120

!operand = !tile.buffer<64x128xf4E2M1FN, shared>
!scales = !tile.buffer<64x2xui32, shared>
!sums = !tile.buffer<64x64xf32, fragment>

func.func @nvfp4(%n: i32, %clear: i1) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" grid(%n) threads 128 {
    // CHECK-DAG: %[[A:.*]] = tile.alloc "a.scaled" {{.*}}<64x64xbf16, shared>
    // CHECK-DAG: %[[B:.*]] = tile.alloc "b.scaled" {{.*}}<64x64xbf16, shared>
    %a = tile.alloc "a" : !operand
    %b = tile.alloc "b" : !operand
    %s = tile.alloc "s" : !scales
    %c = tile.alloc "c" : !sums
    // CHECK: scf.for %[[STEP:.*]] = %c0_i32{{.*}} to %c2_i32
    // CHECK: tile.decode {{.*}} as f4E2M1FN
    // CHECK: tile.decode {{.*}} as f8E4M3FN
    // CHECK: arith.mulf
    // CHECK: tile.store {{.*}}, %[[A]]
    // CHECK: tile.store {{.*}}, %[[B]]
    // CHECK: %[[FIRST:.*]] = arith.cmpi eq, %[[STEP]]
    // CHECK: %[[CLEAR:.*]] = arith.andi %arg1, %[[FIRST]]
    // CHECK: tile.gemm %[[A]], %[[B]] into %{{.*}} clear %[[CLEAR]] {instruction = "wgmma", transpose_b}
    // SM120: tile.gemm {{.*}} {instruction = "mma", {{.*}} scales
    // expected-remark @below {{applies its scales first, in bfloat16}}
    tile.gemm %a, %b into %c clear %clear {scale_format = f8E4M3FN, scale_spans = array<i64: 16, 16>, transpose_b}
        : !operand, !operand into !sums scales %s, %s from %c0 : !scales, !scales
  }
  return
}
