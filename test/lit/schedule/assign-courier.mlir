// RUN: tilec-opt %s --tile-assign-roles="target=sm_90a" --tile-plan-work="target=sm_90a" \
// RUN:   --tile-assign-courier="target=sm_90a" --verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: tilec-opt %t --tile-expand-schedule="target=sm_90a" | FileCheck %s --check-prefix=TOKENS

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
#sums = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
!tensor = !tile.buffer<64x64xf16, global>
!tile = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>
!flag = !tile.buffer<1xi32, global>

func.func @kernels(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %q: !tile.ptr {tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c1024 = arith.constant 1024 : i32
  %A = tile.tensor "A" %p sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  %flag = tile.tensor "flag" %q sizes [%c1] strides [%c1] : !tile.ptr to !flag

  // CHECK-LABEL: tile.kernel "couriered"
  // CHECK-SAME: <name = "courier", threads = 1>
  // CHECK: tile.wait {{.*}}role = "courier"
  // CHECK: tile.signal{{.*}}role = "courier"
  // TOKENS-LABEL: tile.kernel "couriered"
  // TOKENS-DAG: %[[WAITS:.*]] = tile.pipeline<ring> "courier.waits"
  // TOKENS-DAG: %[[SIGNALS:.*]] = tile.pipeline<ring> "courier.signals"
  // TOKENS: tile.wait
  // TOKENS: tile.pipeline_commit %[[WAITS]]
  // TOKENS: tile.pipeline_wait %[[SIGNALS]]
  // TOKENS: tile.signal
  tile.kernel "couriered" grid(%c1024) threads 128 attributes {disabled = ["tile_ping_pong"]} {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" {layout = #sums} : !sums
    scf.for %k = %c0 to %c64 step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
    } {tile.num_stages = 2}
    tile.wait %flag for %c1 "device" : !flag, i32
    tile.signal<add> %c1, %flag "device" : i32 -> !flag
  }

  // CHECK-LABEL: tile.kernel "touches_the_flag"
  // CHECK-NOT: courier
  tile.kernel "touches_the_flag" grid(%c1024) threads 128 attributes {disabled = ["tile_ping_pong"]} {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" {layout = #sums} : !sums
    scf.for %k = %c0 to %c64 step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile, !tile into !sums
    } {tile.num_stages = 2}
    tile.store %c0, %flag[%c0] : i32 -> !flag
    // expected-remark @below {{no warp of its own sees to the flags}}
    tile.wait %flag for %c1 "device" : !flag, i32
    tile.signal<add> %c1, %flag "device" : i32 -> !flag
  }
  return
}
