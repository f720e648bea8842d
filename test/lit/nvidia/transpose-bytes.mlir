// RUN: tilec-opt %s --tile-nvvm-transpose-bytes="target=sm_90a" | FileCheck %s
// RUN: tilec-opt %s --tile-nvvm-transpose-bytes="target=sm_89" | FileCheck %s --check-prefix=OLDER

// OLDER-NOT: nvvm

!x = !tile.buffer<32x16xi8, shared>
!wide = !tile.buffer<32x128xi8, shared>
!tall = !tile.buffer<112x32xi8, shared>
#swizzled = #tile.layout<32x128, offset = [128:1*d1, 32:1*d0], xor = [112, 3]>
!y = !tile.buffer<16x32xi8, shared>

func.func @kernels() {
  %c1 = arith.constant 1 : i32

  // CHECK-LABEL: tile.kernel "transposition"
  // CHECK: nvvm.ldmatrix {{.*}}layout = #nvvm.mma_layout<col>, num = 4
  // CHECK-COUNT-4: nvvm.prmt
  // CHECK: nvvm.stmatrix {{.*}}layout = #nvvm.mma_layout<row>
  // CHECK-NOT: tile.parallel
  tile.kernel "transposition" grid(%c1) threads 32 {
    %x = tile.alloc "x" : !x
    %y = tile.alloc "y" : !y
    tile.parallel (%i, %j) in [16, 32] {
      %byte = tile.load %x[%j, %i] : !x -> i8
      tile.store %byte, %y[%i, %j] : i8 -> !y
    }
  }

  // Two warps share seven columns of blocks, so the second has fewer. A swizzle costs a XOR, and no further address.
  // CHECK-LABEL: tile.kernel "swizzled"
  // CHECK-NOT: scf.for
  // CHECK: tile.address
  // CHECK: llvm.ptrtoint
  // CHECK: tile.address
  // CHECK-NOT: tile.address
  // CHECK-COUNT-3: nvvm.stmatrix
  // CHECK: scf.if
  // CHECK-NEXT: nvvm.ldmatrix
  tile.kernel "swizzled" grid(%c1) threads 64 {
    %x = tile.alloc "x" {layout = #swizzled, offset = 0} : !wide
    %y = tile.alloc "y" {offset = 4096} : !tall
    tile.parallel (%i, %j) in [112, 32] {
      %byte = tile.load %x[%j, %i] : !wide -> i8
      tile.store %byte, %y[%i, %j] : i8 -> !tall
    }
  }

  // CHECK-LABEL: tile.kernel "rolled"
  // CHECK: scf.for
  // CHECK: nvvm.ldmatrix
  tile.kernel "rolled" grid(%c1) threads 32 attributes {disabled = ["unrolled_transposition"]} {
    %x = tile.alloc "x" : !x
    %y = tile.alloc "y" : !y
    tile.parallel (%i, %j) in [16, 32] {
      %byte = tile.load %x[%j, %i] : !x -> i8
      tile.store %byte, %y[%i, %j] : i8 -> !y
    }
  }

  // CHECK-LABEL: tile.kernel "part_of_a_warp"
  // CHECK-NOT: nvvm
  tile.kernel "part_of_a_warp" grid(%c1) threads 48 {
    %x = tile.alloc "x" : !x
    %y = tile.alloc "y" : !y
    tile.parallel (%i, %j) in [16, 32] {
      %byte = tile.load %x[%j, %i] : !x -> i8
      tile.store %byte, %y[%i, %j] : i8 -> !y
    }
  }
  return
}
