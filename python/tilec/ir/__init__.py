"""Reading and building Tile IR from Python."""
