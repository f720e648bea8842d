"""Times kernels and checks them against a reference. Calling any of this needs PyTorch."""

from tilec.utils.tensor import TensorSupplyType

from .profiler import Profiler
from .timing import do_bench

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]
