// RUN: tilec-opt %s --tile-select-gemms="target=sm_80" --verify-diagnostics

// expected-error @below {{this Tile IR has format version 99, and this tilec reads up to 1}}
module attributes {tile.version = 99 : i64} {
}
