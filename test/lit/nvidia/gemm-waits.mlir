// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_90a" | FileCheck %s

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
!tile = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>

func.func @kernels() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c32 = arith.constant 32 : i32

  // The special functions outlast the second gemm, so the wait for that comes ahead of them.
  // CHECK-LABEL: tile.kernel "long"
  // CHECK: arith.negf
  // CHECK: nvvm.pmevent
  // CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 0
  // CHECK: math.exp2
  // CHECK-NOT: nvvm.wgmma.wait
  tile.kernel "long" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" {layout = #accumulator} : !sums
    %d = tile.alloc "d" {layout = #accumulator} : !sums
    tile.gemm %a, %a into %c {asynchronous, instruction = "wgmma"} : !tile, !tile into !sums
    tile.gemm %a, %a into %d {asynchronous, instruction = "wgmma"} : !tile, !tile into !sums
    tile.gemm_wait 1
    scf.for %i = %c0 to %c32 step %c1 : i32 {
      %x = tile.load_slot %c[%i] : !sums -> f32
      %y = arith.negf %x : f32
      tile.store_slot %y, %c[%i] : f32 -> !sums
    }
    scf.for %i = %c0 to %c32 step %c1 : i32 {
      %x = tile.load_slot %c[%i] : !sums -> f32
      %y = math.exp2 %x : f32
      tile.store_slot %y, %c[%i] : f32 -> !sums
    }
    tile.gemm_wait 0
  }

  // CHECK-LABEL: tile.kernel "short"
  // CHECK: math.exp2
  // CHECK: nvvm.pmevent
  // CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 0
  tile.kernel "short" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile
    %c = tile.alloc "c" {layout = #accumulator} : !sums
    %d = tile.alloc "d" {layout = #accumulator} : !sums
    tile.gemm %a, %a into %c {asynchronous, instruction = "wgmma"} : !tile, !tile into !sums
    tile.gemm %a, %a into %d {asynchronous, instruction = "wgmma"} : !tile, !tile into !sums
    tile.gemm_wait 1
    scf.for %i = %c0 to %c32 step %c1 : i32 {
      %x = tile.load_slot %c[%i] : !sums -> f32
      %y = arith.negf %x : f32
      tile.store_slot %y, %c[%i] : f32 -> !sums
    }
    scf.for %i = %c0 to %c8 step %c1 : i32 {
      %x = tile.load_slot %c[%i] : !sums -> f32
      %y = math.exp2 %x : f32
      tile.store_slot %y, %c[%i] : f32 -> !sums
    }
    tile.gemm_wait 0
  }

  // What is made from the old result is ready before C++ multiplies into it again.
  // CHECK-LABEL: tile.kernel "foreign"
  // CHECK: arith.negf
  // CHECK: llvm.inline_asm {{.*}}"=f,0"
  // CHECK: tile.call "multiply"
  tile.kernel "foreign" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !sums
    %d = tile.alloc "d" {layout = #accumulator} : !sums
    scf.for %i = %c0 to %c32 step %c1 : i32 {
      %x = tile.load_slot %c[%i] : !sums -> f32
      %y = arith.negf %x : f32
      tile.store_slot %y, %d[%i] : f32 -> !sums
    }
    tile.call "multiply"(%c) at [%c0, %c0] writes(%c : !sums) {by_engine, signature = ["void", "float32*"]}
        : (!sums) -> ()
  }
  return
}
