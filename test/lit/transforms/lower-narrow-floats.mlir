// RUN: tilec-opt %s --tile-lower-narrow-floats="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @encode_saturates(
func.func @encode_saturates(%v: vector<4xf32>) {
  %c1 = arith.constant 1 : i32
  tile.kernel "encode_saturates" grid(%c1) threads 128 {
    // These are the bits of 448.0, the largest value of the format.
    // CHECK: %[[LARGEST:.*]] = arith.constant dense<1138753536>
    // CHECK: arith.minui %{{.*}}, %[[LARGEST]]
    // CHECK: arith.trunci {{.*}} to vector<4xi8>
    // CHECK-NOT: tile.encode
    %bits = tile.encode %v as f8E4M3FN : vector<4xf32> to vector<4xi8>
  }
  return
}

// CHECK-LABEL: @decode_straight_to_half(
func.func @decode_straight_to_half(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf16, global>
  tile.kernel "decode_straight_to_half" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %bits = arith.trunci %n : i32 to i8
    // CHECK: %[[HALF:.*]] = arith.mulf {{.*}} : f16
    // CHECK: tile.store %[[HALF]]
    %value = tile.decode %bits as f8E4M3FN : i8 to f32
    %half = arith.truncf %value : f32 to f16
    tile.store %half, %A[%tid] : f16 -> !tile.buffer<128xf16, global>
  }
  return
}

// Fast math would flush a subnormal number, so none arises.
// CHECK-LABEL: @decode_under_fast_math(
func.func @decode_under_fast_math(%bits: i8) {
  %c1 = arith.constant 1 : i32
  tile.kernel "decode_under_fast_math" grid(%c1) threads 128 attributes {fast_math} {
    // CHECK: arith.subf
    // CHECK: arith.select
    // CHECK-NOT: arith.mulf
    %value = tile.decode %bits as f4E2M1FN : i8 to f32
  }
  return
}
