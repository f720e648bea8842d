// RUN: tilec-opt %s --tile-nvvm-outline="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @entry(
func.func @entry(%n: i32) {
  %c3 = arith.constant 3 : i32
  tile.kernel "entry" grid(%n, %c3) threads 256 attributes {shared_bytes = 1024} {
    %tid = tile.thread_id
    // CHECK-SAME: %[[N:[^:]*]]: i32)
    // CHECK-SAME: nvvm.kernel
    // CHECK-SAME: nvvm.reqntid = array<i32: 256>
    // CHECK-SAME: tile.launch = {{.*}}1024
    // CHECK-DAG: nvvm.read.ptx.sreg.tid.x
    // CHECK-DAG: nvvm.read.ptx.sreg.ctaid.y
    // CHECK: llvm.return
    // CHECK-NOT: func.func
    %by = tile.block_id 1
    %sum = arith.addi %tid, %by : i32
    nvvm.barrier id = %sum number_of_threads = %n
  }
  return
}

// -----

// CHECK-LABEL: @tensor_map(
func.func @tensor_map(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "tensor_map" grid(%c1) threads 128 {
    // CHECK-SAME: llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant
    %map = tile.descriptor %A box [64, 64] panel 128 : !tile.buffer<64x64xf16, global> -> !llvm.ptr
    // CHECK: llvm.inline_asm {{.*}}prefetch.tensormap{{.*}} %arg0
    // CHECK: nvvm.prefetch tensormap, %arg0
    nvvm.prefetch tensormap, %map : !llvm.ptr
  }
  return
}

// -----

func.func @grid_that_the_host_cannot_compute(%x: f32) {
  %blocks = arith.fptosi %x : f32 to i32
  // expected-error @below {{the grid must be integer arithmetic}}
  tile.kernel "kernel" grid(%blocks) threads 128 {
  }
  return
}

// -----

func.func @op_that_was_not_lowered() {
  %c1 = arith.constant 1 : i32
  tile.kernel "op_that_was_not_lowered" grid(%c1) threads 128 {
    // expected-error @below {{'tile.barrier' is not supported on sm_90a}}
    tile.barrier
  }
  return
}

// -----

// Equal ops share a parameter, and the launch must wait for the previous user of its memory.
// CHECK-LABEL: @workspaces(
// CHECK-SAME: %[[FLAGS:[^:]*]]: !llvm.ptr<1> {llvm.align = 256 : i64}, %[[SUMS:[^:]*]]: !llvm.ptr<1> {llvm.align = 256 : i64})
// CHECK-SAME: bytes\22: 4, \22zeroed\22: true}, {\22bytes\22: 1048576, \22zeroed\22: false}]
// CHECK-SAME: dependent\22: false
func.func @workspaces() {
  %c1 = arith.constant 1 : i32
  tile.kernel "workspaces" grid(%c1) threads 128 attributes {dependent} {
    %flags = tile.workspace 4 {zeroed}
    %sums = tile.workspace 1048576
    %again = tile.workspace 4 {zeroed}
    // CHECK: unrealized_conversion_cast %[[FLAGS]], %[[SUMS]], %[[FLAGS]]
    %all = builtin.unrealized_conversion_cast %flags, %sums, %again : !tile.ptr, !tile.ptr, !tile.ptr to !llvm.ptr<1>
    llvm.store %c1, %all : i32, !llvm.ptr<1>
  }
  return
}

// -----

func.func @too_many_zeros() {
  %c1 = arith.constant 1 : i32
  tile.kernel "kernel" grid(%c1) threads 128 {
    // expected-error @below {{a zeroed workspace has at most 32768 bytes, not 32772}}
    %flags = tile.workspace 32772 {zeroed}
    %address = builtin.unrealized_conversion_cast %flags : !tile.ptr to !llvm.ptr<1>
  }
  return
}

// -----

// The first 128 threads are launched twice. Those of the second team, and all after them, count 128 lower.
// CHECK-LABEL: @teams(
func.func @teams(%n: i32) {
  tile.kernel "teams" grid(%n) threads 256 attributes {team_threads = 128} {
    // CHECK-SAME: nvvm.reqntid = array<i32: 384>
    // CHECK: nvvm.read.ptx.sreg.tid.x
    // CHECK: %[[OWN:.*]] = arith.select
    // CHECK: %[[TEAM:.*]] = nvvm.shfl.sync
    // CHECK: nvvm.barrier id = %[[TEAM]] number_of_threads = %[[OWN]]
    %tid = tile.thread_id
    %team = tile.team_id
    nvvm.barrier id = %team number_of_threads = %tid
  }
  return
}
