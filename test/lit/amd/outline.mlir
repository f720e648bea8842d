// RUN: tilec-opt %s --split-input-file --verify-diagnostics --tile-rocdl-outline="target=gfx942" | FileCheck %s

// CHECK: llvm.module_flags [{{.*}}"amdhsa_code_object_version", 500 : i32>]
// CHECK: llvm.func @entry(%arg0: i32)
// CHECK-SAME: rocdl.flat_work_group_size = "512,512"
// CHECK-SAME: rocdl.kernel
// CHECK-SAME: rocdl.reqd_work_group_size = array<i32: 512, 1, 1>
// CHECK-SAME: rocdl.waves_per_eu = 4 : i32
// CHECK-SAME: tile.launch = {{.*}}1024
// CHECK: rocdl.workitem.id.x range <i32, 0, 512>
// CHECK: rocdl.workgroup.id.y
// CHECK-NOT: func.func
func.func @program(%n: i32) {
  %c3 = arith.constant 3 : i32
  tile.kernel "entry" grid(%n, %c3) threads 512 attributes {min_blocks_per_sm = 2, shared_bytes = 1024} {
    %thread = tile.thread_id
    %block = tile.block_id 1
    %sum = arith.addi %thread, %block : i32
    llvm.inline_asm has_side_effects "", "v,v" %sum, %n : (i32, i32) -> ()
  }
  return
}

// -----

func.func @op_that_was_not_lowered() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // expected-error @below {{'tile.barrier' is not supported on gfx942}}
    tile.barrier
  }
  return
}
