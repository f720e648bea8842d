// RUN: tilec-opt %s --tile-drop-guards="target=sm_90a" | FileCheck %s

!tensor = !tile.buffer<?xf32, global>

// CHECK-LABEL: @guards(
func.func @guards(%address: !tile.ptr, %n: i32, %fewer: i32, %v: f32) {
  %c1 = arith.constant 1 : i32
  %C = tile.tensor "C" %address sizes [%n] strides [%c1] : !tile.ptr to !tensor
  tile.kernel "guards" grid(%c1) threads 32 {
    %short = tile.alloc "short" : !tile.buffer<8xf32, shared>
    // CHECK: arith.cmpi
    // CHECK-NEXT: tile.store
    tile.parallel (%i) in [64] {
      %inside = arith.cmpi slt, %i, %n : i32
      scf.if %inside {
        tile.store %v, %C[%i] : f32 -> !tensor
      }
    }
    // CHECK-COUNT-3: scf.if
    tile.parallel (%i) in [64] {
      %not_the_size = arith.cmpi slt, %i, %fewer : i32
      scf.if %not_the_size {
        tile.store %v, %C[%i] : f32 -> !tensor
      }
      %inside = arith.cmpi slt, %i, %n : i32
      scf.if %inside {
        %guarded_too = tile.load %short[%i] : !tile.buffer<8xf32, shared> -> f32
        tile.store %guarded_too, %C[%i] : f32 -> !tensor
      }
      scf.if %inside {
        %written_by_another = tile.load %C[%fewer] : !tensor -> f32
        tile.store %written_by_another, %C[%i] : f32 -> !tensor
      }
    }
  }
  // CHECK: tile.kernel "unchecked"
  // CHECK: scf.if
  tile.kernel "unchecked" grid(%c1) threads 32 attributes {disabled = ["bounds_guards"]} {
    tile.parallel (%i) in [64] {
      %inside = arith.cmpi slt, %i, %n : i32
      scf.if %inside {
        tile.store %v, %C[%i] : f32 -> !tensor
      }
    }
  }
  return
}
