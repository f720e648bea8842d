"""The calls of kernels and jit functions, as `torch.compile` traces them.

Dynamo interprets Python itself, and could not follow the tracer or the compiler. So a call becomes one opaque node,
`_call`, whose arguments are tensors, numbers and strings. PyTorch runs that node as ordinary Python on fake tensors,
and it finds the kernel and calls its operator.
"""

from __future__ import annotations

import uuid
from typing import Any

import torch

from tilec.dtypes import dtype
from tilec.runtime import torch_ops
from tilec.runtime.handles import is_in_graph, owner_of
from tilec.runtime.tensors import torch_facts

_PLAIN = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat, torch.Tensor, torch.dtype)
# The compile-time arguments that a graph cannot hold, by name.
_constants: dict[str, Any] = {}


@torch.compiler.assume_constant_result
def _name_constant(value: Any) -> str:
    name = uuid.uuid4().hex
    _constants[name] = value
    return name


@torch.compiler.assume_constant_result
def _is_lazy(handle: str) -> bool:
    return bool(owner_of(handle)._is_lazy())


def _encode(value: Any) -> Any:
    """Turns every tuple into one that opens with its meaning."""
    if isinstance(value, dtype):
        return ("dtype", value.name)
    if value is None or type(value) is str or (isinstance(value, _PLAIN) and not hasattr(type(value), "__members__")):
        return value
    if type(value) is tuple or type(value) is list:
        return ("tuple" if type(value) is tuple else "list", *[_encode(item) for item in value])
    if type(value) is dict:
        return ("dict", *[_encode((key, item)) for key, item in value.items()])
    if hasattr(type(value), "__dataclass_fields__"):
        # By its fields, so that an equal one reuses the graph.
        fields = {name: getattr(value, name) for name in type(value).__dataclass_fields__}
        return ("dataclass", _name_constant(type(value)), _encode(fields))
    return ("constant", _name_constant(value))


def _decode(value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return value
    kind, *items = value
    if kind in ("dtype", "constant"):
        return dtype(items[0]) if kind == "dtype" else _constants[items[0]]
    if kind == "dataclass":
        instance = object.__new__(_constants[items[0]])
        for name, item in _for_compiler(_decode(items[1])).items():
            object.__setattr__(instance, name, item)
        return instance
    return {"tuple": tuple, "list": list, "dict": dict}[kind](map(_decode, items))


def _for_compiler(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_for_compiler, value))
    if type(value) is dict:
        return {key: _for_compiler(item) for key, item in value.items()}
    return torch_facts(value) if isinstance(value, torch.Tensor) else torch_ops.concrete(value)


@torch.compiler.allow_in_graph
def _call(handle: str, encoded: Any) -> Any:
    """`selecting` is a call of the jit function, if there is one, and `arguments` those of the kernel object."""
    kernel, (selecting, arguments) = owner_of(handle), _decode(encoded)
    if selecting is not None:
        function, (args, kwargs) = kernel, selecting
        plain = getattr(function, "_function", function)
        named, runtime = plain._named_arguments(args, kwargs), plain._runtime_parameters
        # A run-time scalar selects nothing, so it stays symbolic.
        given = [
            value if name in runtime and not isinstance(value, torch.Tensor) else _for_compiler(value)
            for name, value in named.items()
        ]
        token = is_in_graph.set(True)
        try:
            kernel = function.compile(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))
        finally:
            is_in_graph.reset(token)
        if arguments is None:
            arguments = [named.get(name, plain.signature.parameters[name].default) for name in runtime]
    return torch_ops.call(kernel, arguments)


class _ChosenKernel:
    """What a lazy function returns while it is traced. Past a graph break it serves as the kernel object."""

    def __init__(self, handle: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._handle, self._args, self._kwargs = handle, args, kwargs

    def __call__(self, *arguments: Any) -> Any:
        return _call(self._handle, _encode(((self._args, self._kwargs), arguments)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(owner_of(self._handle).compile(*self._args, **self._kwargs), name)


def call_kernel(handle: str, arguments: tuple[Any, ...]) -> Any:
    return _call(handle, _encode((None, arguments)))


def call_function(handle: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _ChosenKernel(handle, args, kwargs) if _is_lazy(handle) else _call(handle, _encode(((args, kwargs), None)))
