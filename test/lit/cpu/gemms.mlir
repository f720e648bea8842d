// RUN: tilec-opt %s --tile-select-gemms="target=cpu" --tile-cpu-gemms="target=cpu" | FileCheck %s

// Eight columns are one panel on any processor, and three rows are one block of registers.
// CHECK-LABEL: @packed_and_widened(
func.func @packed_and_widened(%clear: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK-DAG: %[[PANEL:.*]] = tile.alloc "b.panel" : !tile.buffer<16x8xf32, fragment>
    // CHECK-DAG: %[[WIDE:.*]] = tile.alloc "a.wide" : !tile.buffer<3x16xf32, fragment>
    %a = tile.alloc "a" : !tile.buffer<3x16xf16, shared>
    %b = tile.alloc "b" : !tile.buffer<8x16xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<3x8xf32, fragment>
    // CHECK: tile.parallel (%{{.*}}) in [1]
    // CHECK: tile.store %{{.*}}, %[[WIDE]]
    // CHECK-COUNT-24: vector.shuffle
    // CHECK-COUNT-8: tile.store %{{.*}}, %[[PANEL]]{{.*}} vector<8xf32>
    // CHECK: scf.for {{.*}} -> (vector<8xf32>, vector<8xf32>, vector<8xf32>)
    // CHECK-NEXT: arith.constant
    // CHECK-NEXT: tile.load %[[PANEL]]{{.*}} -> vector<8xf32>
    // CHECK-COUNT-3: vector.broadcast
    // CHECK: scf.yield
    // CHECK-COUNT-3: arith.select %arg0
    // CHECK-NOT: tile.gemm
    tile.gemm %a, %b into %c clear %clear {transpose_b}
        : !tile.buffer<3x16xf16, shared>, !tile.buffer<8x16xf16, shared> into !tile.buffer<3x8xf32, fragment>
  }
  return
}
