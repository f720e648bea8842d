// RUN: tilec-opt %s --tile-nvvm-register-budgets="target=sm_90a" --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @honoured(
func.func @honoured() {
  %c1 = arith.constant 1 : i32
  tile.kernel "honoured" grid(%c1) threads 384 {
    tile.threads 0 to 128 {
      // CHECK: nvvm.setmaxregister decrease 40
      tile.register_budget 40
    }
    tile.threads 128 to 384 {
      // CHECK: nvvm.setmaxregister increase 232
      tile.register_budget 232
    }
  }
  return
}

// CHECK-LABEL: @more_than_the_pool(
func.func @more_than_the_pool() {
  %c1 = arith.constant 1 : i32
  tile.kernel "more_than_the_pool" grid(%c1) threads 384 {
    // CHECK-NOT: {{setmaxregister|tile.register_budget}}
    // expected-remark @below {{the register budgets are ignored: the warpgroups would hold 240 + 240 + 240}}
    tile.register_budget 240
  }
  return
}

// CHECK-LABEL: @conditional(
func.func @conditional(%flag: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "conditional" grid(%c1) threads 384 {
    // CHECK-NOT: {{setmaxregister|tile.register_budget}}
    scf.if %flag {
      // expected-remark @below {{each must be set once, by whole warpgroups}}
      tile.register_budget 40
    }
  }
  return
}
