"""Writes python/tilec/language/__init__.pyi.

Families such as `T.exp` and `T.reduce_sum` come from factories, whose signatures and docstrings an editor cannot see.
The stub spells those out, and points every other name at its definition.
"""

import builtins
import inspect
import re
from pathlib import Path

import tilec.language as T

STUB = Path(__file__).parents[1] / "python" / "tilec" / "language" / "__init__.pyi"
HEADER = f'''"""{T.__doc__}"""

# Written by tools/generate_stub.py.
# ruff: noqa
# fmt: off
import builtins
'''


def _is_from_factory(value):
    return inspect.isfunction(value) and inspect.unwrap(value).__closure__ is not None


def _definition(name, function, imports):
    def annotation(text):
        for word in re.findall(r"\w+", text):
            if word in function.__globals__:
                imports.setdefault(word, f"from {function.__module__} import {word}")
        # The language has its own `int` and `bool`.
        return re.sub(r"\w+", lambda word: f"builtins.{word[0]}" if word[0] in shadowed else word[0], text)

    shadowed, signature = set(T.__all__) & set(vars(builtins)), inspect.signature(function)
    parameters = []
    for parameter in signature.parameters.values():
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        parameters.append(f"{stars}{parameter.name}: {annotation(parameter.annotation)}{default}")
    returned = annotation(signature.return_annotation)
    return f'def {name}({", ".join(parameters)}) -> {returned}:\n    """{inspect.getdoc(function)}"""'


def stub():
    imports, lines = {"dtype": "from tilec.dtypes import dtype as dtype"}, []
    for name in sorted(set(T.__all__) - {"dtype"}):
        value = getattr(T, name)
        if inspect.ismodule(value):
            lines.append(f"from {value.__name__.rpartition('.')[0]} import {name} as {name}")
        elif isinstance(value, str):
            lines.append(f"{name}: {type(value).__name__}")
        elif _is_from_factory(value):
            lines.append(_definition(name, value, imports))
        else:
            lines.append(f"from {value.__module__} import {value.__name__} as {name}")
    lines += ["def __getattr__(name: str) -> dtype: ...", f"__all__ = {sorted(T.__all__)}"]
    return "\n".join([HEADER, *sorted(imports.values()), "", *lines, ""])


if __name__ == "__main__":
    STUB.write_text(stub())
