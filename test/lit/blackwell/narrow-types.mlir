// RUN: tilec-opt %s --tile-nvvm-narrow-types="target=sm_100a" | FileCheck %s
// RUN: tilec-opt %s --tile-nvvm-narrow-types="target=sm_90a" | FileCheck %s --check-prefix=HOPPER

func.func @fp4(%n: i32, %x: vector<2xf32>) {
  tile.kernel "k" grid(%n) threads 128 {
    // The instruction's first operand lands in the upper nibble.
    // CHECK: %[[EVEN:.*]] = vector.extract %arg1[0]
    // CHECK: %[[ODD:.*]] = vector.extract %arg1[1]
    // CHECK: nvvm.convert.f32x2.to.f4x2 %[[ODD]], %[[EVEN]] : i8(f4E2M1FN)
    // HOPPER: tile.encode
    %bits = tile.encode %x as f4E2M1FN : vector<2xf32> to vector<2xi8>
    // CHECK: nvvm.convert.f4x2.to.f16x2 {{.*}} : i8(f4E2M1FN) -> vector<2xf16>
    // HOPPER: tile.decode
    %values = tile.decode %bits as f4E2M1FN : vector<2xi8> to vector<2xf32>
  }
  return
}
