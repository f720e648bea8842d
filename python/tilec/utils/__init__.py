"""Host helpers that TileLang programs import from a package of this name."""

from . import target, tensor
from .target import determine_target
from .tensor import TensorSupplyType, torch_assert_close

__all__ = ["TensorSupplyType", "determine_target", "target", "tensor", "torch_assert_close"]
