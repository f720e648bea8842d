"""What a Python name means under run-time control flow.

The body runs once, so a name cannot take one value on one path and another elsewhere. Where the sequential reading
of the program would need that, it is refused.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .arithmetic import is_scalar
from .buffers import Buffer, Region
from .emission import evaluated
from .expr import INT32, Const, Expr, Reference, Value
from .positions import error
from .trace import Scope, Trace

_ADVICE = "make it a variable with T.alloc_var"


def snapshot(value: Any) -> Any:
    """`value` with each expression in it evaluated here. Lists and dicts are changed in place, as they may be shared."""
    if isinstance(value, Const):
        return value.value if value.dtype == INT32 else value
    if isinstance(value, Expr):
        return value if isinstance(value, Reference) else evaluated(value)
    if isinstance(value, Region):
        return value.evaluated()
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    if type(value) in (list, dict):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if isinstance(item, (Expr, Region, tuple)):
                value[key] = snapshot(item)
    return value


def give_name(value: Any, name: str) -> None:
    if isinstance(value, Buffer):
        value.give_name(name)
    elif isinstance(value, Reference):
        value.buffer.give_name(name)
    elif isinstance(value, Value):
        value.name = value.name or name
    elif type(value) in (list, tuple):
        for position, item in enumerate(value):
            if isinstance(item, (Buffer, Expr)):
                give_name(item, f"{name}[{position}]")


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, (int, float, str)) and a == b)


@dataclass
class _Binding:
    value: Any
    scope: Scope
    bound_at: int
    # The binding of another scope that this one replaces.
    shadowed: _Binding | None
    read_at: int = -1

    @property
    def is_ambiguous(self) -> bool:
        """Whether the name's value depends on the path that the program took."""
        if self.scope.is_open or self.scope.kind == "kernel" or self.shadowed is None:
            return False
        return not _is_same(self.value, self.shadowed.value) or self.shadowed.is_ambiguous


class Names:
    """The local names of one call of a traced function."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._bindings: dict[str, _Binding] = {}

    def _visible(self, name: str) -> _Binding | None:
        binding = self._bindings.get(name)
        # The second arm of an `if` sees the names as they were before the first.
        while binding and binding.shadowed and any(scope.is_bypassed for scope in binding.scope.outwards()):
            binding = binding.shadowed
        return binding

    def meaning(self, name: str) -> Any:
        return self._bindings[name].value

    def read(self, name: str, value: Any) -> Any:
        if name not in self._bindings or self._bindings[name].value is not value:
            return value
        binding = self._visible(name)
        assert binding is not None
        if binding.is_ambiguous:
            raise error(f"`{name}` is assigned under a run-time branch or loop and read after it; {_ADVICE}")
        if isinstance(binding.value, Value) and not binding.value.scope.is_open:
            raise error(f"`{name}` is read outside the branch, loop or launch that assigns it; {_ADVICE}")
        binding.read_at = self._trace.now()
        return binding.value

    def bind(self, name: str, value: Any) -> Any:
        value, scope, previous = snapshot(value), self._trace.scope, self._visible(name)
        give_name(value, name)
        if previous is not None and not _is_same(previous.value, value):
            loops = (outer for outer in scope.outwards() if outer.kind in ("loop", "parallel"))
            if any(previous.bound_at < loop.opened_at < previous.read_at for loop in loops):
                raise error(f"`{name}` would carry a value from one turn of a run-time loop to the next; {_ADVICE}")
        shadowed = previous.shadowed if previous is not None and previous.scope is scope else previous
        self._bindings[name] = _Binding(value, scope, self._trace.now(), shadowed)
        return value

    def assign(self, name: str, value: Any) -> Any:
        """Stores to the variable that `name` stands for, or else binds the name. It gives the name's new meaning."""
        binding = self._visible(name)
        target = binding.value if binding is not None and binding.scope.is_open else None
        if isinstance(target, Reference) and is_scalar(value) and not isinstance(value, Reference):
            target.buffer.store(target.operands, value)
            # Python's own variable may hold what the first arm of an `if` bound, and `read` compares with that.
            return self.meaning(name)
        return self.bind(name, value)
