// RUN: tilec-opt %S/../pipeline/gemm.mlir --tile-to-rocdl="target=gfx950" | FileCheck %s --check-prefixes=CHECK,CDNA
// RUN: tilec-opt %S/../pipeline/gemm.mlir --tile-to-rocdl="target=gfx1201" | FileCheck %s --check-prefixes=CHECK,RDNA
// RUN: tilec-opt %S/../pipeline/gemm.mlir --tile-to-rocdl="target=gfx90a" | tilec-opt | FileCheck %s --check-prefix=LOWERED

// LOWERED: llvm.func @gemm(
// LOWERED-NOT: {{ (tile|scf|arith|vector)\.[a-z_]+ [%"]}}

// Three stages take the shared memory of one, since the next tiles wait in registers.
// CHECK: llvm.func @gemm(
// CHECK-SAME: rocdl.kernel
// CHECK-SAME: shared_bytes\22: 16384
// CHECK-COUNT-2: llvm.load {{.*}} !llvm.ptr<1> -> vector<8xf16>
// CHECK-COUNT-2: llvm.store {{.*}} vector<8xf16>, !llvm.ptr<3>
// CHECK-COUNT-2: llvm.load {{.*}} !llvm.ptr<1> -> vector<8xf16>
// CHECK: rocdl.s.barrier
// CHECK: llvm.load {{.*}} !llvm.ptr<3>
// CDNA: rocdl.mfma.f32.16x16x32.f16
// RDNA: rocdl.wmma.f32.16x16x16.f16
// CHECK: llvm.store {{.*}} vector<8xf16>, !llvm.ptr<1>
