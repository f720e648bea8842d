// RUN: tilec-opt %s --split-input-file --verify-diagnostics --tile-cpu-simplify-control="target=cpu" | FileCheck %s

// CHECK-LABEL: @ranges_counts_and_results(
func.func @ranges_counts_and_results(%c: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK: %[[RESULT:.*]] = tile.alloc "result"
    // CHECK: %[[COUNT:.*]] = tile.alloc "count" {{.*}}: !tile.buffer<1xi32, shared>
    // CHECK: arith.cmpi sge, %{{.*}}, %c32_i32
    // CHECK: arith.cmpi slt, %{{.*}}, %c64_i32
    // CHECK: scf.if
    // CHECK-NEXT: tile.barrier
    tile.threads 32 to 64 {
      tile.warp_barrier
    }
    // CHECK: tile.atomic<add> %{{.*}}, %[[COUNT]]
    // CHECK: %[[N:.*]] = tile.load %[[COUNT]]
    %n = tile.block_count %c
    // CHECK: scf.if %arg0 {
    // CHECK: tile.store %[[N]], %[[RESULT]]
    // CHECK: } else {
    // CHECK: tile.store %c1_i32, %[[RESULT]]
    %r = scf.if %c -> i32 {
      tile.print "here"
      scf.yield %n : i32
    } else {
      scf.yield %c1 : i32
    }
  }
  return
}

// -----

func.func @carried_value() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // expected-error @+1 {{must keep its values in buffers}}
    %r = scf.for %i = %c1 to %c1 step %c1 iter_args(%x = %c1) -> i32 : i32 {
      scf.yield %i : i32
    }
  }
  return
}
