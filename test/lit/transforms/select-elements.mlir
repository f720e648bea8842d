// RUN: tilec-opt %s --tile-select-elements="target=sm_90a" | FileCheck %s

func.func @arrays(%index: i32, %value: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "arrays" grid(%c1) threads 32 {
    // CHECK: %[[PAIR:.*]] = tile.alloc "pair"
    // CHECK: %[[LONG:.*]] = tile.alloc "long"
    %pair = tile.alloc "pair" : !tile.buffer<2xf32, local>
    %long = tile.alloc "long" : !tile.buffer<16xf32, local>
    // CHECK-COUNT-2: arith.select %{{.*}}, %arg1,
    // CHECK-NEXT: tile.store %{{.*}}, %[[PAIR]][%c1
    tile.store %value, %pair[%index] : f32 -> !tile.buffer<2xf32, local>
    // CHECK: %[[FIRST:.*]] = tile.load %[[PAIR]][%c0
    // CHECK: %[[SECOND:.*]] = tile.load %[[PAIR]][%c1
    // CHECK: %[[CHOSEN:.*]] = arith.select %{{.*}}, %[[SECOND]], %[[FIRST]]
    %chosen = tile.load %pair[%index] : !tile.buffer<2xf32, local> -> f32
    // CHECK: tile.store %[[CHOSEN]], %[[LONG]][%arg0]
    tile.store %chosen, %long[%index] : f32 -> !tile.buffer<16xf32, local>
  }
  return
}
