"""Facts about the device that is present."""

from tilec.left_out import missing

from . import driver

__all__ = ["driver"]


def __getattr__(name: str) -> object:
    raise missing(__name__, name)
