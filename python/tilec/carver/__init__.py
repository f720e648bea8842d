"""Of TileLang's tile recommender there is only the query of the device."""

from tilec.left_out import missing

from . import arch

__all__ = ["arch"]


def __getattr__(name: str) -> object:
    raise missing(__name__, name)
