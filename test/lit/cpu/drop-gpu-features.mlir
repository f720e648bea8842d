// RUN: tilec-opt %s --split-input-file --verify-diagnostics --tile-cpu-drop-gpu-features="target=cpu" | FileCheck %s

// CHECK-LABEL: @hints_and_waits(
func.func @hints_and_waits(%p: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    %a = tile.tensor "A" %p sizes [%c64] strides [%c1] : !tile.ptr to !tile.buffer<64xf32, global>
    // CHECK: tile.alloc "s" : !tile.buffer<64xf32, shared>
    %s = tile.alloc "s" {layout = #tile.layout<64, offset = [64:1*d0]>} : !tile.buffer<64xf32, shared>
    // CHECK-NEXT: tile.copy %{{[0-9]+}} to %{{[0-9]+}} :
    tile.copy %a to %s {asynchronous} : !tile.buffer<64xf32, global> to !tile.buffer<64xf32, shared>
    // CHECK-NOT: tile.copy_
    tile.copy_commit
    tile.copy_wait 0
    // CHECK: scf.for
    // CHECK: %[[VALUE:.*]] = tile.load
    // CHECK: tile.store %[[VALUE]]
    // CHECK-NOT: {{tile.(async_move|proxy_fence|register_budget)}}
    tile.async_move 4 of %a[%c1] to %s[%c1] : !tile.buffer<64xf32, global> to !tile.buffer<64xf32, shared>
    tile.proxy_fence
    tile.register_budget 40
  }
  return
}

// -----

func.func @shuffle(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // expected-error @+1 {{a shuffle needs the threads of a GPU}}
    %y = tile.shuffle <xor> %x, %c1 width 32 : f32
  }
  return
}

// -----

func.func @named_barrier() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    tile.barrier {key = 1, count = 128}
    tile.threads 0 to 64 {
      // expected-error @+1 {{a named barrier between ranges of threads needs the threads of a GPU}}
      tile.barrier {key = 1, count = 128}
    }
  }
  return
}
