// RUN: tilec-opt %s --split-input-file --verify-diagnostics --tile-check-sizes="target=sm_80" --tile-check-unrolling="target=sm_80"

func.func @too_many_elements(%one: i32) {
  tile.kernel "k" grid(%one) threads 32 {
    %largest = tile.alloc "largest" : !tile.buffer<1024x1024xf32, fragment>
    // expected-error @below {{this tile has 1049600 elements, and the limit is 1048576}}
    %larger = tile.alloc "larger" : !tile.buffer<1024x1025xf32, shared>
  }
  return
}

// -----

func.func @too_high_a_rank(%one: i32) {
  tile.kernel "k" grid(%one) threads 32 {
    // expected-error @below {{this tile has rank 9, and the limit is 8}}
    %deep = tile.alloc "deep" : !tile.buffer<2x2x2x2x2x2x2x2x2xf32, shared>
  }
  return
}

// -----

func.func @too_much_unrolling(%one: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c1000 = arith.constant 1000 : i32
  tile.kernel "k" grid(%one) threads 32 {
    scf.for %i = %c0 to %c1000 step %c1 : i32 {
      scf.for %j = %c0 to %c1000 step %c1 : i32 {
      } {tile.unroll}
    }
    // expected-error @below {{this code unrolls to 2002000 operations, and the limit is 500000}}
    scf.for %i = %c0 to %c1000 step %c1 : i32 {
      scf.for %j = %c0 to %c1000 step %c1 : i32 {
      } {tile.unroll}
    } {tile.unroll}
  }
  return
}
