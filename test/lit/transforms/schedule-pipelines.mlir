// RUN: tilec-opt %s --tile-schedule-pipelines="target=sm_90a" --verify-diagnostics | FileCheck %s

#one_each = #tile.layout<128, thread = [128:1*d0], slot = []>
#linear = #tile.layout<128, offset = [128:1*d0]>

// CHECK-LABEL: @bulk_load(
func.func @bulk_load(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "bulk_load" grid(%c1) threads 128 {
    // CHECK: tile.alloc "a" {{.*}}versions = 3
    %a = tile.alloc "a" {layout = #linear} : !tile.buffer<128xf32, shared>
    scf.for %k = %c0 to %n step %c1 : i32 {
      // CHECK: tile.copy {{.*}}stages = 3
      tile.copy %A to %a {instruction = "tma"} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
      %e = tile.load %a[%k] : !tile.buffer<128xf32, shared> -> f32
    } {tile.num_stages = 3}
  }
  return
}

// CHECK-LABEL: @loop_of_loads(
func.func @loop_of_loads(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "loop_of_loads" grid(%c1) threads 128 {
    // CHECK: tile.alloc "a" {{.*}}versions = 2
    %a = tile.alloc "a" {layout = #linear} : !tile.buffer<128xf32, shared>
    scf.for %k = %c0 to %n step %c1 : i32 {
      // CHECK: tile.parallel {{.*}}stages = 2
      tile.parallel (%i) in [128] attributes {layout = #one_each} {
        %e = tile.load %A[%i] : !tile.buffer<128xf32, global> -> f32
        tile.store %e, %a[%i] : f32 -> !tile.buffer<128xf32, shared>
      }
      %e = tile.load %a[%k] : !tile.buffer<128xf32, shared> -> f32
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @source_is_written_in_the_loop(
func.func @source_is_written_in_the_loop(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "source_is_written_in_the_loop" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK-NOT: versions
    %a = tile.alloc "a" {layout = #linear} : !tile.buffer<128xf32, shared>
    scf.for %k = %c0 to %n step %c1 : i32 {
      // expected-remark @below {{the load of 'a' is not pipelined: the kernel may write 'A'}}
      tile.parallel (%i) in [128] attributes {layout = #one_each} {
        %e = tile.load %A[%i] : !tile.buffer<128xf32, global> -> f32
        tile.store %e, %a[%i] : f32 -> !tile.buffer<128xf32, shared>
      }
      %e = tile.load %a[%k] : !tile.buffer<128xf32, shared> -> f32
      tile.store %e, %A[%tid] : f32 -> !tile.buffer<128xf32, global>
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @value_crosses_iterations(
func.func @value_crosses_iterations(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "value_crosses_iterations" grid(%c1) threads 128 {
    // CHECK-NOT: versions
    %a = tile.alloc "a" {layout = #linear} : !tile.buffer<128xf32, shared>
    scf.for %k = %c0 to %n step %c1 : i32 {
      %previous = tile.load %a[%k] : !tile.buffer<128xf32, shared> -> f32
      // expected-remark @below {{'a' is not overwritten in full before each use}}
      tile.parallel (%i) in [128] attributes {layout = #one_each} {
        %e = tile.load %A[%i] : !tile.buffer<128xf32, global> -> f32
        tile.store %e, %a[%i] : f32 -> !tile.buffer<128xf32, shared>
      }
    } {tile.num_stages = 2}
  }
  return
}
