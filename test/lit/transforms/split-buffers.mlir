// RUN: tilec-opt %s --tile-split-buffers="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @loaded_then_result(
func.func @loaded_then_result(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  %B = tile.tensor "B" %pB sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "loaded_then_result" grid(%c1) threads 128 {
    // CHECK: %[[LOADED:.*]] = tile.alloc "a"
    // CHECK: %[[RESULT:.*]] = tile.alloc "a"
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    %f = tile.alloc "f" : !tile.buffer<128xf32, fragment>
    // CHECK: tile.copy %{{.*}} to %[[LOADED]]
    // CHECK: tile.copy %[[LOADED]] to
    tile.copy %A to %a : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
    tile.copy %a to %f : !tile.buffer<128xf32, shared> to !tile.buffer<128xf32, fragment>
    // CHECK: tile.copy %{{.*}} to %[[RESULT]]
    // CHECK: tile.copy %[[RESULT]] to
    tile.copy %f to %a : !tile.buffer<128xf32, fragment> to !tile.buffer<128xf32, shared>
    tile.copy %a to %B : !tile.buffer<128xf32, shared> to !tile.buffer<128xf32, global>
  }
  return
}

// CHECK-LABEL: @partial_overwrite_keeps_one_buffer(
func.func @partial_overwrite_keeps_one_buffer(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "partial_overwrite_keeps_one_buffer" grid(%c1) threads 128 {
    // CHECK: tile.alloc "a"
    // CHECK-NOT: tile.alloc
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    tile.copy %A to %a : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
    %half = tile.slice %a[%c0] : !tile.buffer<128xf32, shared> to !tile.buffer<64xf32, shared>
    tile.fill %zero, %half : f32 -> !tile.buffer<64xf32, shared>
    tile.copy %a to %A : !tile.buffer<128xf32, shared> to !tile.buffer<128xf32, global>
  }
  return
}

// CHECK-LABEL: @fragment_of_each_range(
func.func @fragment_of_each_range(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  %B = tile.tensor "B" %pB sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "fragment_of_each_range" grid(%c1) threads 128 {
    // CHECK-COUNT-2: tile.alloc "f"
    %f = tile.alloc "f" : !tile.buffer<128xf32, fragment>
    tile.threads 0 to 64 {
      tile.fill %zero, %f : f32 -> !tile.buffer<128xf32, fragment>
      tile.copy %f to %A : !tile.buffer<128xf32, fragment> to !tile.buffer<128xf32, global>
    }
    tile.threads 64 to 128 {
      tile.fill %zero, %f : f32 -> !tile.buffer<128xf32, fragment>
      tile.copy %f to %B : !tile.buffer<128xf32, fragment> to !tile.buffer<128xf32, global>
    }
  }
  return
}
