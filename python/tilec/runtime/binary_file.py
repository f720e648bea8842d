"""The stored form of cache entries and exported kernels: a versioned, checksummed header, then compressed JSON.

Reading one builds only the plain classes of `tilec.plan`, so a file cannot run code on the host.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import hashlib
import json
import struct
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tilec import plan

FORMAT_VERSION = 2

_MAGIC = b"tilecbin"
_HEADER = struct.Struct("<8sI32s")
_RECORDS: dict[str, Any] = {name: each for name, each in vars(plan).items() if dataclasses.is_dataclass(each)}
_Content = TypeVar("_Content")


def _to_json(value: Any) -> Any:
    if type(value) in _RECORDS.values():
        fields = {field.name: _to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {type(value).__name__: fields}
    if isinstance(value, Mapping):
        return {"mapping": _to_json(list(value.items()))}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, tuple | list):
        return [_to_json(item) for item in value]
    return value


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "bytes":
        return base64.b64decode(content)
    if kind == "mapping":
        return dict(_from_json(content))
    return _RECORDS[kind](**{key: _from_json(item) for key, item in content.items()})


def encode(content: Any) -> bytes:
    # `int` turns NumPy's integers into Python's.
    body = zlib.compress(json.dumps(_to_json(content), default=int).encode(), 1)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, hashlib.sha256(body).digest()) + body


def write(path: Path, content: Any) -> None:
    """Whatever happens meanwhile, the file afterwards holds either its old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(encode(content))
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def decode(data: bytes, kind: type[_Content]) -> _Content:
    """Raises ValueError for anything but a whole file of this format that holds a `kind`."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise ValueError("this is not a tilec binary")
    _, version, checksum = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise ValueError(f"this binary has format version {version}, and this tilec reads version {FORMAT_VERSION}")
    body = data[_HEADER.size :]
    if hashlib.sha256(body).digest() != checksum:
        raise ValueError("this binary is damaged: its checksum does not match")
    try:
        content = _from_json(json.loads(zlib.decompress(body)))
    except (zlib.error, AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"this binary is malformed, or from a newer tilec: {error!r}") from None
    if not isinstance(content, kind):
        raise ValueError(f"this file holds a {type(content).__name__}, not a {kind.__name__}")
    return content
