// RUN: tilec-opt %s --tile-to-nvvm="target=sm_100a" \
// RUN:   | FileCheck %s --implicit-check-not=cta_1 --implicit-check-not=nvvm.mma.sync --implicit-check-not=nvvm.cp.async.bulk.tensor.shared

// A program with no word of Blackwell in it. Both blocks have started before either allocates.
// CHECK: llvm.func @gemm({{.*}}cluster\22: [2, 1, 1]
// CHECK: nvvm.cluster.wait
// CHECK: nvvm.tcgen05.alloc {{.*}}<cta_2>
// CHECK: nvvm.tcgen05.relinquish_alloc_permit {{.*}}<cta_2>
// CHECK: nvvm.cluster.wait
// A takes one box, and half of B takes two.
// CHECK-COUNT-3: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}}<cta_2>
// CHECK: nvvm.tcgen05.mma {{.*}}<cta_2>
// CHECK-COUNT-2: nvvm.tcgen05.commit {{.*}} multicast_mask {{.*}}<cta_2>
// CHECK: nvvm.tcgen05.ld
// CHECK: nvvm.mbarrier.arrive {{.*}} !llvm.ptr<7>
// CHECK: nvvm.cluster.wait
// CHECK: nvvm.tcgen05.dealloc {{.*}}<cta_2>

!matrix = !tile.buffer<512x512xf16, global>
!a_window = !tile.buffer<128x64xf16, global>
!b_window = !tile.buffer<64x256xf16, global>
!c_window = !tile.buffer<128x256xf16, global>
!a = !tile.buffer<128x64xf16, shared>
!b = !tile.buffer<64x256xf16, shared>
!c = !tile.buffer<128x256xf32, fragment>

func.func @program(%pa: !tile.ptr {tile.divisor = 16, tile.restrict}, %pb: !tile.ptr {tile.divisor = 16, tile.restrict},
                   %pc: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %pa sizes [%c512, %c512] strides [%c512, %c1] : !tile.ptr to !matrix
  %B = tile.tensor "B" %pb sizes [%c512, %c512] strides [%c512, %c1] : !tile.ptr to !matrix
  %C = tile.tensor "C" %pc sizes [%c512, %c512] strides [%c512, %c1] : !tile.ptr to !matrix
  tile.kernel "gemm" grid(%c4) threads 256 {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !c
    %block = tile.block_id 0
    %row = arith.muli %block, %c128 : i32
    tile.fill %zero, %c : f32 -> !c
    scf.for %k = %c0 to %c512 step %c64 : i32 {
      %left = tile.slice %A[%row, %k] : !matrix to !a_window
      tile.copy %left to %a : !a_window to !a
      %right = tile.slice %B[%k, %c0] : !matrix to !b_window
      tile.copy %right to %b : !b_window to !b
      tile.gemm %a, %b into %c : !a, !b into !c
    } {tile.num_stages = 3}
    %result = tile.slice %C[%row, %c0] : !matrix to !c_window
    tile.copy %c to %result : !c to !c_window
  }
  return
}
