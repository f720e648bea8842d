// RUN: tilec-opt %s --tile-nvvm-narrow-types="target=sm_89" | FileCheck %s --check-prefixes=CHECK,SM89
// RUN: tilec-opt %s --tile-nvvm-narrow-types="target=sm_80" | FileCheck %s --check-prefixes=CHECK,SM80

// CHECK-LABEL: @fp8(
func.func @fp8(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "fp8" grid(%c1) threads 128 {
    // SM89: nvvm.convert.f32x2.to.f8x2 {{.*}}satfinite
    // SM80: tile.encode
    %bits = tile.encode %x as f8E4M3FN : f32 to i8
    // SM89: nvvm.convert.f8x2.to.f16x2
    // SM80: tile.decode
    %value = tile.decode %bits as f8E4M3FN : i8 to f32
  }
  return
}

// CHECK-LABEL: @dp4a(
func.func @dp4a(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "dp4a" grid(%c1) threads 128 {
    %byte = arith.trunci %n : i32 to i8
    // CHECK: nvvm.dot.accumulate.4way
    %sum = tile.dot [%byte, %byte, %byte, %byte], [%byte, %byte, %byte, %byte], %n : [i8, i8, i8, i8], [i8, i8, i8, i8], i32
  }
  return
}

// CHECK-LABEL: @bytes_to_halves(
func.func @bytes_to_halves(%x: vector<2xi8>) {
  %c1 = arith.constant 1 : i32
  tile.kernel "bytes_to_halves" grid(%c1) threads 32 {
    // CHECK-NOT: arith.sitofp
    // CHECK: arith.subf {{.*}} : vector<2xf16>
    %halves = arith.sitofp %x : vector<2xi8> to vector<2xf16>
  }
  return
}
