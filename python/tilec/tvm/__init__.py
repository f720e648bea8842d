"""Stand-ins for the few names of TVM that TileLang programs use. Write `from tilec import tvm`."""

from tilec import testing
from tilec.dtypes import dtype as DataType
from tilec.left_out import missing

from . import target, tirx
from . import tirx as tir

__all__ = ["DataType", "target", "testing", "tir", "tirx"]


def __getattr__(name: str) -> object:
    raise missing(__name__, name)
