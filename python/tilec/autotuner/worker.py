"""Calls the methods of an object that lives in a child process.

Only the end of a process stops a kernel that hangs, or mends a GPU context after a stray access. The child is a fresh
interpreter and not one of `multiprocessing`, which would either inherit a GPU context or run the user's script again.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, BinaryIO

from tilec.backends import backends, register_backend
from tilec.runtime import cache

# Loading PyTorch from a slow disk takes this long, and is no fault of any candidate.
_START_SECONDS = 300


class WorkerError(RuntimeError):
    """A call raised, took too long, or ended the process. The message says which."""


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"


class Worker:
    """Holds `factory()` in a child. One that has died or been stopped is replaced at the next call."""

    def __init__(self, factory: Callable[[], Any]) -> None:
        self._factory = factory
        self._process: subprocess.Popen[bytes] | None = None
        self._is_ready = False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        """Begins to load the child, and returns at once."""
        if self._process is not None:
            return
        (child_in, parent_out), (parent_in, child_out) = os.pipe(), os.pipe()
        self._requests: BinaryIO = os.fdopen(parent_out, "wb")
        self._replies: BinaryIO = os.fdopen(parent_in, "rb")
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import _serve; _serve({child_in}, {child_out})"],
                stdin=subprocess.PIPE,
                pass_fds=(child_in, child_out),
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,
            )
        finally:
            os.close(child_in)
            os.close(child_out)
        self._is_ready = False
        with contextlib.suppress(OSError):
            _send(self._requests, (self._factory, cache.is_enabled(), [each.package for each in backends()]))

    def wait_until_ready(self) -> None:
        self.start()
        if not self._is_ready:
            self._exchange(None, _START_SECONDS)
            self._is_ready = True

    def call(self, method: str, *arguments: Any, timeout: float) -> Any:
        self.wait_until_ready()
        return self._exchange((method, arguments), timeout)

    def _exchange(self, request: Any, timeout: float) -> Any:
        process, is_late = self._process, threading.Event()
        assert process is not None

        def give_up() -> None:
            is_late.set()
            _kill(process)

        timer = threading.Timer(timeout, give_up)
        timer.start()
        try:
            if request is not None:
                _send(self._requests, request)
            failure, value = pickle.load(self._replies)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            ending = f"its process ended with status {process.returncode}"
            raise WorkerError(f"it took more than {timeout:g} s" if is_late.is_set() else ending) from None
        finally:
            timer.cancel()
            timer.join()
        if is_late.is_set():
            self.stop()
        if failure:
            raise WorkerError(failure)
        return value

    def interrupt(self) -> None:
        """From any thread, makes the call in progress fail."""
        if process := self._process:
            _kill(process)

    def stop(self) -> None:
        if (process := self._process) is None:
            return
        self._process = None
        _kill(process)
        process.wait()
        for file in (process.stdin, self._requests, self._replies):
            with contextlib.suppress(OSError):
                assert file is not None
                file.close()


class Inline:
    """Stands in for a `Worker`, with the object in this process. Nothing can time out."""

    is_running = True

    def __init__(self, factory: Callable[[], Any]) -> None:
        self._object = factory()

    def call(self, method: str, *arguments: Any, timeout: float) -> Any:
        try:
            return getattr(self._object, method)(*arguments)
        except Exception as error:
            raise WorkerError(describe_error(error)) from error

    def stop(self) -> None:
        pass


def _kill(process: subprocess.Popen[bytes]) -> None:
    """The child leads a group of its own, which holds any assembler that it runs."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _send(file: BinaryIO, value: Any) -> None:
    pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    file.flush()


def _end_with_parent() -> None:
    """Nothing is ever written to the standard input, and it closes when the parent goes."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _serve(requests_number: int, replies_number: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    requests, replies = os.fdopen(requests_number, "rb"), os.fdopen(replies_number, "wb")
    factory, uses_cache, packages = pickle.load(requests)
    for package in packages:
        register_backend(package)
    if not uses_cache:
        cache.disable_cache()
    try:
        served = factory()
    except Exception as error:
        _send(replies, (describe_error(error), None))
        return
    _send(replies, (None, None))
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = pickle.load(requests)
            try:
                reply: tuple[str | None, Any] = (None, getattr(served, method)(*arguments))
            except Exception as error:
                reply = (describe_error(error), None)
            _send(replies, reply)
