// RUN: tilec-opt %s --tile-assign-roles="target=sm_100a" --tile-nvvm-move-to-tmem="target=sm_100a" \
// RUN:   --tile-nvvm-assign-issuer="target=sm_100a" --tile-nvvm-assign-correction="target=sm_100a" \
// RUN:   --verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: tilec-opt %t --tile-expand-schedule="target=sm_100a" | FileCheck %s --check-prefix=EXPANDED

#panel = #tile.layout<128x16, offset = [16:1*d1, 128:1*d0], xor = [8, 3]>
#narrow = #tile.layout<64x16, offset = [16:1*d1, 64:1*d0], xor = [8, 3]>
#rows = #tile.layout<128x64, thread = [128:1*d0], slot = [64:1*d1]>
#vector = #tile.layout<128, thread = [128:1*d0], slot = []>
!tensor = !tile.buffer<128x16xf16, global>
!a = !tile.buffer<128x16xf16, shared>
!b = !tile.buffer<64x16xf16, shared>
!sums = !tile.buffer<128x64xf32, fragment>
!vector = !tile.buffer<128xf32, fragment>

func.func @kernels(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %true = arith.constant true
  %A = tile.tensor "A" %p sizes [%n, %c16] strides [%c16, %c1] : !tile.ptr to !tensor

  // The sums go to tensor memory once. The factors pass through shared memory to a role that applies them in strips.
  // CHECK-LABEL: tile.kernel "rescaled" {{.*}}#tile.role<name = "correction", threads = 128>
  // CHECK-DAG: %[[PASSED:.*]] = tile.alloc "r.passed" {{.*}}versions = 2
  // CHECK-DAG: %[[STRIP:.*]] = tile.alloc "c.strip" {{.*}}!tile.buffer<128x32xf32, fragment>
  // CHECK-DAG: %[[HOME:.*]] = tile.alloc "c" {{.*}}tmem>
  // CHECK: tile.tmem_copy %[[SUMS:.*]] to %[[HOME]]
  // CHECK-NEXT: scf.for
  // CHECK: tile.store %{{.*}}, %[[PASSED]]
  // CHECK-COUNT-2: tile.tmem_copy %[[STRIP]] to {{.*}}role = "correction"
  // CHECK-NEXT: tile.gemm {{.*}} into %[[HOME]]
  // CHECK-NEXT: } {tile.num_stages
  // CHECK-NEXT: tile.tmem_copy %[[HOME]] to %[[SUMS]]
  // That role owns the sums, and lends them to the gemm without the program's threads.
  // EXPANDED-LABEL: tile.kernel "rescaled"
  // EXPANDED: %[[FACTORS:.*]] = tile.pipeline<ring> "r.passed" depth 2
  // EXPANDED: tile.threads 128 to 256
  // EXPANDED: scf.for
  // EXPANDED: tile.pipeline_wait %[[FACTORS]]
  // EXPANDED: tile.pipeline_release %[[FACTORS]]
  // EXPANDED: tile.pipeline_commit %[[LOAN:[0-9]+]]
  // EXPANDED-NEXT: tile.pipeline_acquire %[[LOAN]]
  // EXPANDED: tile.threads 0 to 128
  // EXPANDED-NOT: %[[LOAN]]
  // EXPANDED: tile.pipeline_commit %[[FACTORS]]
  // EXPANDED-NOT: %[[LOAN]]
  // EXPANDED-LABEL: tile.kernel "reads_a_tile"
  tile.kernel "rescaled" grid(%c1) threads 128 attributes {min_blocks_per_sm = 1} {
    %a = tile.alloc "a" {layout = #panel} : !a
    %b = tile.alloc "b" {layout = #narrow} : !b
    %s = tile.alloc "s" {layout = #rows} : !sums
    %c = tile.alloc "c" {layout = #rows} : !sums
    %r = tile.alloc "r" {layout = #vector} : !vector
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !a
      tile.gemm %a, %b into %s clear %true {instruction = "tcgen05", tile.home = 0, transpose_b} : !a, !b into !sums
      tile.parallel (%i) in [128] attributes {layout = #vector} {
        %first = tile.load %s[%i, %c0] : !sums -> f32
        tile.store %first, %r[%i] : f32 -> !vector
      }
      tile.parallel (%i, %j) in [128, 64] attributes {layout = #rows} {
        %sum = tile.load %c[%i, %j] : !sums -> f32
        %factor = tile.load %r[%i] : !vector -> f32
        %scaled = arith.mulf %sum, %factor : f32
        tile.store %scaled, %c[%i, %j] : f32 -> !sums
      }
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 1, transpose_b} : !a, !b into !sums
    } {tile.num_stages = 2}
  }

  // CHECK-LABEL: tile.kernel "reads_a_tile" {{.*}}<name = "issuer", threads = 1>]
  tile.kernel "reads_a_tile" grid(%c1) threads 128 attributes {min_blocks_per_sm = 1} {
    %a = tile.alloc "a" {layout = #panel} : !a
    %b = tile.alloc "b" {layout = #narrow} : !b
    %s = tile.alloc "s" {layout = #rows} : !sums
    %c = tile.alloc "c" {layout = #rows} : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !a
      tile.gemm %a, %b into %s clear %true {instruction = "tcgen05", tile.home = 0, transpose_b} : !a, !b into !sums
      tile.parallel (%i, %j) in [128, 64] attributes {layout = #rows} {
        %score = tile.load %s[%i, %j] : !sums -> f32
        tile.store %score, %c[%i, %j] : f32 -> !sums
      }
      // expected-remark-re @below {{no correction role updates 'c': {{.*}} reads 's', which is no vector in registers}}
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 1, transpose_b} : !a, !b into !sums
    } {tile.num_stages = 2}
  }
  return
}
