// RUN: tilec-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{unknown scope 'texture'}}
func.func private @f(!tile.buffer<4xf32, texture>)

// -----

// expected-error @below {{a buffer holds integers or floats, not 'index'}}
func.func private @f(!tile.buffer<4xindex, shared>)

// -----

// expected-error @below {{only a global buffer may have a dynamic or empty extent}}
func.func private @f(!tile.buffer<?xf32, shared>)

// -----

// expected-error @below {{expected a dimension such as d0}}
module attributes {tile.case = #tile.layout<4, offset = [4:1*x0]>} {}

// -----

// expected-error @below {{unknown layout field 'lane'}}
module attributes {tile.case = #tile.layout<4, lane = [4:1*d0]>} {}

// -----

// expected-error @below {{a layout has either 'first', 'thread' and 'slot', or 'offset'}}
module attributes {tile.case = #tile.layout<4, thread = [4:1*d0], offset = [4:1*d0]>} {}

// -----

// expected-error @below {{'xor = [mask, shift]'}}
module attributes {tile.case = #tile.layout<4, offset = [4:1*d0], xor = [1]>} {}

// -----

// expected-error @below {{a layout's table has rank 1 or 2, and holds element numbers or -1}}
module attributes {tile.case = #tile.layout<2, table = dense<[0, 2]> : tensor<2xi32>>} {}

// -----

// expected-error @below {{a digit needs a positive extent, a stride of at least 0 and a dimension of the shape}}
module attributes {tile.case = #tile.layout<4, offset = [4:1*d1]>} {}

// -----

// expected-error @below {{the layout reaches 2 of the 4 indices of dimension 0}}
module attributes {tile.case = #tile.layout<4, offset = [2:1*d0]>} {}

// -----

// expected-error @below {{a predicate must hold at least one thread}}
module attributes {tile.case = #tile.predicate<8 to 8>} {}
