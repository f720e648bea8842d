"""What the callable objects need in order to appear under `torch.compile`, short of importing PyTorch.

A graph can hold strings but not Python objects, so each kernel and jit function has a string that leads back to it.
"""

from __future__ import annotations

import sys
import uuid
import weakref
from contextvars import ContextVar
from typing import Any

# True while a graph's node looks for its kernel. Any tensor that this thread makes meanwhile may be fake.
is_in_graph: ContextVar[bool] = ContextVar("is_in_graph", default=False)
_owners: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class Handled:
    """Its `_handle` is never that of another object, even in another process, since graphs are cached on disk."""

    def __init__(self) -> None:
        self._handle = uuid.uuid4().hex
        _owners[self._handle] = self

    def __deepcopy__(self, memo: Any) -> Handled:
        # Like a function, it is shared by the copies of a model.
        return self

    def __copy__(self) -> Handled:
        return self

    def __reduce__(self) -> str:
        # A decorated function is pickled by name, as a plain one is.
        if not hasattr(self, "__wrapped__"):
            raise TypeError("a kernel object cannot be pickled; save it with tilec.export, or pickle its jit function")
        return str(self.__wrapped__.__qualname__)


def owner_of(handle: str) -> Any:
    return _owners[handle]


def is_torch_tracing() -> bool:
    """Whether `torch.compile` or `torch.export` is recording a graph on this thread."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.compiler.is_compiling():
        return False
    # That flag is one for the whole process, but only the thread that records has fake tensors.
    return torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack() > 0
