// RUN: tilec-opt %s --tile-rocdl-memory="target=gfx90a" | FileCheck %s

func.func @spaces_and_scopes(%global: !llvm.ptr<1>, %shared: !llvm.ptr<3>, %x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: llvm.alloca {{.*}} -> !llvm.ptr<5>
    %slots = llvm.alloca %c1 x !llvm.array<4 x f32> : (i32) -> !llvm.ptr
    // CHECK: llvm.getelementptr {{.*}} -> !llvm.ptr<5>
    %slot = llvm.getelementptr %slots[%c1] : (!llvm.ptr, i32) -> !llvm.ptr, f32
    // CHECK: llvm.store {{.*}} !llvm.ptr<5>
    llvm.store %x, %slot : f32, !llvm.ptr
    // CHECK: syncscope("agent") monotonic {rocdl.ignore_denormal_mode, rocdl.no_fine_grained_memory, rocdl.no_remote_memory}
    %0 = llvm.atomicrmw fadd %global, %x syncscope("device") monotonic : !llvm.ptr<1>, f32
    // CHECK: syncscope("workgroup") monotonic :
    %1 = llvm.atomicrmw fadd %shared, %x syncscope("block") monotonic : !llvm.ptr<3>, f32
    // CHECK: llvm.fence syncscope("agent") release
    // CHECK-NEXT: scf.for
    llvm.fence syncscope("device") release
    scf.for %i = %c1 to %c1 step %c1 : i32 {
      // CHECK-NEXT: llvm.fence syncscope("workgroup") release
      // CHECK-NEXT: rocdl.s.waitcnt 49279
      // CHECK-NEXT: llvm.fence syncscope("agent") release
      // CHECK-NEXT: rocdl.s.waitcnt 49279
      // CHECK-NEXT: rocdl.s.waitcnt 3952
      llvm.fence syncscope("block") release
      llvm.fence syncscope("device") release
    }
  }
  return
}
