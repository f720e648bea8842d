"""Cuts a distributed tile into rectangles, each of which one team of threads holds whole."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .digits import HOLE
from .layout import TileLayout


class Piece(NamedTuple):
    """One rectangle of every team, at `row` and `column` from the team's corner. `layout` stacks them, team by team."""

    row: int
    column: int
    layout: TileLayout


class Cut(NamedTuple):
    # A layout with a thread for each team, which holds the first element of that team's part.
    corners: TileLayout
    height: int
    pieces: list[Piece]


def cut(layout: TileLayout, width: int, team_size: int | None = None, height: int | None = None) -> Cut | None:
    """The pieces of `width` columns, if all teams hold the same pattern of them.

    By default there is one team, and a piece is as high as its rows run.
    """
    first = 0 if team_size is None else int(layout.threads[0])
    table = layout.table[first:]
    if team_size is not None and (len(table) % team_size or layout.is_replicated or (table == HOLE).any()):
        return None
    teams = table.reshape(-1, team_size or len(table), layout.extent)
    corners = np.where(teams == HOLE, layout.size, teams).min(axis=(1, 2), keepdims=True)
    rows, columns = (a - b for a, b in zip(np.divmod(teams, layout.shape[1]), np.divmod(corners, layout.shape[1])))
    if (rows != rows[0]).any() or (columns != columns[0]).any():
        return None
    held = teams[0] != HOLE
    height = height or int(np.argmin(np.bincount(rows[0][held], minlength=layout.shape[0] + 1) > 0))
    starts = sorted(set(zip((rows[0][held] // height * height).tolist(), (columns[0][held] // width * width).tolist())))
    if len(starts) * height * width != np.count_nonzero(np.bincount(teams[0][held])):
        return None
    stacked = (np.arange(len(teams))[:, None, None] * height + rows % height) * width + columns % width
    pieces = []
    for row, column in starts:
        inside = held & (rows[0] // height == row // height) & (columns[0] // width == column // width)
        part = np.where(inside, stacked, HOLE)[:, :, inside.any(axis=0)].reshape(len(table), -1)
        pieces.append(Piece(row, column, TileLayout((len(teams) * height, width), part).shifted(first)))
    return Cut(TileLayout(layout.shape, corners.reshape(-1, 1)), height, pieces)
