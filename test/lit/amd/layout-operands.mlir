// RUN: tilec-opt %s --tile-rocdl-layout-operands="target=gfx942" | FileCheck %s

!operand = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>

func.func @only_operands_with_no_layout_are_swizzled() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 256 {
    // Rows of 128 bytes all start in one bank. A phase reads four rows at each of two neighbouring 16-byte pieces.
    // CHECK: tile.alloc "a" {layout = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [48, 2]>}
    %a = tile.alloc "a" : !operand
    // CHECK: tile.alloc "annotated" {layout = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>}
    %b = tile.alloc "annotated" {layout = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>} : !operand
    // CHECK: tile.alloc "other" :
    %other = tile.alloc "other" : !operand
    // CHECK: tile.alloc "viewed" :
    %viewed = tile.alloc "viewed" : !operand
    %flat = tile.view %viewed : !operand to !tile.buffer<4096xf16, shared>
    %c = tile.alloc "c" : !sums
    tile.gemm %a, %b into %c {instruction = "mfma", transpose_b} : !operand, !operand into !sums
    tile.gemm %a, %viewed into %c {instruction = "mfma"} : !operand, !operand into !sums
  }
  return
}
