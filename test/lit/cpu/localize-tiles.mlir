// RUN: tilec-opt %s --tile-cpu-localize-tiles="target=cpu" | FileCheck %s

func.func @atomic_on_a_tile(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: tile.alloc "s" : !tile.buffer<8xf32, local>
    // CHECK: tile.view {{.*}} to !tile.buffer<2x4xf32, local>
    %s = tile.alloc "s" : !tile.buffer<8xf32, shared>
    %v = tile.view %s : !tile.buffer<8xf32, shared> to !tile.buffer<2x4xf32, shared>
    // CHECK-NEXT: %[[OLD:.*]] = tile.load
    // CHECK-NEXT: %[[NEW:.*]] = arith.addf %[[OLD]], %arg0
    // CHECK-NEXT: tile.store %[[NEW]]
    // CHECK-NEXT: arith.negf %[[OLD]]
    %old = tile.atomic <add> %x, %v[%c1, %c1] : f32 -> !tile.buffer<2x4xf32, shared>
    %used = arith.negf %old : f32
  }
  return
}
