// RUN: tilec-opt %s --tile-infer-layouts="target=sm_70" --tile-nvvm-gemms="target=sm_70" | FileCheck %s

// CHECK-LABEL: @volta(
func.func @volta() {
  %c1 = arith.constant 1 : i32
  tile.kernel "volta" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<32x32, offset = [32:1*d1, 32:1*d0]>} : !tile.buffer<32x32xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<32x32xf32, fragment>
    // CHECK-NOT: nvvm.ldmatrix
    // CHECK: {{mma.*m8n8k4|m = 8, n = 8, k = 4}}
    tile.gemm %a, %a into %c : !tile.buffer<32x32xf16, shared>, !tile.buffer<32x32xf16, shared> into !tile.buffer<32x32xf32, fragment>
  }
  return
}
