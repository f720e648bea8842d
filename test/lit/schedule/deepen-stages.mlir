// RUN: tilec-opt %s --tile-deepen-stages="target=sm_90a" | FileCheck %s

#one_each = #tile.layout<128, thread = [128:1*d0], slot = []>
#linear = #tile.layout<128, offset = [128:1*d0]>
!tensor = !tile.buffer<128xf32, global>
!tile = !tile.buffer<128xf32, shared>

func.func @kernels(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %p sizes [%c128] strides [%c1] : !tile.ptr to !tensor

  // A stage for every trip.
  // CHECK-LABEL: tile.kernel "small_grid"
  // CHECK: tile.num_stages = 5
  tile.kernel "small_grid" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #linear} : !tile
    scf.for %k = %c0 to %c5 step %c1 : i32 {
      tile.parallel (%i) in [128] attributes {layout = #one_each} {
        %v = tile.load %A[%i] : !tensor -> f32
        tile.store %v, %a[%i] : f32 -> !tile
      }
      %a0 = tile.load %a[%c0] : !tile -> f32
    } {tile.num_stages = 2}
  }

  // Other blocks may need the shared memory.
  // CHECK-LABEL: tile.kernel "run_time_grid"
  // CHECK: tile.num_stages = 2
  tile.kernel "run_time_grid" grid(%n) threads 128 {
    %a = tile.alloc "a" {layout = #linear} : !tile
    scf.for %k = %c0 to %c5 step %c1 : i32 {
      tile.parallel (%i) in [128] attributes {layout = #one_each} {
        %v = tile.load %A[%i] : !tensor -> f32
        tile.store %v, %a[%i] : f32 -> !tile
      }
      %a0 = tile.load %a[%c0] : !tile -> f32
    } {tile.num_stages = 2}
  }

  // Unrolling keeps more loads in flight than a stage in registers would.
  // CHECK-LABEL: tile.kernel "only_streams"
  // CHECK: tile.num_stages = 1
  tile.kernel "only_streams" grid(%n) threads 128 {
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i) in [128] attributes {layout = #one_each} {
        %v = tile.load %A[%i] : !tensor -> f32
      }
    } {tile.num_stages = 2}
  }
  return
}
