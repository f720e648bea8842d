// RUN: tilec-opt %s --tile-cpu-guard-tiles="target=cpu" | FileCheck %s

func.func @only_what_is_in_doubt(%row: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %t = tile.alloc "t" : !tile.buffer<4x16xf32, local>
    tile.parallel (%j) in [16] {
      // CHECK: %[[INSIDE:.*]] = arith.cmpi ult, %arg0, %c4_i32
      // CHECK-NEXT: tile.load %{{.*}} if %[[INSIDE]]
      %v = tile.load %t[%row, %j] : !tile.buffer<4x16xf32, local> -> f32
      // CHECK-NEXT: tile.store %{{.*}}] : f32
      tile.store %v, %t[%c1, %j] : f32 -> !tile.buffer<4x16xf32, local>
    }
  }
  return
}
