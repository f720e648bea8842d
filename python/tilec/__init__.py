"""tilec: a tile compiler on MLIR."""
