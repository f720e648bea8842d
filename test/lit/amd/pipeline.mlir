// RUN: tilec-opt %S/../pipeline/gemm.mlir --tile-to-rocdl="target=gfx942" | FileCheck %s --check-prefixes=CHECK,CDNA
// RUN: tilec-opt %S/../pipeline/gemm.mlir --tile-to-rocdl="target=gfx1201" | FileCheck %s --check-prefixes=CHECK,RDNA
// RUN: tilec-opt %S/../pipeline/gemm.mlir --tile-to-rocdl="target=gfx950" | FileCheck %s --check-prefix=DIRECT --implicit-check-not=llvm.fence
// RUN: tilec-opt %S/../pipeline/gemm.mlir --tile-to-rocdl="target=gfx90a" | tilec-opt | FileCheck %s --check-prefix=LOWERED

// LOWERED: llvm.func @gemm(
// LOWERED-NOT: {{ (tile|scf|arith|vector)\.[a-z_]+ [%"]}}

// Three stages take the shared memory of one, since the next tiles wait in registers.
// CHECK: llvm.func @gemm(
// CHECK-SAME: rocdl.kernel
// CHECK-SAME: shared_bytes\22: 16384
// CHECK-COUNT-2: {{llvm.load .* !llvm.ptr<1> -> vector<8xf16>|rocdl.raw.ptr.buffer.load}}
// CHECK: llvm.store {{.*}} vector<8xf16>, !llvm.ptr<3>
// CHECK: llvm.store {{.*}} vector<4xf16>, !llvm.ptr<3>
// CDNA-COUNT-2: rocdl.raw.ptr.buffer.load
// RDNA-COUNT-2: llvm.load {{.*}} !llvm.ptr<1> -> vector<8xf16>
// CHECK: rocdl.s.barrier
// CHECK: llvm.load {{.*}} !llvm.ptr<3>
// CDNA: rocdl.mfma.f32.16x16x16f16
// RDNA: rocdl.wmma.f32.16x16x16.f16
// CDNA: rocdl.raw.ptr.buffer.store
// RDNA: llvm.store {{.*}} vector<8xf16>, !llvm.ptr<1>

// With loads straight to LDS each stage has its memory. A trip leaves the 8 loads of the next in flight, at a barrier
// that waits for LDS alone, and LLVM is told that no read waits for them.
// DIRECT: shared_bytes\22: 49152
// DIRECT-COUNT-2: rocdl.raw.ptr.buffer.load.lds {{.*}}{alias_scopes = [#[[SCOPE:[a-z_0-9]+]]]}
// DIRECT: rocdl.s.waitcnt 3960
// DIRECT: rocdl.s.waitcnt 3952
// DIRECT: rocdl.s.waitcnt 49279
// DIRECT-NEXT: rocdl.s.barrier
// DIRECT-COUNT-2: rocdl.raw.ptr.buffer.load.lds
// DIRECT: rocdl.ds.read.tr16.b64 {{.*}}noalias_scopes = [#[[SCOPE]]]
// DIRECT: rocdl.mfma.f32.16x16x32.f16
