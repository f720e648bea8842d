"""Builders and views of the Tile dialect's ops, generated from Tile.td."""

from ._tile_ops_gen import *  # noqa: F403
