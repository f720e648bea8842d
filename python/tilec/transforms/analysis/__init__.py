"""Facts about Tile IR. Nothing here changes it."""
