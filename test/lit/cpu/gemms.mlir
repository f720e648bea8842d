// RUN: tilec-opt %s --tile-select-gemms="target=cpu" --tile-cpu-gemms="target=cpu" | FileCheck %s

// Eight columns are one panel on any processor, and three rows are one block of registers.
// CHECK-LABEL: @packed_and_widened(
func.func @packed_and_widened(%clear: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK-DAG: %[[PANEL:.*]] = tile.alloc "b.panels" : !tile.buffer<1x17x8xf32, fragment>
    // CHECK-DAG: %[[WIDE:.*]] = tile.alloc "a.wide" : !tile.buffer<3x16xf32, fragment>
    %a = tile.alloc "a" : !tile.buffer<3x16xf16, shared>
    %b = tile.alloc "b" : !tile.buffer<8x16xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<3x8xf32, fragment>
    // CHECK: tile.parallel (%{{.*}}) in [1]
    // CHECK-COUNT-24: vector.shuffle
    // CHECK-COUNT-8: tile.store %{{.*}}, %[[PANEL]]{{.*}} vector<8xf32>
    // CHECK: tile.store %{{.*}}, %[[WIDE]]
    // CHECK: scf.for {{.*}} -> (vector<8xf32>, vector<8xf32>, vector<8xf32>)
    // CHECK: tile.load %[[PANEL]]{{.*}} -> vector<8xf32>
    // CHECK-COUNT-3: vector.broadcast
    // CHECK: scf.yield
    // CHECK-COUNT-3: arith.select %arg0
    // CHECK-NOT: tile.gemm
    tile.gemm %a, %b into %c clear %clear {transpose_b}
        : !tile.buffer<3x16xf16, shared>, !tile.buffer<8x16xf16, shared> into !tile.buffer<3x8xf32, fragment>
  }
  return
}

// The copy of B moves into the gemm. That of A stays, since its tensor changes before the gemm.
// CHECK-LABEL: @by_strips(
func.func @by_strips(%p: !tile.ptr {tile.restrict}, %q: !tile.ptr {tile.restrict}, %x: f32) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c32 = arith.constant 32 : i32
  %A = tile.tensor "A" %p sizes [%c4, %c32] strides [%c32, %c1] : !tile.ptr to !tile.buffer<4x32xf32, global>
  %B = tile.tensor "B" %q sizes [%c32, %c4] strides [%c4, %c1] : !tile.ptr to !tile.buffer<32x4xf32, global>
  tile.kernel "k" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<4x32xf32, shared>
    %b = tile.alloc "b" : !tile.buffer<32x4xf32, shared>
    %c = tile.alloc "c" : !tile.buffer<4x4xf32, fragment>
    // CHECK: tile.copy {{.*}} to !tile.buffer<4x32xf32, shared>
    // CHECK-NEXT: tile.fill
    // CHECK: scf.for
    // CHECK: tile.copy {{.*}} !tile.buffer<8x4xf32, global> to !tile.buffer<8x4xf32, fragment>
    // CHECK-NOT: tile.copy
    tile.copy %A to %a : !tile.buffer<4x32xf32, global> to !tile.buffer<4x32xf32, shared>
    tile.copy %B to %b : !tile.buffer<32x4xf32, global> to !tile.buffer<32x4xf32, shared>
    tile.fill %x, %A : f32 -> !tile.buffer<4x32xf32, global>
    tile.gemm %a, %b into %c : !tile.buffer<4x32xf32, shared>, !tile.buffer<32x4xf32, shared> into !tile.buffer<4x4xf32, fragment>
  }
  return
}

// CHECK-LABEL: @next_trip(
func.func @next_trip(%p: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c32 = arith.constant 32 : i32
  %B = tile.tensor "B" %p sizes [%c32, %c4] strides [%c4, %c1] : !tile.ptr to !tile.buffer<32x4xf32, global>
  tile.kernel "k" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<4x4xf32, shared>
    %b = tile.alloc "b" : !tile.buffer<4x4xf32, shared>
    %c = tile.alloc "c" : !tile.buffer<4x4xf32, fragment>
    // CHECK: scf.for %[[K:[a-z0-9]+]] =
    // CHECK: %[[NEXT:.*]] = arith.addi %[[K]], %c4_i32
    // CHECK: %[[ROW:.*]] = arith.addi %[[NEXT]],
    // CHECK: tile.address %{{.*}}[%[[ROW]],
    // CHECK-NEXT: llvm.intr.prefetch
    scf.for %k = %c0 to %c32 step %c4 : i32 {
      %rows = tile.slice %B[%k, %c0] : !tile.buffer<32x4xf32, global> to !tile.buffer<4x4xf32, global>
      tile.copy %rows to %b : !tile.buffer<4x4xf32, global> to !tile.buffer<4x4xf32, shared>
      tile.gemm %a, %b into %c : !tile.buffer<4x4xf32, shared>, !tile.buffer<4x4xf32, shared> into !tile.buffer<4x4xf32, fragment>
    }
  }
  return
}
