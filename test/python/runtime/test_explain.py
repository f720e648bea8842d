"""What `explain` says of each line, and the pictures of layouts."""

import io
import re
from xml.etree import ElementTree

import pytest

import tilec
import tilec.language as T
from gemm import linear_relu
from runtime.programs import needs_cpu_backend


def explained(program, target="sm_90a"):
    """The notes under each line, by the line's text."""
    tilec.compile(program, target=target).explain(text := io.StringIO())
    sections = re.findall(r"(?m)^\S+\.py:\d+  (.*)\n((?:    .*\n)+)", text.getvalue())
    return {line: re.sub(" +", " ", notes) for line, notes in sections}


def under(notes, words):
    return "".join(text for line, text in notes.items() if words in line)


def product(K=256):
    return linear_relu.get_tir(M=256, N=256, K=K, block_K=32, stages=2)


def test_a_hopper_gemm_is_explained_by_line():
    notes = explained(product())
    assert re.search(
        r"launch 384 threads, \d+ bytes of shared memory, \d+ registers, no spills", under(notes, "T.Kernel")
    )
    assert "role threads 256 to 383 start TMA loads" in under(notes, "T.Kernel")
    assert "role threads 0 to 255 multiply" in under(notes, "T.Kernel")
    assert "X_tile takes 32768 bytes" in under(notes, "X_tile = ")
    assert "acc has 64 elements on each of 256 threads" in under(notes, "acc = ")
    assert "W_tile has 4 stages, loaded ahead by a producer" in under(notes, "T.Pipelined")
    assert "X (global) to X_tile (shared) by TMA\n code 1 x cp.async.bulk.tensor.2d" in under(notes, "T.copy(X[")
    assert "128 x 128 x 32 by wgmma" in under(notes, "T.gemm")
    assert "wgmma.mma_async.sync.aligned.m64n128k16" in under(notes, "T.gemm")
    assert "banks" not in "".join(notes.values())


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("sm_80", "mma.sync.aligned.m16n8k16"),
        ("gfx942", "by mfma"),
        pytest.param("cpu", "128 x 128 x 32 by", marks=needs_cpu_backend),
        pytest.param("sm_100a", "tcgen05.mma", marks=pytest.mark.full),
    ],
)
def test_each_backend_names_its_gemm(target, words):
    assert words in under(explained(product(), target), "T.gemm")


def test_blackwell_shows_the_warp_that_multiplies_and_its_tensor_memory():
    notes = explained(product(), "sm_100a")
    assert "role threads 256 to 287 start TMA loads" in under(notes, "T.Kernel")
    assert re.findall(r"threads (.*) multiply", under(notes, "T.Kernel")) == ["288 to 319"]
    assert "tmem acc lies in tensor memory" in "".join(notes.values())


def test_a_missed_fast_path_has_its_reason():
    assert "missed no producer loads 'X_tile' by TMA: " in under(explained(product(K=250)), "T.copy(X[")


@pytest.mark.parametrize(("pitch", "degree"), [(32, 32), (34, 2), (33, 1)])
def test_bank_conflicts_follow_the_layout(pitch, degree):
    @T.prim_func
    def transpose(A: T.Tensor((32, 32), T.float32), order: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            tile, lane = T.alloc_shared((32, 32), T.float32), T.get_thread_binding()
            T.annotate_layout({tile: T.Layout((32, 32), lambda i, j: i * pitch + j)})
            T.copy(A, tile)
            for j in T.serial(32):
                A[j, lane] = tile[lane, j]
            if lane < 4:
                A[0, lane] = tile[lane, 0]
            A[1, lane] = tile[order[lane], 0]

    notes = explained(transpose)
    assert re.findall(r"(\d+)-way conflict in reading tile", under(notes, "tile[lane, j]")) == [str(degree)] * (
        degree > 1
    )
    assert ("4-way" in under(notes, "tile[lane, 0]")) == (pitch == 32)
    assert "depend on data" in under(notes, "order[lane]")


def test_a_conversion_is_shown_where_it_happens():
    @T.prim_func
    def mirror(A: T.Tensor((128,), T.float32)):
        with T.Kernel(1, threads=128):
            held = T.alloc_fragment((128,), T.float32)
            T.copy(A, held)
            for i in T.Parallel(128):
                A[i] = held[i] + held[127 - i]

    assert "conversion held passes between threads through shared memory" in under(explained(mirror), "T.Parallel")


def test_an_exported_kernel_cannot_be_explained(tmp_path):
    tilec.export(tilec.compile(product(), target="sm_80"), tmp_path / "kernel")
    with pytest.raises(ValueError, match="does not hold its program"):
        tilec.load(tmp_path / "kernel").explain()


def test_the_dump_has_every_pass(monkeypatch, capsys):
    monkeypatch.setenv("TILEC_DUMP_IR", "1")
    kernel = tilec.compile(product(), target="sm_80")
    dumped = re.findall("// ----- after (.*)", capsys.readouterr().err)
    assert dumped == [step.name for step in kernel.target.lowering_passes()]


def labels(figure):
    return {text.get_position()[::-1]: text.get_text() for text in figure.axes[0].texts}


def test_a_fragment_is_drawn_with_its_threads_and_slots(tmp_path):
    accumulator = tilec.compile(product(), target="sm_90a").layouts["acc"]
    cells = labels(accumulator.plot(tmp_path / "acc.svg", rows=slice(8, 18), columns=slice(8)))
    # The PTX ISA's layout of wgmma's accumulator.
    assert (cells[0, 0], cells[1, 3], cells[8, 0], len(cells)) == ("T0\n[2]", "T5\n[3]", "T32\n[0]", 80)
    assert ElementTree.parse(tmp_path / "acc.svg").getroot().tag.endswith("svg")
    assert accumulator.plot(tmp_path / "acc.png").axes[0].images[0].get_array().shape == (128, 128, 3)
    assert (tmp_path / "acc.png").read_bytes().startswith(b"\x89PNG")


def test_a_layout_of_the_language_draws_itself():
    columns_first = T.Layout((4, 8), lambda i, j: j * 4 + i)
    assert labels(columns_first.plot())[1, 2] == "9"
    assert columns_first._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="select nothing"):
        columns_first.plot(rows=slice(9, 10))


def test_a_store_that_is_read_again_says_why_it_gets_no_tma():
    @T.prim_func
    def program(A: T.Tensor((64, 64)), B: T.Tensor((64, 64))):
        with T.Kernel(1):
            tile = T.alloc_shared((64, 64), T.float32)
            T.copy(A, tile)
            T.copy(tile, B)
            for i, j in T.Parallel(64, 64):
                A[i, j] = B[j, i]

    assert "no TMA store: the kernel touches the same part of 'B' again" in under(explained(program), "T.copy(tile, B)")
