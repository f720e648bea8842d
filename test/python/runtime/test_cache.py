"""The disk cache."""

import os
import subprocess
import sys

import pytest

import tilec
import tilec.language as T
from tilec.backends import resolve_target
from tilec.options import Options
from tilec.plan import Binary, KernelResources, LaunchPlan, TensorMapPlan
from tilec.runtime import binary_file, cache

TENSOR_MAP = TensorMapPlan(0, 7, (8, ("argument", 1)), (32,), (8, 8), 3, 2)
LAUNCH = LaunchPlan("f", (("resident_blocks",), 1, 1), 128, 64, (TENSOR_MAP, 1), (2, 1, 1), (("tile", 0, 64),))
BINARY = Binary(
    "sm_90a", {"ptx": "text", "cubin": b"\0\xff"}, (LAUNCH,), {"f": KernelResources(1, 2, 3)}, (("a", 1, ""),)
)
KEY = "0" * 64


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_enabled", True)
    return tmp_path / "cache"


def is_built(key=KEY):
    """Fetches an entry, and says whether that took a build."""
    builds = []
    assert cache.fetch(key, lambda: builds.append(key) or BINARY) == BINARY
    return bool(builds)


def test_an_entry_is_built_once_and_comes_back_whole(folder):
    assert is_built()
    assert not is_built()
    assert os.listdir(folder) == [f"{KEY}.binary"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a tilec binary"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: data[:60] + bytes([data[60] ^ 1]) + data[61:], "damaged"),
        (lambda data: data[:8] + b"\x63" + data[9:], "format version 99"),
    ],
)
def test_a_damaged_entry_is_rebuilt(folder, damage, message):
    is_built()
    entry = folder / f"{KEY}.binary"
    entry.write_bytes(damage(entry.read_bytes()))
    with pytest.raises(ValueError, match=message):
        binary_file.decode(entry.read_bytes())
    assert is_built()
    assert not is_built()


def test_a_folder_that_cannot_be_written_only_costs_builds(folder):
    folder.write_text("a file is in the way")
    assert is_built()
    assert is_built()


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE_BYTES", str(2 * len(binary_file.encode(BINARY))))
    first, second, third = (digit * 64 for digit in "123")
    for age, key in enumerate([first, second]):
        is_built(key)
        os.utime(folder / f"{key}.binary", (age, age))
    (folder / "mine.binary").write_bytes(bytes(10_000))
    assert not is_built(first)
    assert is_built(third)
    assert sorted(path.stem for path in folder.iterdir()) == [first, third, "mine"]


def test_every_input_of_the_compiler_is_in_the_key(monkeypatch):
    inputs = {"ir": "text", "target": resolve_target("sm_80"), "options": Options(), "divisors": {0: 16}}
    changes = [
        {},
        {"ir": "other"},
        {"target": resolve_target("sm_86")},
        {"divisors": {0: 2}},
        {"options": Options(fast_math=True)},
        {"options": Options(disabled=frozenset({"wgmma"}))},
        {"options": Options(assembler_flags=("-O1",))},
    ]
    keys = {cache.key_of(**{**inputs, **change}) for change in changes}
    assert cache.key_of(**{**inputs, "options": Options()}) in keys
    monkeypatch.setattr(cache, "_compiler_identity", lambda: [0])
    assert len(keys | {cache.key_of(**inputs)}) == len(changes) + 1


WRITER = """
import os, pathlib, signal, sys
from tilec.plan import Binary
from tilec.runtime import cache

def build():
    print("built")
    return Binary("sm_80", {"ptx": "text"}, (), {})

if sys.argv[1] == "dies":
    def write_half(path, data):
        with open(path, "wb") as file:
            file.write(data[:50])
        os.kill(os.getpid(), signal.SIGKILL)
    pathlib.Path.write_bytes = write_half
print(cache.fetch("0" * 64, build).asm["ptx"])
"""


def test_processes_share_one_build_after_a_writer_is_killed():
    def start(fate):
        return subprocess.Popen([sys.executable, "-c", WRITER, fate], stdout=subprocess.PIPE, text=True)

    with start("dies") as killed:
        assert killed.wait() == -9
    outputs = [process.communicate()[0] for process in [start("lives") for _ in range(3)]]
    assert sorted(outputs) == ["built\ntext\n", "text\n", "text\n"]


def test_a_program_is_found_again_unless_a_captured_value_changed(folder, caplog):
    def filling(value):
        @T.prim_func
        def fill(A: T.Tensor((32,), T.int32)):
            with T.Kernel(1, threads=32):
                for i in T.Parallel(32):
                    A[i] = value

        return fill

    caplog.set_level("INFO", "tilec")
    first, again, other = (tilec.compile(filling(value)) for value in (64, 64, 96))
    assert first.binary == again.binary != other.binary
    assert caplog.text.count("found it in the cache") == 1
    assert len(os.listdir(folder)) == 2
