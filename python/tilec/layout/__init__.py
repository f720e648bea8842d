"""Layouts: maps from hardware position to element. Nothing here imports MLIR.

The names in `__all__` are public. They are defined by the language, and loaded on first use.
"""
