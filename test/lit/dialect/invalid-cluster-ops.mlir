// RUN: tilec-opt %s --split-input-file --verify-diagnostics

func.func @remote_arrival_after_moves(%b: !tile.buffer<1xi64, mbarrier>, %i: i32) {
  // expected-error @below {{can arrive after moves only for each thread, and in its own block}}
  tile.mbarrier_arrive %b[%i] in %i {after_moves} : !tile.buffer<1xi64, mbarrier>
  return
}

// -----

func.func @remote_store_to_a_fragment(%f: !tile.buffer<4xi32, fragment>, %i: i32) {
  // expected-error @below {{needs a shared buffer}}
  tile.remote_store %i, %f[%i] in %i : i32 -> !tile.buffer<4xi32, fragment>
  return
}

// -----

func.func @multicast_store(%s: !tile.buffer<4xi32, shared>, %g: !tile.buffer<4xi32, global>) {
  // expected-error @below {{can multicast only a load that does not arrive}}
  tile.bulk_copy %s to %g {multicast = 3} : !tile.buffer<4xi32, shared> to !tile.buffer<4xi32, global>
  return
}
