"""Sets of threads that a few comparisons can test for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .digits import Table


class Predicate(NamedTuple):
    """Holds thread `t` if `first <= t < end`, and `(t - first) % period < limit` for each of `terms`."""

    first: int
    end: int
    terms: tuple[tuple[int, int], ...] = ()

    @property
    def threads(self) -> Table:
        threads = np.arange(self.first, self.end)
        for period, limit in self.terms:
            threads = threads[(threads - self.first) % period < limit]
        return threads

    @classmethod
    def covering(cls, threads: Table) -> Predicate:
        """A predicate that holds all of `threads`, which are sorted, and no others if their pattern is periodic."""
        whole = predicate = cls(int(threads[0]), int(threads[-1]) + 1)
        while len(extra := np.setdiff1d(predicate.threads, threads, assume_unique=True)):
            term = (int(threads[threads > extra[0]][0]) - whole.first, int(extra[0]) - whole.first)
            predicate = predicate._replace(terms=(*predicate.terms, term))
            if not np.isin(threads, predicate.threads).all():
                return whole
        return predicate
