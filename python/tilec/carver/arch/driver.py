"""Counts multiprocessors, for programs that size a persistent grid themselves."""

from __future__ import annotations

from tilec.runtime.devices import backend_module, choose_target

__all__ = ["get_num_sms"]


def get_num_sms(device_id: int = 0) -> int:
    """The multiprocessors of a GPU. Without one it is a small number, so that simulations stay quick."""
    return int(backend_module(choose_target(None).backend, "launcher").multiprocessors(device_id))
