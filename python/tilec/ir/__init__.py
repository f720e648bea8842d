"""Reading and building Tile IR from Python."""

__all__: list[str] = []
