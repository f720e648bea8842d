// RUN: tilec-opt %s --tile-stage-stores="target=sm_90a" | FileCheck %s --check-prefixes=CHECK,TMA
// RUN: tilec-opt %s --tile-stage-stores="target=sm_80" | FileCheck %s --check-prefixes=CHECK,PLAIN

#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
#by_rows = #tile.layout<64x64, thread = [8:8*d1, 16:1*d0], slot = [8:1*d1, 4:16*d0]>

// CHECK-LABEL: @accumulator(
func.func @accumulator(%pC: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "accumulator" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf16, fragment>
    // TMA: %[[STAGING:.*]] = tile.alloc "C.staging"
    // TMA-NOT: tile.warp_private
    // TMA: %[[ALL_ROWS:.*]] = tile.slice %[[STAGING]]
    // TMA: tile.store %{{.*}}, %[[STAGING]][{{.*}}shared>
    // TMA: tile.copy %[[ALL_ROWS]] to {{.*}}instruction = "tma"} : !tile.buffer<64x64xf16, shared>
    // PLAIN: tile.store {{.*}}global>
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
      %e = tile.load %c[%i, %j] : !tile.buffer<64x64xf16, fragment> -> f16
      tile.store %e, %C[%i, %j] : f16 -> !tile.buffer<64x64xf16, global>
    }
  }
  return
}

// CHECK-LABEL: @in_a_loop_each_warp_stages_its_own(
func.func @in_a_loop_each_warp_stages_its_own(%pC: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "in_a_loop_each_warp_stages_its_own" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf16, fragment>
    // TMA: %[[STAGING:.*]] = tile.alloc "C.staging" {{.*}}tile.warp_private
    // TMA: %[[OWN_ROWS:.*]] = tile.slice %[[STAGING]]
    // TMA: tile.store %{{.*}}, %[[STAGING]][{{.*}}shared>
    // TMA: tile.copy %[[OWN_ROWS]] to {{.*}}instruction = "tma"} : !tile.buffer<16x64xf16, shared>
    // PLAIN: tile.store {{.*}}global>
    scf.for %k = %c1 to %c64 step %c1 : i32 {
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
        %e = tile.load %c[%i, %j] : !tile.buffer<64x64xf16, fragment> -> f16
        tile.store %e, %C[%i, %j] : f16 -> !tile.buffer<64x64xf16, global>
      }
    }
  }
  return
}

// CHECK-LABEL: @rows_up_to_an_end(
func.func @rows_up_to_an_end(%pC: !tile.ptr {tile.divisor = 16, tile.restrict}, %start: i32, %end: i32) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "rows_up_to_an_end" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf16, fragment>
    // TMA: %[[LAST_ROW_PASSES:.*]] = arith.cmpi slt
    // TMA: %[[NO_ROW_WRAPS:.*]] = arith.cmpi sle, %{{.*}}, %c2147483584_i32
    // TMA: %[[ENDS_INSIDE:.*]] = arith.andi %[[LAST_ROW_PASSES]], %[[NO_ROW_WRAPS]]
    // TMA: %[[STARTS_INSIDE:.*]] = arith.cmpi sge
    // TMA: %[[WHOLE:.*]] = arith.andi %[[ENDS_INSIDE]], %[[STARTS_INSIDE]]
    // TMA: scf.if %[[WHOLE]]
    // TMA: tile.copy {{.*}}instruction = "tma"
    // TMA-NEXT: else
    // CHECK: tile.store {{.*}}global>
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
      %row = arith.addi %start, %i : i32
      %inside = arith.cmpi slt, %row, %end : i32
      scf.if %inside {
        %e = tile.load %c[%i, %j] : !tile.buffer<64x64xf16, fragment> -> f16
        tile.store %e, %C[%row, %j] : f16 -> !tile.buffer<64x64xf16, global>
      }
    }
  }
  return
}

// CHECK-LABEL: @sums_as_one_block(
func.func @sums_as_one_block(%pC: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %one = arith.constant 1.0 : f32
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf32, global>
  tile.kernel "sums_as_one_block" grid(%c1) threads 128 attributes {disabled = ["warp_staging"]} {
    // TMA-NOT: tile.warp_private
    // TMA-COUNT-2: tile.copy {{.*}}combiner<add>{{.*}} : !tile.buffer<64x32xf32, shared>
    // PLAIN: tile.atomic<add>
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
      %old = tile.atomic<add> %one, %C[%i, %j] : f32 -> !tile.buffer<64x64xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @wide_stores_go_directly(
func.func @wide_stores_go_directly(%pC: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %hzero = arith.constant 0.0 : f16
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "wide_stores_go_directly" grid(%c1) threads 128 {
    // CHECK-NOT: staging
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #by_rows} {
      tile.store %hzero, %C[%i, %j] : f16 -> !tile.buffer<64x64xf16, global>
    }
  }
  return
}

// CHECK-LABEL: @disabled(
func.func @disabled(%pC: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %hzero = arith.constant 0.0 : f16
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "disabled" grid(%c1) threads 128 {
    // CHECK-NOT: staging
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator, disable_tma} {
      tile.store %hzero, %C[%i, %j] : f16 -> !tile.buffer<64x64xf16, global>
    }
  }
  return
}

// CHECK-LABEL: @read_back(
func.func @read_back(%pC: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %hzero = arith.constant 0.0 : f16
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "read_back" grid(%c1) threads 128 {
    // CHECK-NOT: staging
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
      tile.store %hzero, %C[%i, %j] : f16 -> !tile.buffer<64x64xf16, global>
    }
    tile.barrier
    %e = tile.load %C[%c0, %c0] : !tile.buffer<64x64xf16, global> -> f16
  }
  return
}
