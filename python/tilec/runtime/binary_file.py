"""The stored form of a `Binary`: a header with the format's version and a checksum, then compressed JSON.

Reading one builds only the plain classes of `tilec.plan`, so a file cannot run code on the host.
"""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any

from tilec.plan import Binary, KernelResources, LaunchPlan, TensorMapPlan

FORMAT_VERSION = 1

_MAGIC = b"tilecbin"
_HEADER = struct.Struct("<8sI32s")
_RECORDS = {record.__name__: record for record in (Binary, KernelResources, LaunchPlan, TensorMapPlan)}


def _to_json(value: Any) -> Any:
    if type(value) in _RECORDS.values():
        fields = {field.name: _to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {type(value).__name__: fields}
    if isinstance(value, Mapping):
        return {"mapping": {key: _to_json(item) for key, item in value.items()}}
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
    fields = {key: _from_json(item) for key, item in content.items()}
    return fields if kind == "mapping" else _RECORDS[kind](**fields)


def encode(binary: Binary) -> bytes:
    # `int` turns NumPy's integers into Python's.
    body = zlib.compress(json.dumps(_to_json(binary), default=int).encode(), 1)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, hashlib.sha256(body).digest()) + body


def decode(data: bytes) -> Binary:
    """Raises ValueError for anything but a whole file of this format."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise ValueError("this is not a tilec binary")
    _, version, checksum = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise ValueError(f"this binary has format version {version}, and this tilec reads version {FORMAT_VERSION}")
    body = data[_HEADER.size :]
    if hashlib.sha256(body).digest() != checksum:
        raise ValueError("this binary is damaged: its checksum does not match")
    try:
        binary = _from_json(json.loads(zlib.decompress(body)))
    except (zlib.error, AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"this binary is malformed: {error!r}") from None
    if not isinstance(binary, Binary):
        raise ValueError("this file holds no binary")
    return binary
