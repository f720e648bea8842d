// RUN: tilec-opt %s --tile-cpu-reductions="target=cpu" | FileCheck %s

// CHECK-LABEL: @along_rows(
func.func @along_rows() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<4x11xbf16, fragment>
    %b = tile.alloc "b" : !tile.buffer<4x1xbf16, fragment>
    // CHECK: tile.parallel (%{{.*}}) in [4]
    // CHECK: arith.extf {{.*}} to vector<8xf32>
    // CHECK: arith.addf {{.*}} vector<4xf32>
    // CHECK: arith.addf {{.*}} vector<2xf32>
    // CHECK: scf.for %{{.*}} = %c8_i32 to %c11_i32
    // CHECK: arith.truncf
    tile.reduce <add> %a along 1 to %b : !tile.buffer<4x11xbf16, fragment> to !tile.buffer<4x1xbf16, fragment>
  }
  return
}

// CHECK-LABEL: @across_rows(
func.func @across_rows() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK: %[[TOTALS:.*]] = tile.alloc "b.totals" : !tile.buffer<32xui8, fragment>
    %a = tile.alloc "a" : !tile.buffer<5x32xui8, fragment>
    %b = tile.alloc "b" : !tile.buffer<1x32xui8, fragment>
    // CHECK: scf.for %{{.*}} to %c5_i32
    // CHECK: scf.for %{{.*}} to %c32_i32
    // CHECK: %[[NEW:.*]] = arith.maxui
    // CHECK-NEXT: tile.store %[[NEW]], %[[TOTALS]]
    tile.reduce <max> %a along 0 to %b : !tile.buffer<5x32xui8, fragment> to !tile.buffer<1x32xui8, fragment>
  }
  return
}
