// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_90a" | FileCheck %s

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
#a_operand = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>

// CHECK-LABEL: @shared_operands(
func.func @shared_operands() {
  %c1 = arith.constant 1 : i32
  tile.kernel "shared_operands" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: nvvm.wgmma.fence.aligned
    // CHECK: nvvm.wgmma.mma_async {{.*}}<m = 64, n = 64, k = 16>, D[<f32>, <one>], A[<f16>, <one>, <row>], B[<f16>, <one>, <row>]
    // CHECK: nvvm.wgmma.commit.group.sync.aligned
    // CHECK: nvvm.wgmma.wait.group.sync.aligned 0
    tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @transposed(
func.func @transposed() {
  %c1 = arith.constant 1 : i32
  tile.kernel "transposed" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xbf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: nvvm.wgmma.mma_async {{.*}}A[<bf16>, <one>, <col>], B[<bf16>, <one>, <col>]
    tile.gemm %a, %a into %c {instruction = "wgmma", transpose_a, transpose_b} : !tile.buffer<64x64xbf16, shared>, !tile.buffer<64x64xbf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @a_in_registers(
func.func @a_in_registers() {
  %c1 = arith.constant 1 : i32
  tile.kernel "a_in_registers" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #a_operand} : !tile.buffer<64x64xf16, fragment>
    %b = tile.alloc "b" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {{.*}}, {$64, $65, $66, $67}, $68, p, 1, 1, 1;
    tile.gemm %a, %b into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, fragment>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @first_step_clears(
func.func @first_step_clears() {
  %c1 = arith.constant 1 : i32
  %true = arith.constant true
  tile.kernel "first_step_clears" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: nvvm.wgmma.mma_async {{.*}}D[<f32>, <zero>]
    // CHECK: nvvm.wgmma.mma_async {{.*}}D[<f32>, <one>]
    tile.gemm %a, %a into %c clear %true {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @cleared_at_run_time(
func.func @cleared_at_run_time(%flag: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "cleared_at_run_time" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: arith.xori %arg0
    // CHECK: setp.ne.b32 p{{.*}} wgmma.mma_async
    tile.gemm %a, %a into %c clear %flag {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @integers(
func.func @integers() {
  %c1 = arith.constant 1 : i32
  tile.kernel "integers" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #tile.layout<64x128, offset = [128:1*d1, 64:1*d0], xor = [112, 3]>} : !tile.buffer<64x128xi8, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xi32, fragment>
    // CHECK: wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8
    tile.gemm %a, %a into %c {instruction = "wgmma", transpose_b} : !tile.buffer<64x128xi8, shared>, !tile.buffer<64x128xi8, shared> into !tile.buffer<64x64xi32, fragment>
  }
  return
}

// CHECK-LABEL: @asynchronous(
func.func @asynchronous() {
  %c1 = arith.constant 1 : i32
  tile.kernel "asynchronous" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: nvvm.wgmma.commit.group
    // CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 1
    tile.gemm %a, %a into %c {instruction = "wgmma", asynchronous} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    tile.gemm_wait 1
  }
  return
}
