// RUN: tilec-opt %s --tile-cpu-integers="target=cpu" | FileCheck %s

func.func @traps_and_saturation(%a: i32, %b: i32, %x: f32, %byte: i8) {
  %c3 = arith.constant 3 : i32
  // CHECK: arith.divsi %arg0, %c3_i32
  %safe = arith.divsi %a, %c3 : i32
  // CHECK: arith.constant -2147483648
  // CHECK: %[[DIVISOR:.*]] = arith.select %{{.*}}, %c1_i32, %arg1
  // CHECK: arith.remsi %arg0, %[[DIVISOR]]
  %risky = arith.remsi %a, %b : i32
  // CHECK: arith.fptosi %arg2
  // CHECK: arith.cmpf oge
  // CHECK: %[[LARGEST:.*]] = arith.constant 2147483647
  // CHECK: arith.select %{{.*}}, %[[LARGEST]]
  %whole = arith.fptosi %x : f32 to i32
  // CHECK-COUNT-4: arith.muli
  %dot = tile.dot [%byte, %byte, %byte, %byte], [%byte, %byte, %byte, %byte], %a : [i8, i8, i8, i8], [i8, i8, i8, i8], i32
  return
}
