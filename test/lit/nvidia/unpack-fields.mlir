// RUN: tilec-opt %s --tile-nvvm-unpack-fields="target=sm_90a" | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: tilec-opt %s --tile-nvvm-unpack-fields="target=sm_100a" | FileCheck %s --check-prefixes=CHECK,BLACKWELL

#operand = #tile.layout<8x32, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 4:8*d1]>
!bytes = !tile.buffer<8x16xui8, shared>
!fp4 = !tile.buffer<8x32xf4E2M1FN, shared>
!halves = !tile.buffer<8x32xf16, fragment>

func.func @kernels(%some: i32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c4 = arith.constant 4 : i32
  %c15 = arith.constant 15 : i32
  %eight = arith.constant 8.0 : f16

  // The halves get the mask 0x00F0000F and the exponents of 64 and 1024.
  // CHECK-LABEL: tile.kernel "nibbles"
  // CHECK: llvm.load {{.*}} -> vector<4xi32>
  // CHECK: nvvm.prmt
  // CHECK: arith.constant 15728655
  // CHECK-NEXT: arith.constant 1409311744
  // CHECK-NEXT: llvm.inline_asm "lop3.b32
  // CHECK: tile.parallel
  // CHECK-NEXT: tile.load {{.*}}fragment>
  // CHECK-NEXT: tile.load {{.*}}fragment>
  // CHECK-NEXT: arith.subf
  // CHECK-NEXT: tile.store
  tile.kernel "nibbles" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !bytes
    %w = tile.alloc "w" {layout = #operand} : !halves
    tile.parallel (%i, %j) in [8, 32] attributes {layout = #operand} {
      %column = arith.divui %j, %c2 : i32
      %byte = tile.load %a[%i, %column] : !bytes -> i8
      %wide = arith.extui %byte : i8 to i32
      %odd = arith.remui %j, %c2 : i32
      %shift = arith.muli %odd, %c4 : i32
      %moved = arith.shrui %wide, %shift : i32
      %code = arith.andi %moved, %c15 : i32
      %float = arith.sitofp %code : i32 to f16
      %weight = arith.subf %float, %eight : f16
      tile.store %weight, %w[%i, %j] : f16 -> !halves
    }
  }

  // CHECK-LABEL: tile.kernel "fp4"
  // HOPPER: llvm.inline_asm "fma.rn.f16x2
  // HOPPER-NOT: tile.decode
  // BLACKWELL: tile.decode
  tile.kernel "fp4" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !fp4
    %w = tile.alloc "w" {layout = #operand} : !halves
    tile.parallel (%i, %j) in [8, 32] attributes {layout = #operand} {
      %code = tile.load %a[%i, %j] : !fp4 -> i8
      %float = "tile.decode"(%code) {format = f4E2M1FN} : (i8) -> f32
      %weight = arith.truncf %float : f32 to f16
      tile.store %weight, %w[%i, %j] : f16 -> !halves
    }
  }

  // CHECK-LABEL: tile.kernel "unknown_shift"
  // CHECK-NOT: nvvm
  tile.kernel "unknown_shift" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !bytes
    %w = tile.alloc "w" {layout = #operand} : !halves
    tile.parallel (%i, %j) in [8, 32] attributes {layout = #operand} {
      %column = arith.divui %j, %c2 : i32
      %byte = tile.load %a[%i, %column] : !bytes -> i8
      %wide = arith.extui %byte : i8 to i32
      %shift = arith.addi %j, %some : i32
      %moved = arith.shrui %wide, %shift : i32
      %code = arith.andi %moved, %c15 : i32
      %weight = arith.sitofp %code : i32 to f16
      tile.store %weight, %w[%i, %j] : f16 -> !halves
    }
  }
  return
}
