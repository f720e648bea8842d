"""What the launcher must know of an object file. It is stored as the "manifest" stage of a binary."""

from __future__ import annotations

import json
from typing import NamedTuple

from .host import Processor

_VERSION = 1


class Manifest(NamedTuple):
    """The processor that the code is for, and the text of each assertion, in the order of their statuses."""

    processor: Processor
    assertions: tuple[str, ...]

    def to_bytes(self) -> bytes:
        return json.dumps({"version": _VERSION, **self._asdict()}).encode()

    @classmethod
    def from_bytes(cls, data: str | bytes) -> Manifest:
        fields = json.loads(data)
        if fields["version"] > _VERSION:
            raise ValueError(f"this CPU kernel has format version {fields['version']}, and this tilec reads {_VERSION}")
        triple, name, features = fields["processor"]
        return cls(Processor(triple, name, tuple(features)), tuple(fields["assertions"]))
