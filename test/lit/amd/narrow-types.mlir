// RUN: tilec-opt %s --tile-rocdl-narrow-types="target=gfx90a" | FileCheck %s --check-prefixes=CHECK,CDNA,NO-FNUZ,NO-OCP
// RUN: tilec-opt %s --tile-rocdl-narrow-types="target=gfx942" | FileCheck %s --check-prefixes=CHECK,CDNA,FNUZ,NO-OCP
// RUN: tilec-opt %s --tile-rocdl-narrow-types="target=gfx950" | FileCheck %s --check-prefixes=CHECK,CDNA,NO-FNUZ,OCP
// RUN: tilec-opt %s --tile-rocdl-narrow-types="target=gfx1100" | FileCheck %s --check-prefixes=CHECK,RDNA,NO-FNUZ,NO-OCP
// RUN: tilec-opt %s --tile-rocdl-narrow-types="target=gfx1201" | FileCheck %s --check-prefixes=CHECK,RDNA,NO-FNUZ,OCP

// CHECK-LABEL: @a_chip_converts_only_its_own_floats(
func.func @a_chip_converts_only_its_own_floats(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // FNUZ: arith.constant 2.400000e+02
    // FNUZ: arith.constant -2.400000e+02
    // FNUZ: rocdl.cvt.pk.fp8.f32
    // NO-FNUZ: tile.encode %arg0 as f8E4M3FNUZ
    %0 = tile.encode %x as f8E4M3FNUZ : f32 to i8
    // FNUZ: rocdl.cvt.pk.f32.fp8
    // NO-FNUZ: tile.decode %{{.*}} as f8E4M3FNUZ
    %1 = tile.decode %0 as f8E4M3FNUZ : i8 to f32
    // OCP: arith.constant 5.734400e+04
    // OCP: rocdl.cvt.pk.bf8.f32
    // NO-OCP: tile.encode %arg0 as f8E5M2
    %2 = tile.encode %x as f8E5M2 : f32 to i8
    // OCP: rocdl.cvt.pk.f32.bf8
    // NO-OCP: tile.decode %{{.*}} as f8E5M2
    %3 = tile.decode %2 as f8E5M2 : i8 to f32
  }
  return
}

// CHECK-LABEL: @dot(
func.func @dot(%byte: i8, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CDNA: "llvm.amdgcn.sdot4"(%{{.*}}, %{{.*}}, %arg1, %false)
    // RDNA: "llvm.amdgcn.sudot4"(%true, %{{.*}}, %true, %{{.*}}, %arg1, %false)
    %sum = tile.dot [%byte, %byte, %byte, %byte], [%byte, %byte, %byte, %byte], %n : [i8, i8, i8, i8], [i8, i8, i8, i8], i32
  }
  return
}
