"""Passes that know no vendor."""

__all__: list[str] = []
